"""samerun's data formats and decision rules.

This package does no I/O, and imports nothing else from samerun except `errors`.
"""
