"""Judge points by many runs, for a bug that shows only sometimes."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from samerun.bisect.failure_signature import Kind, Observation
from samerun.bisect.sampler import (
    RUNS_OF_AN_END,
    Demonstration,
    Flaky,
    Misjudged,
    NotAsNamed,
    P,
    Sampler,
)

MOST_RUNS_OF_THE_END = 400
_FAILURES_FOR_A_RATE = 8
_HIGHEST_RATE = 0.75  # that is assumed, since a few runs cannot show that it never passes
# A bad point passes for good this often. That costs time and no truth, as `confirm` finds it out.
_CHANCE_OF_A_SLIP = 0.02
# If two points fail equally often, this many failures all fall on one in 1 search of 2,048.
_FAILURES_TO_CONFIRM = 11
_LOWEST_SHARE = 0.1  # of the bad end's rate, that `confirm` waits for
_CHANCE_OF_A_VAIN_RERUN = 0.001
_MOST_REPEATS = 10_000


@dataclass
class FlakySampler(Sampler[P]):
    """A point is bad at its first failure, and good after enough runs without one."""

    trusts_one_pass: ClassVar[bool] = False

    rate: float = 1  # the share of runs that fail at the bad end

    def seek_failure_of(self, bad: P, others: Callable[[], Sequence[P]] = tuple) -> None:
        if bad in self.judged:
            return
        self.run([bad], _FAILURES_FOR_A_RATE)
        runs = self.runs[bad]
        while runs[0].is_installed and len(runs) < MOST_RUNS_OF_THE_END:
            if len(self._commonest_failure(runs)) >= _FAILURES_FOR_A_RATE:
                break
            self.run([bad], len(runs) + 2 * self.width)
        if not (failing := self._commonest_failure(runs)):
            raise NotAsNamed(bad, "bad", runs[0])
        self.sought = self._failures_of_all(failing)
        if not self.sought:
            raise Flaky(bad, runs)
        self.rate = min(self._count(bad, "bad") / len(runs), _HIGHEST_RATE)
        self.kinds([bad])

    def require(self, point: P, kind: Kind, times: int = 1) -> None:
        self._require_judged(point, kind)

    def confirm(self, good: P, bad: P) -> None:
        """Let the two take turns until the bad one has failed often enough, and the good never."""
        wanted = self._count(bad, "bad") + _FAILURES_TO_CONFIRM
        for _ in range(math.ceil(_FAILURES_TO_CONFIRM / (self.rate * _LOWEST_SHARE))):
            turns = math.ceil(self.width / 2)
            self._run_up_to({point: len(self.runs[point]) + turns for point in (good, bad)})
            if self._count(good, "bad"):
                self._record(good, "bad")
                raise Misjudged
            if self._count(bad, "bad") >= wanted:
                return
        raise Flaky(bad, self.runs[bad])

    def describe(self, point: P) -> str:
        runs = self.runs[point]
        if not runs[0].is_installed:
            return super().describe(point)
        alike = self._count(point, self.judged[point]) if point in self.judged else len(runs)
        return f"in {alike} of {len(runs)} runs, {super().describe(point)}"

    def demonstration(self, good: P, bad: P) -> Demonstration:
        failures, runs = self._count(bad, "bad"), len(self.runs[bad])
        sentence = (
            f"The check fails in {failures} of {runs} runs with {{bad}}, and in none of "
            f"{len(self.runs[good])} with {{good}}. If both failed equally often, the chance of "
            "that would be under 1 in 1,000."
        )
        repeat = _runs_to_see(min(failures / runs, self.rate) / 2, _CHANCE_OF_A_VAIN_RERUN)
        check = {"repeat": min(repeat, _MOST_REPEATS)}
        return replace(super().demonstration(good, bad), sentence=sentence, check=check)

    def _judge(self, point: P) -> Kind:
        runs, needed = self.runs[point], _runs_to_see(self.rate, _CHANCE_OF_A_SLIP)
        while not self._count(point, "bad"):
            passes = self._count(point, "good")
            if passes >= needed:
                return "good"
            if not runs[0].is_installed or len(runs) >= RUNS_OF_AN_END * (passes + 1):
                return "skip"
            self.run([point], len(runs) + self.width)
        return "bad"

    def _cost(self, run: Observation) -> float:
        return run.setup_seconds + run.seconds / self.rate

    def _count(self, point: P, kind: Kind) -> int:
        return sum(self.kind_of(run) == kind for run in self.runs[point])

    def _commonest_failure(self, runs: Sequence[Observation]) -> list[Observation]:
        """The runs that fail in the most frequent way."""

        def way(run: Observation) -> tuple[str, str]:
            return run.unexpected[0], run.failures[run.unexpected[0]].cause

        failing = [run for run in runs if self.shows_a_bug(run)]
        ways = Counter(map(way, failing)).most_common(1)
        return [run for run in failing if way(run) == ways[0][0]]


def _runs_to_see(rate: float, chance: float) -> int:
    """The number of runs that miss a failure of this rate only with this chance."""
    return math.ceil(math.log(chance) / math.log(1 - rate))
