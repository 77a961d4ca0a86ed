"""Rank a suite's tests by how likely an edit has broken them, from the text of its files alone.

Suspicion starts at the edited definitions, and spreads to those that name them until it reaches
tests. It also falls on tests that are named like a suspect. It thins out as it spreads, so a name
that few tests use says more than one that all use.
"""

import heapq
import posixpath
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import accumulate
from math import sqrt

from samerun.run.early.outline import Name, Outline

_EDITED = 1.0
_EDITED_TEST = 1000.0  # before any test that only reaches an edit
# The shares of a suspicion that pass on.
_TO_USER = 0.8
_TO_CLASS = 0.5
_TO_FILE = 0.2
_TO_NAMESAKE = 0.7
_TO_WORD = 0.3
# These bound the time that ranking takes, whatever the size of the edit.
_LEAST_FOLLOWED = 0.03
_MOST_NAMES = 16
_MOST_USES = 2000
_MOST_SOURCE_FILES = 12  # a name that more of them use says next to nothing
_SAMPLED_FILES, _SAMPLED_BYTES = 40, 4096
_EVERYWHERE = 0.75  # the share of those that have a word which says nothing
_START_SECONDS = 0.01  # what pytest needs for any test, collection included
_FOR_TESTS = re.compile(r"(^|/)(tests?/|conftest\.py$|test_[^/]*\.py$)|_test\.py$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+\d*")


class Suite:
    """The tests of a cell's last run. `seconds` is by test id, without any parameters."""

    def __init__(self, seconds: Mapping[str, float], paths: Collection[str]) -> None:
        self.seconds = seconds
        by_file = defaultdict(list)
        for test in seconds:
            by_file[test.partition("::")[0]].append(test)
        self._root = _rootdir(by_file, paths)
        self.by_path = {self._root + file: tests for file, tests in by_file.items()}
        self._tests = list(seconds)
        squeezed = "\n".join(self._tests).lower().replace("_", "").replace("-", "")
        self._ids = squeezed
        self._id_starts = [0, *accumulate(len(line) + 1 for line in squeezed.split("\n"))]

    def id_of(self, path: str, name: Name = ()) -> str:
        return "::".join([path.removeprefix(self._root), *name])

    def is_for_tests(self, path: str) -> bool:
        """Whether the file had tests, or by its name belongs to them."""
        return path in self.by_path or bool(_FOR_TESTS.search(path))

    def tests_of(self, path: str, name: Name) -> list[str]:
        """The tests that this definition is: itself, its heirs in the file, or its doctest."""
        if (test := self.id_of(path, name)) in self.seconds:
            return [test]
        endings = (f"::{name[-1]}", f".{'.'.join(name)}") if name else ()
        return [test for test in self.by_path.get(path, ()) if test.endswith(endings)]

    def tests_within(self, path: str, name: Name) -> list[str]:
        start = f"{self.id_of(path, name)}::"
        return [test for test in self.by_path.get(path, ()) if test.startswith(start)]

    def tests_named_like(self, word: str) -> list[str]:
        word = word.lower().replace("_", "").replace("-", "")
        pattern = re.escape(word) if len(word) > 2 else rf"{re.escape(word)}\b(?<!\w\w\w)"
        lines = {}
        for found in re.finditer(pattern, self._ids) if word else ():
            lines[bisect_right(self._id_starts, found.start()) - 1] = True
        return [self._tests[line] for line in lines if line < len(self._tests)]


def _rootdir(files: Collection[str], paths: Collection[str]) -> str:
    """The folder, such as "" or "api/", at which the ids of these files start."""
    if any(file in paths for file in files):
        return ""
    for file in list(files)[:3]:
        if found := [path for path in paths if path.endswith(f"/{file}")]:
            return min(found, key=len).removesuffix(file)
    return ""


def rank(
    suite: Suite,
    sources: Mapping[str, bytes],
    edits: Mapping[str, Collection[Name]],
    cutoff: float = 0,
) -> list[str]:
    """The ids of the suspect tests, with the most suspicion for their time first.

    `sources` are the Python files. `edits` has each changed file of any kind, with the definitions
    in it that are new, changed or gone. A test is left out if its suspicion is less than the
    share `cutoff` of the greatest.
    """
    spread = _Spread(suite, sources)
    for path, names in sorted(edits.items()):
        spread.start_at(path, names)
    spread.follow_names()

    def worth(test: str) -> float:
        return spread.suspicion[test] / sqrt(suite.seconds.get(test, 0) + _START_SECONDS)

    least = cutoff * min(max(spread.suspicion.values(), default=0), _EDITED)
    suspects = [test for test, amount in spread.suspicion.items() if amount >= least]
    return sorted(suspects, key=worth, reverse=True)


