"""Data formats and decisions, with no I/O. This package imports only itself and `errors`."""
