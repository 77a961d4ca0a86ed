"""The end of a search: its `Finding`, and the snapshots that prove it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final, Self

from samerun.bisect.catalogue import titled
from samerun.bisect.failure_signature import Failure
from samerun.bisect.narrowing import Sample
from samerun.bisect.probes import Point
from samerun.bisect.sampler import Demonstration
from samerun.errors import Exit

# The names of the final plan's snapshots.
GOOD: Final = "good"
BAD: Final = "bad"
CONTROL: Final = "control"


@dataclass(frozen=True)
class Change:
    """A project's version or commit where the check passes, and where it fails.

    Either is None for a package that is not installed there. The project may be "python".
    """

    name: str
    good: str | None
    bad: str | None

    def __str__(self) -> str:
        name = titled(self.name)
        if self.good and self.bad:
            return f"{name} {self.good} to {self.bad}"
        return f"{name} {self.bad} added" if self.bad else f"{name} {self.good} removed"


@dataclass(frozen=True)
class Proof:
    """What the final plan is made of.

    Attributes:
        name: A name for the plan.
        points: Its snapshots, by name.
        failures: For those that fail, the failures that it declares, by test.
        demonstration: How its check tells good from bad.
    """

    name: str
    points: Mapping[str, Point]
    failures: Mapping[str, Mapping[str, Failure]]
    demonstration: Demonstration

    def with_control(self, point: Point, failures: Mapping[str, Failure]) -> Self:
        number = sum(name.startswith(CONTROL) for name in self.points) + 1
        name = CONTROL if number == 1 else f"{CONTROL}-{number}"
        points = {**self.points, name: point}
        return replace(self, points=points, failures={**self.failures, name: failures})


@dataclass(frozen=True)
class Finding:
    """The end of a search.

    Attributes:
        exit_status: 0 with a culprit, 1 if the ends do not behave as named, and 3 if the check is
            flaky or a range is left.
        sentence: The finding, for people.
        culprits: Each names two neighbours. There are several only if they are guilty together,
            and no dates say which came last.
        ranges: In place of `culprits`, if what lies between the two ends had to be skipped.
        through: The dependencies that made the difference between a package's two releases.
        also_needed: Earlier changes, without which the culprit does no harm.
        controls: The older packages and Pythons with which the culprit is bad too.
        caveats: What could not be tried: a control, or some of the later releases.
        notes: More that the user should know.
        advice: What to do next. It may name the user's own paths, so no summary has it.
        next_command: A command that takes the search further.
        traceback: How the check fails, or what it printed.
        is_fix: Whether the good one is the newer.
        proof: The makings of the final plan. None without a culprit.
    """

    exit_status: Exit
    sentence: str
    culprits: Sequence[Change] = ()
    ranges: Sequence[Change] = ()
    through: Sequence[Change] = ()
    also_needed: Sequence[Change] = ()
    controls: Sequence[str] = ()
    caveats: Sequence[str] = ()
    notes: Sequence[str] = ()
    advice: Sequence[str] = ()
    next_command: str | None = None
    traceback: str = ""
    is_fix: bool = False
    proof: Proof | None = None

    @property
    def qualifications(self) -> list[str]:
        """The sentences that are signed together with `sentence`."""
        found = []
        if self.also_needed:
            needed = " and ".join(map(str, self.also_needed))
            found.append(f"It does so only together with another change: {needed}.")
        if self.controls:
            found.append(f"As a control, the same happens with {' and with '.join(self.controls)}.")
        return [*found, *self.caveats]


def sample_caveats(sample: Sample, things: str) -> list[str]:
    """Admit it, if some of the `things` between the culprit and the newer end were not tried."""
    if sample.tried == sample.among:
        return []
    return [
        f"Only {sample.tried} of the {sample.among} {things} from there to the newer end were "
        "judged, so the change may have been undone and made again among the others."
    ]
