"""What all searches share: their `Finding`, and the wording of one that found no culprit."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from samerun.bisect.failure_signature import Failure, Kind, Observation
from samerun.bisect.probes import Point, Prober
from samerun.bisect.sampler import Flaky, NotAsNamed, Sampler
from samerun.errors import Exit, SamerunError
from samerun.store.progress import Progress

BAD: Final = "bad"  # the name of the failing snapshot in the final plan


@dataclass(frozen=True)
class Change:
    """A project's version or commit where the check passes, and where it fails.

    Either is None for a package that is not installed there.
    """

    name: str
    good: str | None
    bad: str | None

    def __str__(self) -> str:
        if self.good and self.bad:
            return f"{self.name} {self.good} to {self.bad}"
        return f"{self.name} {self.bad} added" if self.bad else f"{self.name} {self.good} removed"


@dataclass(frozen=True)
class Finding:
    """The end of a search.

    Attributes:
        exit_status: 0 with a culprit, 1 if the ends do not behave as named, and 3 if the check is
            flaky or a range is left.
        sentence: The finding, for people.
        culprits: Each names two neighbours. Several are guilty together.
        ranges: In place of `culprits`, if what lies between the two ends had to be skipped.
        through: The dependencies that made the difference between a package's two releases.
        notes: More that the user should know.
        advice: What to do next. It may name the user's own paths, so no summary has it.
        next_command: A command that takes the search further.
        traceback: How the check fails.
        is_fix: Whether the good one is the newer.
        name: A name for the final plan.
        points: That plan's snapshots, by name.
        failures: The failures that it declares, by test.
    """

    exit_status: Exit
    sentence: str
    culprits: Sequence[Change] = ()
    ranges: Sequence[Change] = ()
    through: Sequence[Change] = ()
    notes: Sequence[str] = ()
    advice: Sequence[str] = ()
    next_command: str | None = None
    traceback: str = ""
    is_fix: bool = False
    name: str = ""
    points: Mapping[str, Point] = field(default_factory=dict)
    failures: Mapping[str, Failure] = field(default_factory=dict)


@dataclass
class Search(ABC):
    """A search among points that `prober` runs. It tells `progress` of each that it has judged."""

    prober: Prober
    progress: Progress

    def __post_init__(self) -> None:
        self.sampler = Sampler(self.prober.observe, self.prober.width, self._tell)

    @abstractmethod
    def run(self) -> Finding:
        """Search to the end. Raises `Flaky` or `NotAsNamed` if that cannot be reached."""

    def conclude(self) -> Finding:
        """Run the search. What it kept for going on after Ctrl-C stays only with a culprit."""
        try:
            finding = self.run()
        except Flaky as flaky:
            finding = _flaky_finding(flaky)
        except NotAsNamed as wrong:
            finding = self._wrong_end_finding(wrong)
        dropped = list(self.sampler.runs)
        if finding.exit_status == Exit.OK:
            dropped = [point for point in dropped if self.sampler.judged.get(point) == "skip"]
        self.prober.forget(dropped)
        return finding

    def skipped(self) -> dict[str, str]:
        """Why each release or commit was skipped."""
        return {
            point.id: _other_way(self.sampler.runs[point][0])
            for point, kind in self.sampler.judged.items()
            if kind == "skip" and point.id
        }

    def _tell(self, point: Point, kind: Kind, run: Observation) -> None:
        why = "" if kind == "good" else f": {_other_way(run) if kind == 'skip' else run.describe()}"
        self.progress.step(f"{kind:4}  {point.label}{why}")

    def _wrong_end_finding(self, wrong: NotAsNamed) -> Finding:
        assert isinstance(wrong.point, Point)
        end = f"The {wrong.wanted} end, {wrong.point.label},"
        run = wrong.run
        if not run.is_installed:
            self.prober.forget([wrong.point])
            raise SamerunError(
                f"{end} cannot be installed. {run.traceback}",
                (self.prober.earlier and self.prober.advice.get(wrong.point))
                or "Choose another end or another --python, or correct the requirements.",
            ) from None
        how = _other_way(run) if self.sampler.judged.get(wrong.point) == "skip" else run.describe()
        sentence = f"{end} is not {wrong.wanted}: {how.rstrip('.')}."
        return Finding(Exit.DISAGREES, sentence, traceback=run.traceback)


def _flaky_finding(flaky: Flaky) -> Finding:
    assert isinstance(flaky.point, Point)
    ways = Counter(run.describe() for run in flaky.runs).most_common()
    counts = "; ".join(f"in {count}, {way}" for way, count in ways)
    return Finding(
        Exit.UNKNOWN,
        f"The check is flaky, so nothing is blamed. Of {len(flaky.runs)} runs with "
        f"{flaky.point.label}: {counts}.",
        advice=["Make it fail every time, for example by repeating the step in a loop."],
        traceback=next((run.traceback for run in flaky.runs if run.unexpected), ""),
    )


def _other_way(run: Observation) -> str:
    if run.unexpected:
        return run.describe(fails="it fails in another way, with")
    return run.trouble or "the failing test is skipped or absent"
