"""Decide whether a bundle is authentic, and whether two runs of a cell agree."""
