"""Git's rules for line ends, as `gitattributes(5)` gives them."""

from collections.abc import Mapping
from typing import NamedTuple, Self

_UNSPECIFIED = "unspecified"
# Git takes backspace, tab, escape and form feed for text.
_CONTROLS = bytes([*range(8), 11, *range(14, 27), *range(28, 32), 127])
_END_OF_FILE = b"\x1a"  # as DOS marked it

ATTRIBUTES = ("text", "crlf", "eol", "filter", "working-tree-encoding")


class Attributes(NamedTuple):
    """What a file's attributes say about its line ends."""

    text: str | None  # "set", "unset" or "auto"
    eol: str | None  # "lf" or "crlf"
    filter: str | None
    has_encoding: bool

    @classmethod
    def of(cls, values: Mapping[str, str]) -> Self:
        """Read the answers of `git check-attr` for `ATTRIBUTES`."""
        text, eol = values["text"], values["eol"]
        if text not in ("set", "unset", "auto", "input"):
            text = values["crlf"]  # the older name
        if eol not in ("lf", "crlf"):
            eol = "lf" if text == "input" else _UNSPECIFIED
        if text not in ("unset", "auto") and eol != _UNSPECIFIED:
            text = "set"
        return cls(
            text=text if text in ("set", "unset", "auto") else None,
            eol=None if eol == _UNSPECIFIED else eol,
            filter=None if values["filter"] in (_UNSPECIFIED, "unset") else values["filter"],
            has_encoding=values["working-tree-encoding"] not in (_UNSPECIFIED, "unset", ""),
        )


def with_lf(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n")


def with_crlf(content: bytes) -> bytes:
    return with_lf(content).replace(b"\n", b"\r\n")


def looks_binary(content: bytes) -> bool:
    """Git's guess: a NUL, a CR on its own, or over one control character to 128 others."""
    if b"\0" in content or content.count(b"\r") != content.count(b"\r\n"):
        return True
    without_controls = len(content.translate(None, _CONTROLS))
    controls = len(content) - without_controls - content.endswith(_END_OF_FILE)
    printable = without_controls - content.count(b"\r") - content.count(b"\n")
    return printable // 128 < controls
