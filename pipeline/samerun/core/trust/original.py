"""Compare a rerun with the bundle that it reran, from the files of that bundle that it carries.

A rerun names its original by the digest of its SHA256SUMS. It holds that list, and the verdicts and
run records on it, so its signer cannot change what the original said. A rerun on another platform
may have locks of its own, and so holds the original's too.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from samerun.core.attest.contents import BundleContents
from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.attestation import Agreement
from samerun.core.formats.cells import Cell, variants_of
from samerun.core.formats.digests import as_sha256
from samerun.core.formats.document import PLATFORMS, Platform
from samerun.core.formats.locks import ImageLock, SnapshotLock
from samerun.core.formats.verdict import RunRecord, Verdict
from samerun.core.plan.locks import Locks
from samerun.core.plan.substitutions import LockPair, Substitution
from samerun.core.text import counted
from samerun.core.trust.across_platforms import PlatformComparison, compare_platforms
from samerun.core.trust.agreement import CellComparison, CellRun, compare_runs, worst
from samerun.core.trust.files import PinnedFiles

ORIGINAL_SUMS = f"{bundle_paths.ORIGINAL}/{sealing.SUMS}"


@dataclass(frozen=True)
class RerunComparison:
    """How a rerun's cells compare with those of its original, which is bundle 0 in the remarks."""

    cells: list[CellComparison]
    across: PlatformComparison | None = None  # if the original ran on another platform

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


def carried_files(original: BundleContents, platform: Platform) -> list[str]:
    """The paths in `original`, besides SHA256SUMS, of the files that a rerun there carries."""
    paths = [result.path(bundle_paths.RUN_RECORD) for result in original.cells.values()]
    if platform != original.platform:
        paths += bundle_paths.locks(original.experiment.plan.name)
    return [*paths, *original.verdict_files]


def compare_with_original(
    files: PinnedFiles, rerun: BundleContents, rerun_of: str
) -> RerunComparison:
    """Check the carried files against the digest `rerun_of`, and compare. Raises Refused."""
    files.expect(ORIGINAL_SUMS, rerun_of, sealing.RELEASE)
    with files.blaming(ORIGINAL_SUMS):
        sums = sealing.parse_sums(files.read(ORIGINAL_SUMS))
    platform = _original_platform(sums, rerun)
    shared = rerun.plan_files if platform == rerun.platform else [bundle_paths.PLAN]
    _expect_same(files, sums, shared)
    compared = []
    runs: dict[Cell, tuple[CellRun, CellRun]] = {}
    for cell, ours in rerun.cells.items():
        theirs = _original_run(files, sums, cell._replace(platform=platform))
        if platform != rerun.platform and theirs.record.identity == ours.record.identity:
            raise files.refusal(ORIGINAL_SUMS, f"its cell for {platform} ran on {rerun.platform}")
        runs[cell] = theirs, CellRun.of(ours)
        traffic = theirs.record.traffic
        replayed = ours.record.replayed
        if replayed and not (traffic and traffic.live_recording == replayed.of):
            path = ours.path(bundle_paths.RUN_RECORD)
            raise files.refusal(path, "it replays another recording than the original's")
        compared.append(compare_runs(cell, {0: theirs, 1: CellRun.of(ours)}, 2))
    if platform == rerun.platform:
        return RerunComparison(compared)
    swapped = _substitutions(files, sums, rerun, platform)
    return RerunComparison(compared, compare_platforms((platform, rerun.platform), runs, swapped))


def _expect_same(files: PinnedFiles, sums: Mapping[str, str], paths: Iterable[str]) -> None:
    for path in paths:
        if sums.get(path) != files.sums[path]:
            raise files.refusal(path, "it is not that of the bundle which this one claims to rerun")


def _substitutions(
    files: PinnedFiles, sums: Mapping[str, str], rerun: BundleContents, platform: Platform
) -> list[Substitution]:
    """How the rerun's packages differ from those that the original had on `platform`."""
    images, snapshots = bundle_paths.locks(rerun.experiment.plan.name)
    locks = Locks(
        files.parse(ImageLock, _carried(files, sums, images)),
        files.parse(SnapshotLock, _carried(files, sums, snapshots)),
    )
    pair = LockPair(
        locks, platform, rerun.experiment.locks, rerun.platform, set(variants_of(rerun.cells))
    )
    if rerun.platform in locks.platforms:  # the original's signer has chosen the packages for both
        _expect_same(files, sums, [images, snapshots])
        return pair.substitutions
    for substitution in pair.substitutions:
        _, old, new = substitution
        if old and new and not substitution.is_allowed_in_rerun:
            raise files.refusal(images, f"a rerun may not put {new.file} in place of {old.file}")
    for departure in pair.departures():
        raise files.refusal(images, f"a rerun may not change {departure}")
    return pair.substitutions


def _original_platform(sums: Mapping[str, str], rerun: BundleContents) -> Platform:
    """The platform that the original's own list of files shows."""
    cell = next(iter(rerun.cells))
    for platform in (rerun.platform, *PLATFORMS):
        folder = bundle_paths.cell_folder(cell._replace(platform=platform))
        if f"{folder}/{bundle_paths.RUN_RECORD}" in sums:
            return platform
    return rerun.platform


def _carried(files: PinnedFiles, sums: Mapping[str, str], path: str) -> str:
    """Where the rerun holds the original's file at `path`, whose hash is checked."""
    files.expect(f"{bundle_paths.ORIGINAL}/{path}", sums.get(path, ""), ORIGINAL_SUMS)
    return f"{bundle_paths.ORIGINAL}/{path}"


def _original_run(files: PinnedFiles, sums: Mapping[str, str], cell: Cell) -> CellRun:
    def carried(name: str) -> str:
        return _carried(files, sums, f"{bundle_paths.cell_folder(cell)}/{name}")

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
