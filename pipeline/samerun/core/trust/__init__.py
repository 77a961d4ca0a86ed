"""The code that decides trust. It does no I/O, and imports nothing that builds or runs."""
