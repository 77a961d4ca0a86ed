"""Signed, rerunnable evidence of how a Python project behaves across releases."""

__version__ = "0.1.0"
