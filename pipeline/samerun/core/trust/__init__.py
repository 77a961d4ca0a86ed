"""Verify, compare and explain bundles.

This package does no I/O of its own, and imports nothing that builds images or runs cells.
"""