class _Spread:
    """The suspicion on each test, and the names whose users are still to be looked for."""

    def __init__(self, suite: Suite, sources: Mapping[str, bytes]) -> None:
        self._suite = suite
        self._sources = sources
        self._outlines: dict[str, Outline] = {}
        some = list(sources.values())[:: len(sources) // _SAMPLED_FILES + 1]
        self._sample = [source[:_SAMPLED_BYTES].lower() for source in some]
        self._pending: list[tuple[float, str]] = []
        self.suspicion: dict[str, float] = defaultdict(float)

    def start_at(self, path: str, names: Collection[Name]) -> None:
        suite, (stem, _) = self._suite, posixpath.splitext(posixpath.basename(path))
        if stem == "__init__":
            stem = posixpath.basename(posixpath.dirname(path))
        if path not in self._sources:  # data, which a test or a module may name
            self._share(suite.by_path.get(path, ()), _EDITED_TEST)
            self._queue(stem, _EDITED)
            return
        is_tests = suite.is_for_tests(path)
        for name in sorted(names):
            tests = suite.tests_of(path, name)
            if is_tests and not tests and name and name[-1].startswith("test"):
                tests = [suite.id_of(path, name)]  # a new one
            self._share(tests, _EDITED_TEST)
            self._suspect(path, name, _EDITED)
        if names:
            self._share(suite.by_path.get(path, ()), _EDITED * _TO_FILE)
            self._share(suite.tests_named_like(stem), _EDITED * _TO_FILE)
            self._queue(stem, _EDITED * _TO_FILE / 2)

    def follow_names(self) -> None:
        followed: set[str] = set()
        while self._pending and len(followed) < _MOST_NAMES:
            negated, name = heapq.heappop(self._pending)
            if name not in followed:
                followed.add(name)
                self._follow(name, -negated)

    def _follow(self, name: str, amount: float) -> None:
        suite = self._suite
        users, namesakes = self._users_of(name)
        amount /= max(namesakes, 1)  # a user may mean any of them
        self._share_by_name(name, amount * _TO_NAMESAKE)
        if len(words := _WORD.findall(name)) > 1:
            for word in words:
                self._share_by_name(word, amount * _TO_WORD)
        for path, user in users:
            share = amount * _TO_USER / sqrt(len(users))
            self._share(suite.tests_of(path, user), share)
            self._suspect(path, user, share)

    def _share_by_name(self, word: str, amount: float) -> None:
        """Suspect the tests that are named like this, unless most files have the word.

        In a library of forms, "Field" tells no test from another.
        """
        encoded = word.lower().encode(errors="replace")
        files = sum(encoded in start for start in self._sample)
        if files <= max(len(self._sample) * _EVERYWHERE, _MOST_SOURCE_FILES):
            self._share(self._suite.tests_named_like(word), amount)

    def _suspect(self, path: str, name: Name, amount: float) -> None:
        """Pass the suspicion on a definition to whatever may use it."""
        if not name or self._suite.id_of(path, name) in self._suite.seconds:
            return
        is_implicit = name[-1].startswith("__") and name[-1].endswith("__")
        if not is_implicit:
            self._queue(name[-1], amount)
        if len(name) > 1:
            self._queue(name[-2], amount if is_implicit else amount * _TO_CLASS)
        # As with `setUp`, or a decorator of the class.
        self._share(self._suite.tests_within(path, name[:-1] or name), amount * _TO_CLASS)

    def _queue(self, name: str, amount: float) -> None:
        if name and amount >= _LEAST_FOLLOWED:
            heapq.heappush(self._pending, (-amount, name))

    def _share(self, tests: Collection[str], amount: float) -> None:
        for test in tests:
            self.suspicion[test] += amount / sqrt(len(tests))

    def _users_of(self, name: str) -> tuple[list[tuple[str, Name]], int]:
        """The definitions that mention the name, and the number of those that have it."""
        word = name.encode(errors="replace")
        # With the word first, the search skips ahead to it.
        whole_word = re.compile(rb"%b(?!\w)(?<!\w%b)" % (re.escape(word), re.escape(word)))
        paths = []
        for path, source in self._sources.items():
            if (first := source.find(word)) >= 0 and whole_word.search(source, first):
                paths.append(path)
        others = [path for path in paths if path not in self._suite.by_path]
        namesakes = 0
        if len(others) > _MOST_SOURCE_FILES:
            paths = [path for path in paths if path in self._suite.by_path]
            namesakes = len(others)
        users: dict[tuple[str, Name], bool] = {}
        for path in paths:
            if len(users) > _MOST_USES:
                break
            if path not in self._outlines:
                self._outlines[path] = Outline(self._sources[path])
            outline = self._outlines[path]
            # A test's long strings often hold its input. Elsewhere they are documentation.
            text = outline.source if path in self._suite.by_path else outline.code
            for use in whole_word.finditer(text):
                users[path, outline.name_at(use.start())] = True
        found = []
        for path, user in users:
            if user[-1:] == (name,):
                namesakes += path not in self._suite.by_path
            elif user and user != ("__all__",):
                found.append((path, user))
        return found, namesakes
