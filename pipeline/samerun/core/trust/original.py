"""Compare a rerun with the bundle that it reran, from the files of that bundle that it carries.

A rerun names its original by the digest of its SHA256SUMS. It holds that list, and the verdicts and
run records on it, so its signer cannot change what the original said.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from samerun.core.attest.contents import BundleContents
from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.attestation import Agreement
from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import as_sha256
from samerun.core.formats.verdict import RunRecord, Verdict
from samerun.core.text import counted
from samerun.core.trust.agreement import CellComparison, CellRun, compare_runs, worst
from samerun.core.trust.files import PinnedFiles

ORIGINAL_SUMS = f"{bundle_paths.ORIGINAL}/{sealing.SUMS}"


@dataclass(frozen=True)
class RerunComparison:
    """How a rerun's cells compare with those of its original, which is bundle 0 in the remarks."""

    cells: list[CellComparison]

    @property
    def result(self) -> Agreement:
        return worst(each.result for each in self.cells)

    @cached_property
    def results(self) -> dict[Cell, Agreement]:
        return {each.cell: each.result for each in self.cells}

    @property
    def counts(self) -> str:
        """How many cells have each result, such as "1 different, 3 same"."""
        return counted(each.result for each in self.cells)


def carried_files(original: BundleContents) -> list[str]:
    """The paths in `original`, besides SHA256SUMS, of the files that a rerun's bundle carries."""
    records = (each.path(bundle_paths.RUN_RECORD) for each in original.cells.values())
    return [*records, *original.verdict_files]


def compare_with_original(
    files: PinnedFiles, rerun: BundleContents, rerun_of: str
) -> RerunComparison:
    """Check the carried files against the digest `rerun_of`, and compare. Raises Refused."""
    files.expect(ORIGINAL_SUMS, rerun_of, sealing.RELEASE)
    with files.blaming(ORIGINAL_SUMS):
        sums = sealing.parse_sums(files.read(ORIGINAL_SUMS))
    for path in rerun.plan_files:
        if sums.get(path) != files.sums[path]:
            raise files.refusal(path, "it is not that of the bundle which this one claims to rerun")
    compared = []
    for cell, ours in rerun.cells.items():
        theirs = _original_run(files, sums, cell)
        traffic = theirs.record.traffic
        replayed = ours.record.replayed
        if replayed and not (traffic and traffic.live_recording == replayed.of):
            path = ours.path(bundle_paths.RUN_RECORD)
            raise files.refusal(path, "it replays another recording than the original's")
        compared.append(compare_runs(cell, {0: theirs, 1: CellRun.of(ours)}, 2))
    return RerunComparison(compared)


def _original_run(files: PinnedFiles, sums: Mapping[str, str], cell: Cell) -> CellRun:
    def carried(name: str) -> str:
        path = f"{bundle_paths.cell_folder(cell)}/{name}"
        files.expect(f"{bundle_paths.ORIGINAL}/{path}", sums.get(path, ""), ORIGINAL_SUMS)
        return f"{bundle_paths.ORIGINAL}/{path}"

    record_path = carried(bundle_paths.RUN_RECORD)
    record = files.parse(RunRecord, record_path)
    if not record.verdict and record.error:
        return CellRun(None, record, None)
    verdict = files.parse(Verdict, path := carried(bundle_paths.VERDICT))
    is_whole = (
        as_sha256(record.verdict or "") == files.sums[path]
        and record.identity == verdict.identity.digest()
        and bool(record.traffic) == bool(verdict.identity.routing)
    )
    if not is_whole:
        raise files.refusal(record_path, "it is not the record of the verdict beside it")
    return CellRun(verdict.identity, record, verdict)
