"""What Git does to files and names on this host, unless its settings say otherwise."""

import sys


def native_line_end_is_crlf() -> bool:
    return sys.platform == "win32"


def composes_names() -> bool:
    """Whether Git joins a letter and its accent in a name, which macOS often keeps apart."""
    return sys.platform == "darwin"
