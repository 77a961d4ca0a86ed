"""The two pattern languages of a plan: test ids and file paths."""

import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches_test(pattern: str, test_id: str) -> bool:
    """Only `*` is special, since ids are full of brackets."""
    if "*" not in pattern:
        return pattern == test_id
    start, *middle, end = pattern.split("*")
    position, limit = len(start), len(test_id) - len(end)
    if position > limit or not (test_id.startswith(start) and test_id.endswith(end)):
        return False
    for piece in middle:
        if (found := test_id.find(piece, position, limit)) < 0:
            return False
        position = found + len(piece)
    return True


def matches_path(pattern: str, path: str) -> bool:
    """Whether `pattern` names `path` or a folder above it, literally or as a glob."""
    parts = _parts(path)
    reached = {0}
    for wanted in _parts(pattern):
        if wanted == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {
                depth + 1
                for depth in reached
                if depth < len(parts)
                and (parts[depth] == wanted or fnmatchcase(parts[depth], wanted))
            }
        if not reached:
            return False
    return True


def select_paths(pattern: str, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if matches_path(pattern, path)]


def _parts(path: str) -> list[str]:
    # An accent can be typed in one Unicode form and stored in the other.
    return [part for part in unicodedata.normalize("NFC", path).split("/") if part not in ("", ".")]
