"""Divide a Python file into its definitions, by indentation alone.

`ast` would not do. The file may be for a newer Python than ours, or have a syntax error, and
parsing it takes ten times as long.
"""

import re
import zlib
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache

Name = tuple[str, ...]  # of a definition, after those of the classes around it

# All up to the next triple-quoted string, and that string. Possessive, so the time is linear.
_LONG_STRING = re.compile(
    rb"""(?:[^"'#]++|#.*+|"(?!"")(?:[^"\\\n]++|\\[\s\S])*+"?|'(?!'')(?:[^'\\\n]++|\\[\s\S])*+'?)*+"""
    rb"""(?P<text>(?P<quote>["'])(?P=quote){2}"""
    rb"""(?:[^"'\\]++|\\[\s\S]?|(?!(?P=quote){3}).)*+(?:(?P=quote){3})?|\Z)"""
)
_START = re.compile(
    rb"(?:async[ \t]+)?(?P<keyword>def|class)[ \t]+(?P<defined>[\w\x80-\xff]+)"
    rb"|(?P<branch>if|elif|else|try|except|finally|with|for|while)\b"
    rb"|(?P<assigned>\w+)[ \t]*[:=.\[+|]"
    rb"|(?P<decorator>@)|"
)
_COMMENT_LINE = re.compile(rb"\n[ \t]*#.*")
_ANY_DEPTH = 200


@dataclass(frozen=True)
class Definition:
    """A function, the head of a class, or another statement outside of functions.

    `name` has the classes around it first. A statement that assigns to no name gets theirs alone.
    """

    name: Name
    start: int


class Outline:
    """The definitions of one file, which together cover all of its bytes."""

    def __init__(self, source: bytes) -> None:
        self.source = source
        self.code = _without_long_strings(source)
        self.definitions = _definitions(self.code)
        self._starts = [definition.start for definition in self.definitions]

    def name_at(self, offset: int) -> Name:
        return self.definitions[bisect_right(self._starts, offset) - 1].name

    def checksums(self) -> dict[str, int]:
        """A checksum for each dotted name, which ignores spacing and lines of comments."""
        sums: dict[str, int] = {}
        ends = [*self._starts[1:], len(self.source)]
        for definition, end in zip(self.definitions, ends, strict=True):
            text = _COMMENT_LINE.sub(b"", b"\n" + self.source[definition.start : end])
            # Indentation counts, and empty lines do not.
            lines = b"\n".join(filter(None, map(bytes.rstrip, text.split(b"\n"))))
            name = ".".join(definition.name)
            sums[name] = zlib.crc32(lines, sums.get(name, 0))
        return sums


def _without_long_strings(source: bytes) -> bytes:
    """The source with quotation marks in place of each byte of its triple-quoted strings."""
    code = bytearray(source)
    for found in _LONG_STRING.finditer(source):
        start, end = found.span("text")
        code[start:end] = b'"' * (end - start)
    return bytes(code)


@cache
def _statement_within(depth: int) -> re.Pattern[bytes]:
    return re.compile(rb"^[ \t]{0,%d}(?=[\w@\x80-\xff])" % depth, re.MULTILINE)


def _definitions(code: bytes) -> list[Definition]:
    definitions = [Definition((), 0)]
    classes: list[tuple[int, str]] = []  # those around the statement, each with its indentation
    decorated_from, position, deepest = None, 0, _ANY_DEPTH
    while line := _statement_within(deepest).search(code, position):
        depth, position = len(line[0]), line.end() + 1
        statement = _START.match(code, line.end())
        assert statement
        while classes and classes[-1][0] >= depth:
            classes.pop()
        opens_block = statement["keyword"] == b"class" or statement["branch"]
        deepest = _ANY_DEPTH if opens_block else depth
        start = line.start() if decorated_from is None else decorated_from
        decorated_from = start if statement["decorator"] else None
        if statement["decorator"]:
            continue
        name = tuple(around for _, around in classes)
        if own := statement["defined"] or statement["assigned"]:
            name = (*name, own.decode(errors="replace"))
        definitions.append(Definition(name, start))
        if statement["keyword"] == b"class":
            classes.append((depth, name[-1]))
    return definitions
