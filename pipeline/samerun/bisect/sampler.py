"""Judge the points of a bisection, such as releases, and repeat runs until chance is ruled out."""

import re
import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from samerun.bisect.failure_signature import Failure, Kind, Observation, common_failures, kind_of
from samerun.core.judge.logs import without_source
from samerun.project.derived_plans import Table

P = TypeVar("P", bound=Hashable)

# The search chooses the final pair by their first runs. Even if the check fails half the time at
# only one of the two, it gets through ten more runs in just 1 search of 1,024.
RUNS_OF_THE_PAIR = 11
RUNS_OF_AN_END = 4
_RUNS_BEFORE_GIVING_UP = 11

_QUICK_SECONDS = 5  # for one point, with its installation
_MOST_TRIED_IN_FULL = 32
_SAMPLE, _SAMPLE_IF_SLOW = 8, 3


@dataclass(eq=False)
class Flaky(Exception):
    """The check ended in different ways at one point."""

    point: object
    runs: Sequence[Observation]


@dataclass(eq=False)
class NotAsNamed(Exception):
    """The check never ends at this point as `wanted`."""

    point: object
    wanted: Kind
    run: Observation


class Misjudged(Exception):
    """More runs have changed the judgement of a point, so the search must start again."""


@dataclass(eq=False)
class Inconclusive(Exception):
    """The measurements allow no answer."""

    sentence: str
    advice: str


@dataclass(frozen=True)
class Demonstration:
    """What shows the difference between a good and a bad point to others.

    Attributes:
        sentence: The difference in words, with `{good}` and `{bad}` for the two points.
        traceback: How the check fails.
        check: Keys that the final plan's check gets in place of its own.
        files: Inputs that those need.
    """

    sentence: str
    traceback: str
    check: Table = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass
