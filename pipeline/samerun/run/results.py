"""The results of a run: `CellResult` for one cell, and `Results` for all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Outcome
from samerun.core.formats.routes import SourceState
from samerun.core.formats.verdict import Identity, RunRecord, Status, Verdict
from samerun.core.judge.attribution import Attributed, attribute_cell
from samerun.core.judge.breakdowns import Breakdown
from samerun.core.judge.evidence import CellError
from samerun.core.judge.expectations import (
    COMMAND_TEST,
    Judgement,
    assign_expectations,
    compare_with_plan,
)
from samerun.core.judge.outcomes import END_OF_OUTPUT
from samerun.core.judge.report import with_captured
from samerun.core.plan.model import Plan
from samerun.core.text import short_list
from samerun.errors import Exit
from samerun.reporting.descriptions import REPLAY_MEANS, Unchecked, traffic_document
from samerun.reporting.distributions import distribution_document
from samerun.reporting.failures import Failure, group_failures
from samerun.run.edits import Edit
from samerun.run.reuse import Decision
from samerun.store.tree import File

if TYPE_CHECKING:
    from samerun.core.attest.contents import Distributed
    from samerun.core.attest.signers import Signer

_LONGEST_SHOWN = 4096


@dataclass(frozen=True)
class CellResult:
    """The result of one cell, whether it was executed in this run or reused from an earlier one.

    Attributes:
        cell: The check, snapshot, Python and platform.
        identity: Everything that defines the cell, such as its image, inputs and arguments.
        verdict: The repeatable part of the result (`verdict.json`). None if the cell is in error.
        record: The details that may differ between runs (`run.json`), such as times and messages.
        log: The command's standard output and standard error.
        files: Every file that the cell wrote to /out, declared or not, by its path from there.
            Once the run has ended, read these and the log from the cell's folder in `Results`.
        source: Whether the project's files were still the "same" when the cell ended, or were
            "different". It is "unobserved" if samerun could not check, as in a rerun.
        decision: Why an earlier result was or was not reused. None if none was considered.
        left_out: The tests and pytest settings in the user's folders that the cell did not get.
        tracebacks: pytest's short traceback for each failed test, and for each file that it could
            not collect. A command that failed also has "the end of the output", and a hang or a
            crash "the Python stack". They are not stored, so a reused result has none.
        own_files: The files in `tracebacks` that belong to the check, such as its tests.
        coverage: What pytest-cov measured of the user's files, if it ran. `Results` has the file
            that coverage.py reads.
        durations: How long pytest and its tests took, which guides the next early look. It is not
            stored with the result.
        messages: Each message of each test that did not pass. `record` has them joined. They are
            not stored either.
        recording: The model requests and responses, for a check with `record` or a replay.
        error: Why the cell has no verdict, with its `kind`.
        breakdown: Its hang, crash or the like, whether declared or not. It is not stored.
        absent: The paths among the run's pytest arguments that the cell lacks.
        edits: What it made, changed or removed in its working directory, by path from there.
        edited_files: The regular files among those, if the run is to write them or the cell has
            routes. They are stored only for a cell with routes.
    """

    cell: Cell
    identity: Identity
    verdict: Verdict | None
    record: RunRecord
    log: File
    files: dict[str, File]
    source: SourceState = "unobserved"
    decision: Decision | None = None
    left_out: Sequence[str] = ()
    tracebacks: Mapping[str, str] = field(default_factory=dict)
    coverage: File | None = None
    durations: File | None = field(default=None, kw_only=True)
    messages: Mapping[str, Sequence[str]] = field(default_factory=dict)
    recording: File | None = None
    error: CellError | None = None
    absent: Sequence[str] = ()
    edits: Mapping[str, Edit] = field(default_factory=dict)
    edited_files: Mapping[str, File] = field(default_factory=dict)
    own_files: frozenset[str] = frozenset()
    breakdown: Breakdown | None = None

    @property
    def reused(self) -> bool:
        """Whether this result comes from an earlier run, so that the cell was not executed."""
        return bool(self.decision and self.decision.reuse)

    @property
    def replayed(self) -> bool:
        """Whether the model's answers came from a recording."""
        return bool(self.record.replayed)

    @property
    def scores(self) -> dict[str, float]:
        """The value of each score that the check declares. Empty if the cell is in error."""
        return (self.verdict and self.verdict.scores) or {}

    @cached_property
    def attributed(self) -> Attributed | None:
        """Whether the planned models answered, with the evidence. None without model routes."""
        return attribute_cell(self.identity, self.record)

    @property
    def warnings(self) -> list[str]:
        """The run record's warnings, plus any about a replay, the project's files or reuse.

        The added warnings are not written into the record, which stays as the cell produced it.
        """
        warnings = [*self.record.warnings]
        if self.replayed:
            warnings.append(f"replayed. {REPLAY_MEANS}")
        if self.left_out:
            warnings.append(
                f"pytest would read {short_list(self.left_out)}, but the cell does not get that. "
                "Add it to Git, the snapshot's `include` or the check's `inputs`, or else to "
                "`exclude`."
            )
        if self.source == "different" and self.verdict:
            warnings.append(
                "its source or plan changed while it ran; this result is for the earlier files"
            )
        if self.decision and self.decision.reuse == "assumed-not-verified":
            doubts = "; ".join(self.decision.reasons)
            warnings.append(
                f"assumed-not-verified: reused from {self.record.started}, but {doubts}"
            )
        return warnings

    @property
    def status(self) -> Status:
        """How the cell compares with the plan: "as-expected", "unexpected" or "error"."""
        return self.verdict.status if self.verdict else "error"

    @property
    def tests(self) -> dict[str, Outcome]:
        """Each test's outcome, such as "passed", by test id. Empty if the cell is in error."""
        return self.verdict.tests if self.verdict else {}

    @cached_property
    def judgement(self) -> Judgement:
        """Which tests the plan's expectations name, and which ones ended unexpectedly and how."""
        matches = self.verdict.matches if self.verdict else {}
        attribution = self.verdict.attribution if self.verdict else None
        undeclared = self.verdict.undeclared if self.verdict else None
        return compare_with_plan(self.identity, self.tests, matches, attribution, undeclared)

    @property
    def unexpected_tracebacks(self) -> dict[str, str]:
        """The `tracebacks`, without those of failures that the plan declares.

        A command's output is among them unless its tests' tracebacks explain every surprise.
        """
        tracebacks = dict(self.tracebacks)
        if output := tracebacks.pop(END_OF_OUTPUT, None):
            # The output has the exception, with what led up to it, unless a parent captured it.
            output = with_captured(output, tracebacks.pop(COMMAND_TEST, ""))
        if self.verdict:
            surprises = self.judgement.surprises
            shown = {test: text for test, text in tracebacks.items() if test in surprises}
            is_explained = COMMAND_TEST not in surprises and (shown or not surprises)
        else:
            failed: dict[str, Outcome] = dict.fromkeys(tracebacks, "failed")
            declared, _ = assign_expectations(failed, self.identity.expectations)
            shown = {
                t: text for t, text in tracebacks.items() if "::" not in t or t not in declared
            }
            is_explained = False
        if output and not is_explained:
            shown[END_OF_OUTPUT] = output
        return shown

    def summary(self) -> dict[str, Any]:
        """The result as JSON data, as `--json` prints it for each cell (without "folder")."""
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
            summary["replayed"] = self.replayed
            summary["resumed_answers"] = len(self.record.resumed)
        if replayed := self.record.replayed:
            summary["unused_answers"] = replayed.unused
        if self.identity.scores:
            summary |= {"scores": self.scores, "tolerances": self.identity.scores}
        return summary


