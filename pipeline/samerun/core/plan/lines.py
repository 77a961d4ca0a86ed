"""Find the line number of a key in a TOML file, since tomllib does not report positions."""

import tomllib
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

Location = Sequence[str | int]

_LONGEST_STATEMENT = 500  # in lines


def existing_part(document: Any, location: Location) -> list[str | int]:
    """The longest prefix of the key path `location` that exists in `document`."""
    found: list[str | int] = []
    for step in location:
        if not isinstance(document, dict | list):
            break
        if step not in (document if isinstance(document, dict) else range(len(document))):
            break
        document = document[step]  # type: ignore[index]
        found.append(step)
    return found


def line_of(text: str, location: Location) -> int:
    """The number of the line, counted from 1, that defines the key at `location`.

    This is a binary search for the shortest prefix of `text` that contains the key when parsed.
    """
    lines = [line + "\n" for line in text.split("\n")]

    def whole_statements(count: int) -> tuple[int, dict[str, Any]]:
        """Parse the first `count` lines, and more if they end inside a multi-line value."""
        for end in range(count, min(count + _LONGEST_STATEMENT, len(lines))):
            try:
                return end, tomllib.loads("".join(lines[:end]))
            except tomllib.TOMLDecodeError:
                continue
        return len(lines), tomllib.loads(text)

    def exists(count: int) -> bool:
        return len(existing_part(whole_statements(count)[1], location)) == len(location)

    first = max(bisect_left(range(len(lines)), True, key=exists), 1)
    key = next((step for step in reversed(location) if isinstance(step, str)), "")
    statement = range(first, whole_statements(first)[0] + 1)
    return next((number for number in statement if key in lines[number - 1]), first)
