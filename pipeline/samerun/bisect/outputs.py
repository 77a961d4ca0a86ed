"""Judge points by what a script prints, apart from what changes from run to run."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from samerun.bisect import measure
from samerun.bisect.failure_signature import Kind, Observation
from samerun.bisect.measure import ANYTHING
from samerun.bisect.measuring import Measured, MeasuringSampler, measured, under_driver
from samerun.bisect.probes import Point
from samerun.bisect.sampler import (
    RUNS_OF_AN_END,
    RUNS_OF_THE_PAIR,
    Demonstration,
    Flaky,
    Inconclusive,
    Misjudged,
    NotAsNamed,
)

EXPECTED = "samerun-expected.txt"

_RUNS_FOR_THE_NOISE = 8
# A number or a time of day is one word.
_WORD = re.compile(rf"{ANYTHING}|\w[\w.:+-]*|.", re.DOTALL)
_MOST_WORDS_COMPARED = 2_000


@dataclass
class OutputSampler(MeasuringSampler):
    """A point is bad if it prints what the bad end does, and good if it prints anything else."""

    broke: ClassVar[str] = "changed what {} prints"
    fixed: ClassVar[str] = broke
    has_one_good_side: ClassVar[bool] = False
    complaint: ClassVar[str] = measure.OTHER_OUTPUT

    _end: Point | None = None
    _bad_output: str = ""

    def seek_failure_of(self, bad: Point, others: Callable[[], Sequence[Point]] = tuple) -> None:
        self.run([bad], _RUNS_FOR_THE_NOISE)
        self._end, self._bad_output = bad, self._steady_output(bad)
        if not self._bad_output.replace(ANYTHING, "").strip():
            raise Inconclusive(
                f"With {bad.label}, the script prints nothing that is the same in each run.",
                "Print the value that has changed. Only standard output is compared.",
            )
        self.kinds([bad])

    def kind_of(self, run: Observation) -> Kind:
        if not (found := measured(run)):
            return "skip"
        return "bad" if measure.fits(self._bad_output, found.output) else "good"

    def require(self, point: Point, kind: Kind, times: int = RUNS_OF_AN_END) -> None:
        self._notice_more_noise()
        super().require(point, kind, times)

    def confirm(self, good: Point, bad: Point) -> None:
        for turn in range(RUNS_OF_THE_PAIR):
            self.run([good, bad], turn + 1)
        super().confirm(good, bad)
        expected = self._steady_output(good)
        if any(measure.fits(expected, found.output) for found in self._measurements(bad)):
            raise Inconclusive(
                f"{good.label} and {bad.label} differ only in what changes from run to run.",
                "Print less, or sort what has no order.",
            )

    def describe(self, point: Point) -> str:
        if not measured(run := self.example(point)):
            return run.describe()
        same = self.judged.get(point) != "good"
        return f"it prints {'the same as' if same else 'something different from'} the bad end"

    def demonstration(self, good: Point, bad: Point) -> Demonstration:
        expected = self._steady_output(good)
        sentence = "The script's output with {bad} differs from that with {good}."
        if noisy := sum(ANYTHING in line for line in expected.split("\n")):
            sentence += f" In {noisy} of its lines, a version or a part that varies is ignored."
        return Demonstration(
            sentence,
            measure.difference(expected, self._measurements(bad)[0].output),
            {"command": under_driver(self.command, "output", EXPECTED)},
            {EXPECTED: expected.encode()},
        )

    def _notice_more_noise(self) -> None:
        """Run the bad end again, since a clock may have stood still during its first runs."""
        assert self._end
        self.run([self._end], len(self.runs[self._end]) + RUNS_OF_AN_END // 2)
        if "good" in self._kinds_of_runs(self._end):
            self.judged.clear()
            raise Misjudged

    def _steady_output(self, point: Point) -> str:
        found = self._measurements(point)
        if not found:
            raise NotAsNamed(point, "bad", self.runs[point][0])
        if len(found) < len(self.runs[point]):
            raise Flaky(point, self.runs[point])
        return steady_output(found)


def steady_output(runs: Sequence[Measured]) -> str:
    """The runs' output, with a wildcard for what differs among them, and for versions."""
    steady = _without_versions(runs[0])
    for run in runs:
        if not measure.fits(steady, run.output):
            steady = _shared(steady.splitlines(True), run.output.splitlines(True), _shared_lines)
    return steady


def _without_versions(run: Measured) -> str:
    """A script may print its package's version, which would make each release a change."""
    lines = []
    for line in run.output.splitlines(True):
        for name, version in run.versions.items():
            # A short version, such as 1.5, could as well be the script's result.
            is_named = name.lower() in line.lower() or "version" in line.lower()
            if version in line and (is_named or version.count(".") > 1):
                line = re.sub(rf"(?<![\d.]){re.escape(version)}(?!\.?\d)", ANYTHING, line)
        lines.append(line)
    return "".join(lines)


def _shared_lines(old: Sequence[str], new: Sequence[str]) -> str:
    if len(old) != len(new):
        return ANYTHING
    lines = []
    for one, other in zip(old, new, strict=True):
        words = _WORD.findall(one), _WORD.findall(other)
        if max(map(len, words)) > _MOST_WORDS_COMPARED:
            lines.append(ANYTHING)
        else:
            lines.append(_shared(*words, lambda *_: ANYTHING))
    return "".join(lines)


def _shared(
    old: Sequence[str], new: Sequence[str], differing: Callable[[Sequence[str], Sequence[str]], str]
) -> str:
    """The parts that both have, joined by what `differing` makes of the others."""
    pieces: list[str] = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(a=old, b=new).get_opcodes():
        if tag == "equal":
            pieces += old[start:end]
        else:
            pieces.append(differing(old[start:end], new[new_start:new_end]))
    return re.sub(f"({ANYTHING})+", ANYTHING, "".join(pieces))
