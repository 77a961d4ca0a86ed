"""Work the same under every locale: file names are UTF-8, and only the terminal's text adapts."""

import codecs
import locale
import os
import re
import sys

STAND_INS = "samerun-stand-ins"  # the name of an error handler for codecs

# One character for one, so that a table's columns stay in line.
_IN_ASCII = {"✓": "+", "◆": "*", "✗": "x", "…": "~"}


def restart_in_utf8_mode() -> None:
    """Start this program again if Python decodes file names by a locale that is not UTF-8.

    A name such as "é.txt" would otherwise get into verdicts as "Ã©.txt". Python can change this
    only as it starts. The variable is for the Pythons that samerun starts, such as pip's.
    """
    if sys.getfilesystemencoding() != "utf-8":
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONUTF8": "1"})


def as_typed(text: str) -> str:
    """Read the bytes of an argument or path that are not UTF-8 in the locale's encoding."""
    return re.sub(
        "[\udc80-\udcff]+",
        lambda found: os.fsencode(found[0]).decode(locale.getencoding(), "surrogateescape"),
        text,
    )


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    """Replace a mark by one that looks like it, and any other character by its escape.

    The escapes are also TOML's, so that a printed plan line can be pasted.
    """
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(each) or _escape(ord(each)) for each in lacking), error.end


def _escape(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


codecs.register_error(STAND_INS, _stand_in)
