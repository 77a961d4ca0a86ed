"""Learn of failures while their cells still run, and pass each distinct one on once."""

import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from samerun.core.formats.cells import Cell
from samerun.core.formats.verdict import Identity
from samerun.core.judge.expectations import FAILURES, compare_with_plan
from samerun.core.judge.pytest_events import read_pytest_events
from samerun.core.judge.report import IN_A_CHILD
from samerun.reporting.failures import Failure
from samerun.run.workdir import HostPaths
from samerun.store.progress import Progress

OnFailure = Callable[[str, str], None]  # takes a test and its traceback, which may be empty

_ABOUT_A_FAILURE = re.compile(
    rb'^\{"event": "(?:traceback"|test", .*?\["(?:failed|error)", ).*\n', re.MULTILINE
)
_MOST_FOLLOWED = 1000  # failures of one cell. The rest are known when it ends
_MOST_BYTES = 2**25  # of their lines, likewise


@dataclass
class ReportFollower:
    """A reader of a running cell's report, which finds the tests that surely make it unexpected.

    It judges nothing. A failure that the plan may have declared is left to the end of the cell.
    """

    identity: Identity
    paths: HostPaths
    on_failure: OnFailure
    _tracebacks: dict[str, str] = field(default_factory=dict)  # of tests that have not yet ended
    _followed: int = 0
    _followed_bytes: int = 0

    def read(self, lines: bytes) -> None:
        # An expectation may know a command's test by another name, such as a JUnit file's.
        is_unsure = self.identity.kind == "command" and self.identity.expectations
        if is_unsure or self._followed > _MOST_FOLLOWED or self._followed_bytes > _MOST_BYTES:
            return
        # A very long line comes in pieces, on each of which the search would take quadratic time.
        whole = lines[: lines.rfind(b"\n") + 1]
        if not (found := _ABOUT_A_FAILURE.findall(whole)):
            return
        self._followed_bytes += sum(map(len, found))
        report = read_pytest_events(b"".join(found), 0, self.identity)
        self._followed += max(len(report.tests), len(report.tracebacks))
        self._tracebacks = report.tracebacks | self._tracebacks
        matches = dict.fromkeys(report.tests, True)
        surprises = compare_with_plan(self.identity, report.tests, matches, None).surprises
        for test, outcome in report.tests.items():
            traceback = self._tracebacks.pop(test, "")
            if outcome in FAILURES and test in surprises:
                self.on_failure(test, self.paths.in_traceback(traceback))


class FailureFeed:
    """The failures of one run. `progress` hears of each at once, and only from its first cell."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._tracebacks: dict[Cell, dict[str, str]] = {}
        self._told: set[tuple[str, ...]] = set()
        self._telling = threading.Lock()

    def of(self, cell: Cell) -> Mapping[str, str]:
        """The cell's tracebacks so far, by test."""
        return self._tracebacks.get(cell, {})

    def add_early(self, cell: Cell, test: str, traceback: str) -> None:
        """Tell of a failure in an early look, unless a cell was quicker. It is none of theirs."""
        failure = Failure(test, traceback, [cell], is_early=True)
        with self._telling:
            if traceback.strip() and failure.signature not in self._told:
                self._progress.failure(failure)

    def add(self, cell: Cell, test: str, traceback: str) -> None:
        with self._telling:
            self._tracebacks.setdefault(cell, {})[test] = traceback
            failure = Failure(test, traceback, [cell])
            if failure.signature in self._told and IN_A_CHILD in traceback:
                # What ended a child is known only at the cell's end, after the rest was told.
                failure.traceback = traceback[traceback.index(IN_A_CHILD) :]
            if traceback.strip() and failure.signature not in self._told:
                self._told.add(failure.signature)
                self._progress.failure(failure)
