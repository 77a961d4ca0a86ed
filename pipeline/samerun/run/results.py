"""What a run found: for each cell, and for all of them together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Outcome
from samerun.core.formats.routes import SourceState
from samerun.core.formats.verdict import Identity, RunRecord, Status, Verdict
from samerun.core.plan.model import Plan
from samerun.core.rules.attribution import Attributed, attribute_cell
from samerun.core.rules.reuse import Decision
from samerun.core.rules.status import Judgement, judge_cell
from samerun.core.rules.usage import traffic_document
from samerun.errors import Exit
from samerun.store.tree import File

if TYPE_CHECKING:
    from samerun.core.attest.signatures import PublicKey

_LONGEST_SHOWN = 4096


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


@dataclass(frozen=True)
class Results:
    plan: Plan
    cells: Sequence[CellResult]
    folders: dict[Cell, Path]  # each holds log.txt, run.json, verdict.json and out/
    shown: dict[Cell, dict[str, str]]  # the outputs that a check names in `show`
    bundle: Path | None = None
    signer: "PublicKey | None" = None
    public_key: Path | None = None

    @classmethod
    def of(cls, plan: Plan, cells: Sequence[CellResult], folders: dict[Cell, Path]) -> "Results":
        shown = {
            result.cell: {
                path: next(result.files[path].chunks(), b"")[:_LONGEST_SHOWN].decode(
                    errors="replace"
                )
                for path in plan.checks[result.cell.check].show
                if path in result.files
            }
            for result in cells
        }
        return cls(plan, cells, folders, shown)

    @property
    def exit_status(self) -> Exit:
        statuses = {result.status for result in self.cells}
        if "error" in statuses:
            return Exit.FAILED
        return Exit.DISAGREES if "unexpected" in statuses else Exit.OK

    def document(self) -> dict[str, Any]:
        cells = [
            result.summary() | {"folder": str(self.folders[result.cell])} for result in self.cells
        ]
        bundle = {"bundle": str(self.bundle)} if self.bundle else {}
        return {"format": 1, "cells": cells, **bundle}
