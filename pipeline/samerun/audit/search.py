"""Rebuild a published file in one likely environment after another, until one gives the same."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from samerun.audit.comparison.compiled import NOT_COMPILED
from samerun.audit.comparison.outcome import BEST_FIRST, Comparison
from samerun.audit.environments import Clues, Environment
from samerun.audit.faults import blame_package
from samerun.audit.rebuilds import Rebuild
from samerun.build.tools import ToolFailed
from samerun.errors import SamerunError
from samerun.lock.releases import Releases
from samerun.runtime.sandbox import JobResult


class Attempt(NamedTuple):
    """One rebuild, and how the published file compares with it."""

    environment: Environment
    rebuild: Rebuild
    comparison: Comparison

    @property
    def has_not_compiled(self) -> bool:
        return any(change.note == NOT_COMPILED for change in self.comparison.changes)

    @property
    def distance(self) -> tuple[int, int, bool]:
        differing = [change for change in self.comparison.changes if change.result == "differs"]
        return BEST_FIRST.index(self.comparison.result), len(differing), self.has_not_compiled


@dataclass
class Search:
    """The search for one published file. No environment is tried twice."""

    rebuild: Callable[[Environment], Rebuild]
    compare: Callable[[Rebuild], Comparison]
    scratch: Path
    attempts: list[Attempt] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # why each other environment built nothing
    was_disturbed: bool = False  # a build hit a limit or was killed, and may succeed another time
    _tried: list[Environment] = field(default_factory=list)

    def closest(self, clues: Clues, releases: Releases) -> Attempt | None:
        """The attempt that came closest, or None if nothing could be built."""
        self._try([clues.likeliest(), *clues.after_a_failure()], until=lambda _: True)
        if not self.attempts:
            return None
        first = self.attempts[0]
        if first.has_not_compiled:
            self._try(clues.with_older_compiler(first.environment), until=lambda _: True)
            first = min(self.attempts, key=lambda attempt: attempt.distance)
        if not _is_settled(first):
            self._try(clues.after_a_difference(first.environment, releases), until=_is_settled)
        return min(self.attempts, key=lambda attempt: attempt.distance)

    @property
    def first_environment(self) -> Environment:
        return self._tried[0]

    def _try(self, environments: Iterable[Environment], until: Callable[[Attempt], bool]) -> None:
        for environment in environments:
            if environment in self._tried:
                continue
            self._tried.append(environment)
            try:
                rebuild = self.rebuild(environment)
                attempt = Attempt(environment, rebuild, self.compare(rebuild))
            except SamerunError as error:
                self.failures.append(blame_package(error, self.scratch))
                if isinstance(error, ToolFailed) and _was_cut_off(error.result):
                    self.was_disturbed = True
                    return  # another try would take as long
                continue
            self.attempts.append(attempt)
            if until(attempt):
                return


def _was_cut_off(result: JobResult) -> bool:
    return bool(result.breakdown) or (result.status or 0) < 0


def _is_settled(attempt: Attempt) -> bool:
    """Whether no other environment could change that the file differs, or that it does not."""
    is_ambiguous = any(change.kind == "ambiguous" for change in attempt.comparison.changes)
    return is_ambiguous or attempt.comparison.result != "differs"