@dataclass(frozen=True)
class ProjectEdits:
    """What became of the files that cells made, changed or removed. Paths start at the plan's.

    Attributes:
        discarded: All of them, if the run was not to write.
        written: Those that the project now has as the cells left them.
        removed: Those that are now gone from the project.
        refused: Those that the run was to write or remove and did not, each with the reason.
    """

    discarded: Sequence[str] = ()
    written: Sequence[str] = ()
    removed: Sequence[str] = ()
    refused: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Results:
    """The results of a run, release or rerun, with one `CellResult` for each cell.

    Attributes:
        plan: The plan that was run.
        cells: The result of each cell that was selected, and not `stopped`.
        folders: Each cell's folder on disk, with log.txt, run.json, verdict.json and out/.
        shown: For each cell, the text of the outputs that its check names in `show`, by path.
            Only the first 4,096 bytes of each are kept.
        bundle: The signed bundle. This and the next three are None if nothing was signed.
        signer: Who signed the bundle.
        public_key: The file that holds their public key, if there is one.
        kept: Where the bundle that was at that path before has gone, if it showed something else.
        dist: The folder with the files to upload, if a release wrote one.
        distributions: The sdists and wheels in that folder, each with the cells that tested it.
        coverage: The data file in which `run` combined the cells' coverage, if there was any.
        unchecked: After a rerun, the bundle's files that could not be held against upstream.
        edits: After `run`, what became of the files that cells edited in their copies.
        stopped: The cells that `--fail-fast` stopped or never started. They have no result. Each
            has the tracebacks of the tests that had failed in it, by test.
    """

    plan: Plan
    cells: Sequence[CellResult]
    folders: dict[Cell, Path]
    shown: dict[Cell, dict[str, str]]
    bundle: Path | None = None
    signer: "Signer | None" = None
    public_key: Path | None = None
    kept: Path | None = None
    coverage: Path | None = None
    unchecked: Sequence[Unchecked] | None = None
    edits: ProjectEdits = field(default_factory=ProjectEdits)
    dist: Path | None = None
    distributions: Sequence["Distributed"] = ()
    stopped: Mapping[Cell, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, cells: Sequence[CellResult], folders: dict[Cell, Path]) -> "Results":
        """Collect the cells' results, and read the outputs that their checks name in `show`."""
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
    def failures(self) -> list[Failure]:
        """The cells' unexpected tracebacks and outputs, each once, with the cells that share it."""
        ended = {result.cell: result.unexpected_tracebacks for result in self.cells}
        return group_failures({**ended, **self.stopped})

    @property
    def exit_status(self) -> Exit:
        """2 if a cell is in error or a write was refused, 1 if a cell is unexpected, else 0."""
        statuses = {result.status for result in self.cells}
        if "error" in statuses or self.edits.refused:
            return Exit.FAILED
        return Exit.DISAGREES if "unexpected" in statuses or self.stopped else Exit.OK

    def document(self) -> dict[str, Any]:
        """The results as JSON data, as `--json` prints them."""
        cells = [
            result.summary() | {"folder": str(self.folders[result.cell])} for result in self.cells
        ]
        paths = {"bundle": self.bundle, "kept": self.kept, "coverage": self.coverage}
        document: dict[str, Any] = {"format": 1, "cells": cells}
        if self.stopped:
            document["stopped"] = [
                cell._asdict() | {"failed": list(tests)} for cell, tests in self.stopped.items()
            ]
        if self.signer:
            document["signed_by"] = self.signer.document()
        if self.dist:
            document["dist"] = str(self.dist)
            document["distributions"] = [*map(distribution_document, self.distributions)]
        if self.edits != ProjectEdits():
            document["edits"] = asdict(self.edits)
        if self.unchecked is not None:
            document["unchecked"] = [*map(asdict, self.unchecked)]
        return document | {key: str(at) for key, at in paths.items() if at}
