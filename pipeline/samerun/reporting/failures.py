"""Group a run's tracebacks and outputs, so that one which several cells share is shown once."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from samerun.core.formats.cells import Cell
from samerun.core.judge.outcomes import END_OF_LOG, END_OF_OUTPUT

# A failure is known by its error and its places in the user's files. The rest differs between
# Pythons or between runs, as do addresses, temporary folders and durations.
_ESSENTIAL = re.compile(r"^E .*|^(?![/<]|\.\./)\S+:\d+:|^ERROR: .*", re.MULTILINE)
_RAISED = re.compile(r"^[\w.]*(?:Error|Exception): .*", re.MULTILINE)  # in Python's own traceback
_INCIDENTAL = re.compile(
    r"^E? +[~^]+$\n?|python3\.\d+t?/\S*( line \d+)?|0x[0-9a-f]{6,}|/tmp/[\w./-]+"
    r"|\bin [\d.]+ ?(m?s|seconds)\b",
    re.MULTILINE,
)


@dataclass
class Failure:
    """One test's unexpected failure, with the cells in which it failed in this way.

    One that `is_early` comes from an early look, in a copy of its cell, and decides nothing.
    """

    test: str
    traceback: str
    cells: list[Cell] = field(default_factory=list)
    is_early: bool = False

    @property
    def signature(self) -> tuple[str, ...]:
        """What all cells that fail in this way have in common."""
        lasting = _INCIDENTAL.sub("", self.traceback)
        # Of another tool's output, any line may matter.
        essence = [] if self.test == END_OF_OUTPUT else _ESSENTIAL.findall(lasting)
        if self.test == END_OF_LOG:
            essence += _RAISED.findall(lasting)
        return (self.test, *(essence or [lasting]))


def group_failures(tracebacks: Mapping[Cell, Mapping[str, str]]) -> list[Failure]:
    """The distinct failures among each cell's tracebacks, which are by test."""
    found: dict[tuple[str, ...], Failure] = {}
    for cell, by_test in tracebacks.items():
        for test, text in by_test.items():
            failure = Failure(test, text)
            found.setdefault(failure.signature, failure).cells.append(cell)
    return [failure for failure in found.values() if failure.traceback.strip()]
