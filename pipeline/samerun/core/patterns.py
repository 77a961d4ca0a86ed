"""Match the two kinds of pattern that a plan uses: for test ids and for file paths."""

import unicodedata
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from samerun.core.substrings import WordFinder

_WORTH_AN_INDEX = 16  # patterns with a `*`. Fewer are sooner tried on every test


def matches_test(pattern: str, test_id: str) -> bool:
    """Whether `pattern` matches the whole test id.

    `*` matches any text. Nothing else is special, because ids such as `test_a[1]` contain brackets.
    """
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


def select_tests(patterns: Iterable[str], tests: Collection[str]) -> dict[str, list[str]]:
    """The tests that each pattern matches, in time that grows with their sum, not their product."""
    selected, starred = {}, []
    for pattern in dict.fromkeys(patterns):
        if "*" in pattern:
            starred.append(pattern)
        else:
            selected[pattern] = [pattern] if pattern in tests else []
    candidates = _candidates(starred, tests) if len(starred) >= _WORTH_AN_INDEX else {}
    for pattern in starred:
        tried = candidates.get(pattern, tests)
        selected[pattern] = [test for test in tried if matches_test(pattern, test)]
    return selected


def _candidates(patterns: list[str], tests: Collection[str]) -> dict[str, list[str]]:
    """For each pattern, the tests that hold the rarest of the pieces between its stars."""
    # A mark at both ends ties the first piece to an id's start, and the last to its end.
    pieces = {pattern: set(f"\0{pattern}\0".split("*")) - {""} for pattern in patterns}
    holders: dict[str, list[str]] = {piece: [] for own in pieces.values() for piece in own}
    finder = WordFinder(holders)
    for test in tests:
        for piece in finder.words_in(f"\0{test}\0"):
            holders[piece].append(test)
    candidates = {}
    for pattern, own in pieces.items():
        candidates[pattern] = min((holders[piece] for piece in own), key=len)
    return candidates


def matches_path(pattern: str, path: str) -> bool:
    """Whether `pattern` matches `path` or one of its parent folders, literally or as a glob.

    For example, `tests`, `tests/*` and `**/a.py` all match `tests/unit/a.py`.
    """
    parts = _parts(path)
    reached = {0}  # how many parts of the path the pattern may have consumed so far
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
    """Those of `paths` that `matches_path` accepts. Most others are told by a quicker test."""
    parts = _parts(pattern)
    if not parts:
        return list(paths)
    spelled_out = [part for part in parts if set(part).isdisjoint("*?[")]
    needed = max(spelled_out, key=len, default="")
    selected = []
    for path in paths:
        if (needed in path or not path.isascii()) and matches_path(pattern, path):
            selected.append(path)
    return selected


def _parts(path: str) -> list[str]:
    # An accented letter can have one Unicode form in the plan and another on disk.
    return [part for part in unicodedata.normalize("NFC", path).split("/") if part not in ("", ".")]
