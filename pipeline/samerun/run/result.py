"""What a run says of one cell."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from samerun.accounts import traffic_document
from samerun.attribution import Attributed, attribute_cell
from samerun.formats.document import Outcome
from samerun.formats.routes import SourceState
from samerun.formats.verdict import Cell, Identity, RunRecord, Status, Verdict
from samerun.judge import Judgement, judge_cell
from samerun.reuse import Decision
from samerun.tree import File


@dataclass(frozen=True)
class CellResult:
    cell: Cell
    identity: Identity
    verdict: Verdict | None  # None when the cell is in error
    record: RunRecord
    log: File
    files: dict[str, File]  # all of /out, declared or not
    source: SourceState = "unobserved"  # the files on disk after the cell, against before
    decision: Decision | None = None  # about an earlier result, if there was one

    @property
    def reused(self) -> bool:
        return bool(self.decision and self.decision.reuse)

    @cached_property
    def attributed(self) -> Attributed | None:
        return attribute_cell(self.identity, self.record)

    @property
    def warnings(self) -> list[str]:
        """The record's own, and those of today, which leave the record as it was written."""
        warnings = [*self.record.warnings]
        if self.source == "different" and self.verdict:
            warnings.append(
                "its source or plan changed while it ran; this is the result from before"
            )
        if self.decision and self.decision.reuse == "assumed-not-verified":
            doubts = "; ".join(self.decision.reasons)
            warnings.append(
                f"assumed-not-verified: reused from {self.record.started}, but {doubts}"
            )
        return warnings

    @property
    def status(self) -> Status:
        return self.verdict.status if self.verdict else "error"

    @property
    def tests(self) -> dict[str, Outcome]:
        return self.verdict.tests if self.verdict else {}

    @cached_property
    def judgement(self) -> Judgement:
        matches = self.verdict.matches if self.verdict else {}
        attribution = self.verdict.attribution if self.verdict else None
        return judge_cell(self.identity, self.tests, matches, attribution)

    def summary(self) -> dict[str, Any]:
        """The cell as `--json` gives it."""
        summary = {
            **self.cell._asdict(),
            "image": self.identity.image,
            "status": self.status,
            "error": self.record.error,
            "reused": self.reused,
            "warnings": self.warnings,
            "started": self.record.started,
            "verdict_digest": self.record.verdict,
            "tests": self.tests,
        }
        if decision := self.decision:
            summary["decision"] = {"answer": decision.answer, "reasons": decision.reasons}
            summary |= {"reuse": decision.reuse} if decision.reuse else {}
        if self.record.traffic and self.attributed:
            summary |= traffic_document(self.record.traffic, self.attributed)
        return summary
