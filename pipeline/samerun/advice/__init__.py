"""Hints that are read from logs, such as a package to add. Nothing here decides a verdict."""
