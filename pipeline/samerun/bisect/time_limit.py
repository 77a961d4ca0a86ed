"""Choose how long one run of a search may take, so that a hang is not waited out each time."""

import math
from dataclasses import dataclass

from samerun.bisect.failure_signature import Observation

LEAST_FOR_A_HANG = 2  # seconds, once the bad end is known to hang
_USUAL_LEAST = 10
_TIMES_A_RUN = 5


@dataclass
class TimeLimit:
    """The limit is `full` until a run has passed, and then a few times the slowest that ended."""

    full: int
    least: int = _USUAL_LEAST
    trial: int | None = None  # in place of all that, for a look at a few points
    _slowest: float = 0
    _has_passed: bool = False

    @property
    def seconds(self) -> int:
        if self.trial:
            return min(self.trial, self.full)
        if not self._has_passed:
            return self.full
        return min(max(self.least, math.ceil(_TIMES_A_RUN * self._slowest)), self.full)

    def note(self, run: Observation) -> None:
        if not (run.is_hang or run.trouble):
            self._slowest = max(self._slowest, run.seconds)
            self._has_passed |= not run.unexpected

    def trials(self) -> list[int]:
        """The growing limits under which a check that may hang is first tried."""
        found, seconds = [], LEAST_FOR_A_HANG + 1
        while seconds < self.full:
            found.append(seconds)
            seconds *= _TIMES_A_RUN
        return found

    def relax(self) -> bool:
        """Go back to the usual least limit, and say whether it was lower."""
        was_lower = self.least < _USUAL_LEAST
        self.least = max(self.least, _USUAL_LEAST)
        return was_lower
