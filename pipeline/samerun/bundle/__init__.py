"""Bundles on disk: writing one, and reading a stranger's."""
