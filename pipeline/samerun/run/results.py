"""What a run says of all its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samerun.errors import Exit
from samerun.formats.document import FORMAT
from samerun.formats.verdict import Cell
from samerun.plan.model import Plan
from samerun.run.result import CellResult
from samerun.run.shelf import Shelf

if TYPE_CHECKING:
    from samerun.attest.signatures import PublicKey

_LONGEST_SHOWN = 4096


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
    def of(cls, plan: Plan, cells: Sequence[CellResult], shelf: Shelf) -> "Results":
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
        return cls(plan, cells, {result.cell: shelf.folder(result.cell) for result in cells}, shown)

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
        return {"format": FORMAT, "cells": cells, **bundle}
