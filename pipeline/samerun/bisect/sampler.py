"""Judge the points of a bisection, such as releases, and repeat runs until chance is ruled out."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from samerun.bisect.failure_signature import Failure, Kind, Observation, common_failures, kind_of

P = TypeVar("P", bound=Hashable)

# The search chooses the final pair by their first runs. Even if the check fails half the time at
# only one of the two, it gets through ten more runs in just 1 search of 1,024.
RUNS_OF_THE_PAIR = 11
RUNS_OF_AN_END = 4
_RUNS_BEFORE_GIVING_UP = 11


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


@dataclass
class Sampler(Generic[P]):
    """The runs of one check at many points, and the failure that is sought among them.

    `observe` gets pairs of a point and the number of its run, and may run `width` of them at once.
    `on_judged` hears of each point once.
    """

    observe: Callable[[Sequence[tuple[P, int]]], Sequence[Observation]]
    width: int
    on_judged: Callable[[P, Kind, Observation], None] = lambda *_: None
    sought: dict[str, Failure] = field(default_factory=dict)
    judged: dict[P, Kind] = field(default_factory=dict)
    runs: dict[P, list[Observation]] = field(default_factory=dict)

    def run(self, points: Sequence[P], times: int = 1) -> list[Observation]:
        """Run each point until it has had `times` runs, and return the first run of each."""
        due: list[tuple[P, int]] = []
        for point in dict.fromkeys(points):
            runs = self.runs.setdefault(point, [])
            if not runs or runs[0].is_installed:
                due += ((point, number) for number in range(len(runs), times))
        for (point, _), run in zip(due, self.observe(due) if due else [], strict=True):
            self.runs[point].append(run)
        return [self.runs[point][0] for point in points]

    def seek_failure_of(self, bad: P) -> None:
        """From now on, "bad" means failing as this point does. Raises unless it always fails."""
        self.run([bad], RUNS_OF_AN_END)
        if not any(run.unexpected for run in self.runs[bad]):
            self.run([bad], _RUNS_BEFORE_GIVING_UP)
        runs = self.runs[bad]
        if not any(run.unexpected for run in runs):
            raise NotAsNamed(bad, "bad", runs[0])
        common = common_failures(runs)
        self.sought = {test: common[test] for test in runs[0].unexpected if test in common}
        if not self.sought:
            raise Flaky(bad, runs)
        self.kinds([bad])

    def kinds(self, points: Sequence[P]) -> list[Kind]:
        """Judge each point by one run."""
        for point, run in zip(points, self.run(points), strict=True):
            if point not in self.judged:
                self.judged[point] = kind_of(run, self.sought)
                self.on_judged(point, self.judged[point], run)
        return [self.judged[point] for point in points]

    def require(self, point: P, kind: Kind) -> None:
        """Raise `Flaky` or `NotAsNamed`, unless several runs of the point are all of this kind."""
        self.kinds([point])
        self.run([point], RUNS_OF_AN_END)
        if kind not in self._kinds_of_runs(point):
            self.run([point], _RUNS_BEFORE_GIVING_UP)
        if len(found := self._kinds_of_runs(point)) > 1:
            raise Flaky(point, self.runs[point])
        if found != {kind}:
            raise NotAsNamed(point, kind, self.runs[point][0])

    def confirm(self, good: P, bad: P) -> None:
        """Repeat the runs of the final pair. Raises `Flaky` if one of them differs."""
        self.run([good, bad], RUNS_OF_THE_PAIR)
        self.require(good, "good")
        self.require(bad, "bad")

    def _kinds_of_runs(self, point: P) -> set[Kind]:
        return {kind_of(run, self.sought) for run in self.runs[point]}
