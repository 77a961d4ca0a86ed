"""Rebuild a published file in one likely environment after another, until one gives the same."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from samerun.audit.comparison.outcome import BEST_FIRST, Comparison
from samerun.audit.environments import Clues, Environment
from samerun.audit.rebuilds import Rebuild
from samerun.build.tools import ToolFailed
from samerun.errors import SamerunError
from samerun.fetch.client import MirrorFailed
from samerun.lock.releases import Releases
from samerun.runtime.protocol import RuntimeUnavailable

# These are this machine's, and say nothing of a package.
MACHINE_FAULTS = (MirrorFailed, RuntimeUnavailable)
_LONGEST_REASON = 400


class Attempt(NamedTuple):
    """One rebuild, and how the published file compares with it."""

    environment: Environment
    rebuild: Rebuild
    comparison: Comparison

    @property
    def distance(self) -> tuple[int, int]:
        differing = [change for change in self.comparison.changes if change.result == "differs"]
        return BEST_FIRST.index(self.comparison.result), len(differing)


@dataclass
class Search:
    """The search for one published file. No environment is tried twice."""

    rebuild: Callable[[Environment], Rebuild]
    compare: Callable[[Rebuild], Comparison]
    attempts: list[Attempt] = field(default_factory=list)
    failures: list[SamerunError] = field(default_factory=list)
    _tried: list[Environment] = field(default_factory=list)

    def closest(self, clues: Clues, releases: Releases) -> Attempt | None:
        """The attempt that came closest, or None if nothing could be built."""
        self._try([clues.likeliest(), *clues.after_a_failure()], until=lambda _: True)
        if not self.attempts:
            return None
        first = self.attempts[0]
        if not _is_settled(first):
            self._try(clues.after_a_difference(first.environment, releases), until=_is_settled)
        return min(self.attempts, key=lambda attempt: attempt.distance)

    @property
    def was_disturbed(self) -> bool:
        """Whether a build hit a limit or was killed, and so might succeed another time."""
        failed = [error.result for error in self.failures if isinstance(error, ToolFailed)]
        return any(result.breakdown or (result.status or 0) < 0 for result in failed)

    @property
    def why_unbuilt(self) -> str:
        """The cause of the first failure, on one line."""
        first, *rest = self.failures[0].problem.strip().splitlines()
        return " ".join([first, *map(str.strip, rest[-1:])])[:_LONGEST_REASON].rstrip(".")

    def _try(self, environments: Iterable[Environment], until: Callable[[Attempt], bool]) -> None:
        for environment in environments:
            if environment in self._tried:
                continue
            self._tried.append(environment)
            try:
                rebuild = self.rebuild(environment)
                attempt = Attempt(environment, rebuild, self.compare(rebuild))
            except MACHINE_FAULTS:
                raise
            except SamerunError as error:
                self.failures.append(error)
                if self.was_disturbed:  # another try would take as long
                    return
                continue
            self.attempts.append(attempt)
            if until(attempt):
                return


def _is_settled(attempt: Attempt) -> bool:
    """Whether no other environment could change that the file differs, or that it does not."""
    is_ambiguous = any(change.kind == "ambiguous" for change in attempt.comparison.changes)
    return is_ambiguous or attempt.comparison.result != "differs"