class Sampler(Generic[P]):
    """The runs of one check at many points, and the failure that is sought among them.

    `observe` gets pairs of a point and the number of its run, and may run `width` of them at once.
    `on_judged` hears of each judgement. With `match`, any failure that has it is the one sought.
    """

    broke: ClassVar[str] = "broke {}"  # what the culprit did to the check
    fixed: ClassVar[str] = "fixed {}"
    trusts_one_pass: ClassVar[bool] = True  # whether a run that passes shows that a point is good
    has_one_good_side: ClassVar[bool] = True  # whether all good points pass the final plan's check

    observe: Callable[[Sequence[tuple[P, int]]], Sequence[Observation]]
    width: int
    on_judged: Callable[[P], None] = lambda _: None
    match: re.Pattern[str] | None = None
    sought: dict[str, Failure] = field(default_factory=dict)
    judged: dict[P, Kind] = field(default_factory=dict)
    runs: dict[P, list[Observation]] = field(default_factory=dict)

    def run(self, points: Sequence[P], times: int = 1) -> list[Observation]:
        """Run each point until it has had `times` runs, and return the first run of each."""
        self._run_up_to(dict.fromkeys(points, times))
        return [self.runs[point][0] for point in points]

    def shows_a_bug(self, run: Observation) -> bool:
        """Whether the run has a failure that could be the one to seek."""
        failures = [run.failures[test] for test in run.unexpected]
        texts = (without_source(failure.text) for failure in failures)
        return any(not self.match or self.match.search(text) for text in texts)

    def seek_failure_of(self, bad: P, others: Callable[[], Sequence[P]] = tuple) -> None:
        """From now on, "bad" means failing as this point does. Raises unless it always fails.

        `others` are points that may be good, for a sampler that needs one to compare with.
        """
        self.run([bad], RUNS_OF_AN_END)
        if not any(map(self.shows_a_bug, self.runs[bad])):
            self.run([bad], _RUNS_BEFORE_GIVING_UP)
        runs = self.runs[bad]
        if not any(map(self.shows_a_bug, runs)):
            raise NotAsNamed(bad, "bad", runs[0])
        self.sought = self._failures_of_all(runs)
        if not self.sought:
            raise Flaky(bad, runs)
        self.kinds([bad])

    def kind_of(self, run: Observation) -> Kind:
        kind = kind_of(run, self.sought)
        if self.match and kind != "good":
            return "bad" if self.shows_a_bug(run) else "skip"
        return kind

    def kinds(self, points: Sequence[P]) -> list[Kind]:
        """Judge each point that has no judgement yet."""
        due = [point for point in dict.fromkeys(points) if point not in self.judged]
        self.run(due)
        for point in due:
            self._record(point, self._judge(point))
        return [self.judged[point] for point in points]

    def require(self, point: P, kind: Kind, times: int = RUNS_OF_AN_END) -> None:
        """Raise `Flaky` or `NotAsNamed`, unless several runs of the point are all of this kind."""
        self.kinds([point])
        if not self.runs[point][0].is_hang:
            self.run([point], times)
            if kind not in self._kinds_of_runs(point):
                self.run([point], _RUNS_BEFORE_GIVING_UP)
        if len(found := self._kinds_of_runs(point)) > 1:
            raise Flaky(point, self.runs[point])
        if found != {kind}:
            raise NotAsNamed(point, kind, self.runs[point][0])

    def confirm(self, good: P, bad: P) -> None:
        """Repeat the runs of the final pair. Raises `Flaky` if one of them differs."""
        runs_of_bad = RUNS_OF_AN_END if self.example(bad).is_hang else RUNS_OF_THE_PAIR
        self._run_up_to({good: RUNS_OF_THE_PAIR, bad: runs_of_bad})
        self.require(good, "good")
        self.require(bad, "bad")

    def sample_size(self, among: int) -> int:
        """How many of so many points it is worth trying, where none is expected to differ."""
        costs = [self._cost(runs[0]) for runs in self.runs.values() if runs[0].is_installed]
        if statistics.median(costs) > _QUICK_SECONDS:
            return _SAMPLE_IF_SLOW
        return among if among <= _MOST_TRIED_IN_FULL else _SAMPLE

    def example(self, point: P) -> Observation:
        """A run that agrees with the point's judgement."""
        runs, kind = self.runs[point], self.judged.get(point)
        return next((run for run in runs if self.kind_of(run) == kind), runs[0])

    def describe(self, point: P) -> str:
        """A few words on how a judged point's check ends."""
        run = self.example(point)
        if self.judged.get(point) != "skip":
            return run.describe()
        if run.unexpected:
            return run.describe(fails="it fails in another way, with")
        return run.trouble or "the failing test is skipped or absent"

    def demonstration(self, good: P, bad: P) -> Demonstration:
        run, sentence = self.example(bad), "The check passes with {good}, and fails with {bad}."
        if run.is_hang:
            slowest = max(passing.seconds for passing in self.runs[good])
            sentence = (
                f"The check passes within {slowest:.1f} s with {{good}}, and hangs with {{bad}}."
            )
        if self.match:
            pattern = self.match.pattern.replace("{", "{{").replace("}", "}}")
            sentence += f" Any failure counted that matches `{pattern}`."
        return Demonstration(sentence, run.traceback)

    def failures(self, bad: P) -> dict[str, Failure]:
        """The failures that the final plan declares for a bad point."""
        return common_failures([run for run in self.runs[bad] if self.kind_of(run) == "bad"])

    def _judge(self, point: P) -> Kind:
        return self.kind_of(self.runs[point][0])

    def _record(self, point: P, kind: Kind) -> None:
        self.judged[point] = kind
        self.on_judged(point)

    def _require_judged(self, point: P, kind: Kind) -> None:
        """`require`, for a sampler whose judgements rest on several runs already."""
        if self.kinds([point]) != [kind]:
            raise NotAsNamed(point, kind, self.example(point))

    def _cost(self, run: Observation) -> float:
        return run.setup_seconds + run.seconds

    def _run_up_to(self, times: Mapping[P, int]) -> None:
        due: list[tuple[P, int]] = []
        for point, wanted in times.items():
            runs = self.runs.get(point, [])
            if not runs or runs[0].is_installed:
                due += ((point, number) for number in range(len(runs), wanted))
        for (point, _), run in zip(due, self.observe(due) if due else [], strict=True):
            self.runs.setdefault(point, []).append(run)

    def _failures_of_all(self, runs: Sequence[Observation]) -> dict[str, Failure]:
        common = common_failures(runs)
        return {test: common[test] for test in runs[0].unexpected if test in common}

    def _kinds_of_runs(self, point: P) -> set[Kind]:
        return set(map(self.kind_of, self.runs[point]))
