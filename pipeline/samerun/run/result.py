"""What a run says of one cell."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from samerun.formats.document import Outcome
from samerun.formats.verdict import Cell, Identity, RunRecord, Status, Verdict
from samerun.judge import Judgement, judge
from samerun.tree import File


@dataclass(frozen=True)
class CellResult:
    cell: Cell
    identity: Identity
    verdict: Verdict | None  # None when the cell is in error
    record: RunRecord
    log: File
    files: dict[str, File]  # all of /out, declared or not
    reused: bool = False

    @property
    def status(self) -> Status:
        return self.verdict.status if self.verdict else "error"

    @property
    def tests(self) -> dict[str, Outcome]:
        return self.verdict.tests if self.verdict else {}

    @cached_property
    def judgement(self) -> Judgement:
        matches = self.verdict.matches if self.verdict else {}
        return judge(self.tests, matches, self.identity.expectations)

    def summary(self) -> dict[str, Any]:
        """The cell as `--json` gives it."""
        return {
            **self.cell._asdict(),
            "image": self.identity.image,
            "status": self.status,
            "error": self.record.error,
            "reused": self.reused,
            "warnings": self.record.warnings,
            "verdict_digest": self.record.verdict,
            "tests": self.tests,
        }
