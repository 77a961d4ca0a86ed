"""What counts as bad in a search, and the sampler that judges by it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

from samerun.bisect.flaky import FlakySampler
from samerun.bisect.outputs import OutputSampler
from samerun.bisect.probes import Point, Prober
from samerun.bisect.sampler import Sampler
from samerun.bisect.timing import TimeSampler
from samerun.errors import SamerunError
from samerun.project.derived_plans import Table

By = Literal["failure", "output", "time"]


@dataclass(frozen=True)
class Question:
    """The user's `--by`, `--match` and `--flaky`. `command` is the script's, if it is measured."""

    by: By = "failure"
    match: str | None = None
    flaky: bool = False
    command: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.by not in get_args(By):
            raise SamerunError(f"--by cannot be {self.by!r}.", "Give failure, output or time.")
        if self.by != "failure" and (self.match or self.flaky):
            raise SamerunError(
                f"--match and --flaky are about a failure, so they do not go with --by {self.by}.",
                "Leave one out.",
            )
        try:
            re.compile(self.match or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise SamerunError(
                f"--match is not a regular expression: {error}.",
                "Put a backslash before each of ( ) [ ] * + ? that stands for itself.",
            ) from None

    @property
    def is_plain(self) -> bool:
        """Whether the bad end's own failure is what is sought."""
        return self.by == "failure" and not self.match

    @property
    def options(self) -> list[str]:
        """The words that ask the same on a command line."""
        words = [] if self.by == "failure" else ["--by", self.by]
        if self.match:
            words.append(f"--match={self.match}")
        return [*words, "--flaky"] if self.flaky else words

    def about(self, check: Table) -> Self:
        """The same question, about the command of a script's check."""
        if "command" not in check:
            raise SamerunError(
                f"--by {self.by} would measure pytest along with the tests.",
                "Give a plain script, or have the test assert what it needs.",
            )
        return replace(self, command=tuple(check["command"]))

    def sampler(self, prober: Prober, on_judged: Callable[[Point], None]) -> Sampler[Point]:
        if self.by != "failure":
            measuring = OutputSampler if self.by == "output" else TimeSampler
            return measuring(prober.observe, prober.width, on_judged, command=list(self.command))
        match = re.compile(self.match, re.MULTILINE) if self.match else None
        if self.flaky:
            return FlakySampler(prober.observe, prober.width, on_judged, match)
        return Sampler(prober.observe, prober.width, on_judged, match)
