"""Read a project's Python files as text, to look into them without running them."""

import os
import re
from importlib.util import decode_source
from pathlib import Path

from samerun.project.settings_files import MAX_SETTINGS_BYTES, unusable


def read_source(path: Path) -> str:
    """The file's text, decoded as Python would, or "" if there is no such file."""
    if not os.path.isfile(path):
        return ""
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise unusable(path, "it is larger than 4 MiB")
    try:
        return decode_source(path.read_bytes())
    except (SyntaxError, UnicodeDecodeError):
        raise unusable(path, "it is neither UTF-8 nor in an encoding that it declares") from None


def read_code(path: Path) -> str:
    """Like `read_source`, without the lines that are comments."""
    return re.sub(r"(?m)^[ \t]*#.*", "", read_source(path))
