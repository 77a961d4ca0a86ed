"""Judge points by how long a script takes, on a machine whose speed may vary."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from samerun.bisect import measure
from samerun.bisect.failure_signature import Kind, Observation
from samerun.bisect.measuring import MeasuringSampler, measured, under_driver
from samerun.bisect.probes import Point
from samerun.bisect.sampler import Demonstration, Flaky, Inconclusive, Misjudged, NotAsNamed

_LEAST_RATIO = 1.15
_TURNS_OF_A_LOOK = 3
# After so many turns, the slow one may have won so few. By chance, two equally fast points get
# through any of these in 7 searches of 10,000.
_SIGN_TESTS = {12: 0, 20: 2, 32: 6}
_LEAST_SHARE = 1 / 3  # of the whole slowdown, that a culprit must account for


@dataclass
class TimeSampler(MeasuringSampler):
    """A point is bad if its best time is nearer to the bad end's than to that of the fastest.

    Other work on the machine only ever adds time, so the best of several runs is what counts.
    """

    broke: ClassVar[str] = "slowed {} down"
    fixed: ClassVar[str] = "sped {} up"
    complaint: ClassVar[str] = measure.TOO_SLOW

    _ends: tuple[Point, Point] | None = None  # the fast and the slow one

    def seek_failure_of(self, bad: Point, others: Callable[[], Sequence[Point]] = tuple) -> None:
        if self._ends:
            return
        if not measured(first := self.run([bad])[0]):
            raise NotAsNamed(bad, "bad", first)
        working = [point for point in others() if measured(self.run([point])[0])]
        for point in working:
            self._take_turns(point, bad, _TURNS_OF_A_LOOK)
        fast = min(working, key=self._best, default=None)
        if not (fast and self._is_slower(bad, fast)):
            other = (
                f"{self._time(fast)} with {fast.label}" if fast else "no other that it runs with"
            )
            raise Inconclusive(
                f"It is not clearly slower: {self._time(bad)} with {bad.label}, and {other}.",
                "Have it spend most of its time on the slow step, or name another --good.",
            )
        self._ends = fast, bad
        self._record(bad, "bad")

    def kind_of(self, run: Observation) -> Kind:
        if not (found := measured(run)):
            return "skip"
        return "good" if self._ends and found.seconds <= self._threshold else "bad"

    def require(self, point: Point, kind: Kind, times: int = 1) -> None:
        self._require_judged(point, kind)

    def confirm(self, good: Point, bad: Point) -> None:
        assert self._ends
        is_slower = self._is_slower(bad, good)
        self._take_turns(*self._ends, _TURNS_OF_A_LOOK)
        if changed := [p for p in self.judged if self._by_best_time(p) != self.judged[p]]:
            for point in changed:
                self._record(point, self._by_best_time(point))
            raise Misjudged
        fast, slow = map(self._best, self._ends)
        share = math.log(self._best(bad) / self._best(good)) / math.log(slow / fast)
        if not is_slower or share < _LEAST_SHARE:
            raise Inconclusive(
                f"No one change explains the step from {fast:.3g} s to {slow:.3g} s. The script "
                f"takes {self._time(good)} with {good.label}, and {self._time(bad)} with "
                f"{bad.label}.",
                "It may have got slower bit by bit. Search between two nearer ends.",
            )

    def describe(self, point: Point) -> str:
        if not measured(run := self.runs[point][0]):
            return run.describe()
        return f"it takes {self._time(point)}"

    def demonstration(self, good: Point, bad: Point) -> Demonstration:
        sentence = (
            f"The script takes {self._time(good)} with {{good}}, and {self._time(bad)} with "
            "{bad}. The two took turns, and the chance of such a result from noise is under 1 in "
            "1,000."
        )
        limit = math.sqrt(self._best(good) * self._best(bad))
        pace = min(found.pace for found in self._measurements(good) + self._measurements(bad))
        command = under_driver(self.command, "time", f"{limit:.4f}", f"{pace:.6f}")
        return Demonstration(sentence, "", {"command": command})

    @property
    def _threshold(self) -> float:
        assert self._ends
        return math.sqrt(math.prod(map(self._best, self._ends)))

    def _judge(self, point: Point) -> Kind:
        assert self._ends
        # While the fast end is slow too, the machine is busy.
        for _ in range(_TURNS_OF_A_LOOK):
            if self._by_best_time(point) != "bad":
                break
            turns = self._take_turns(self._ends[0], point, _TURNS_OF_A_LOOK)
            if max(fast for fast, _ in turns) <= self._threshold:
                break
        return self._by_best_time(point)

    def _by_best_time(self, point: Point) -> Kind:
        if not measured(self.runs[point][0]):
            return "skip"
        return "good" if self._best(point) <= self._threshold else "bad"

    def _is_slower(self, slow: Point, fast: Point) -> bool:
        turns: list[tuple[float, float]] = []
        for count, most_wins in _SIGN_TESTS.items():
            if self._best(slow) < _LEAST_RATIO * self._best(fast):
                return False
            turns += self._take_turns(slow, fast, count - len(turns))
            if sum(one <= other for one, other in turns) <= most_wins:
                return self._best(slow) >= _LEAST_RATIO * self._best(fast)
        return False

    def _take_turns(self, one: Point, other: Point, count: int) -> list[tuple[float, float]]:
        """The two points' seconds in each of `count` new turns. They alternate in going first."""
        turns = []
        for turn in range(count):
            for point in (other, one) if turn % 2 else (one, other):
                self.run([point], len(self.runs[point]) + 1)
                if not measured(self.runs[point][-1]):
                    raise Flaky(point, self.runs[point])
            turns.append((self._times(one)[-1], self._times(other)[-1]))
        return turns

    def _cost(self, run: Observation) -> float:
        return run.setup_seconds + 2 * _TURNS_OF_A_LOOK * run.seconds

    def _times(self, point: Point) -> list[float]:
        return [found.seconds for found in self._measurements(point)]

    def _best(self, point: Point) -> float:
        return min(self._times(point))

    def _time(self, point: Point) -> str:
        """The best time, and the noise."""
        times = self._times(point)
        if len(times) == 1:
            return f"{times[0]:.3g} s"
        return f"{min(times):.3g} s (best of {len(times)}; median {statistics.median(times):.3g} s)"
