"""A hermetic test matrix for Python projects, with signed results that anyone can rerun."""

__version__ = "0.3.0"
