"""Read the experiment from a bundle, and check that its files are the ones that it pins."""

import hashlib
import re

from samerun.errors import SamerunError
from samerun.experiment import Experiment, Locks
from samerun.formats import layout
from samerun.formats.document import Platform
from samerun.formats.locks import ImageLock, SnapshotLock, Source
from samerun.formats.manifest import FileEntry, LocalSource, Manifest
from samerun.plan.model import Plan
from samerun.plan.parse import parse_plan
from samerun.trust.files import PinnedFiles, refusal


def read_experiment(files: PinnedFiles, platform: Platform) -> Experiment:
    plan = _read_plan(files)
    if platform not in plan.platforms:
        raise files.refusal(layout.PLAN, f"it does not name the bundle's platform, {platform}")
    lock_path = layout.snapshot_lock(plan.name)
    locks = Locks(
        files.parse(ImageLock, layout.image_lock(plan.name)), files.parse(SnapshotLock, lock_path)
    )
    if stale := locks.stale(plan):
        raise files.refusal(layout.PLAN, f"the locks do not answer it: {stale}")

    inputs = {}
    for check in plan.checks:
        path = layout.inputs_manifest(check)
        inputs[check] = files.parse(Manifest, path)
        _expect_tree(files, layout.INPUTS, inputs[check], path)

    local_sources = {}
    used = {(cell.snapshot, cell.target) for cell in plan.cells(platform)}
    for name, locked in locks.snapshots.snapshots.items():
        for source in locked.sources:
            if plan.snapshots[name].patch:
                files.expect(layout.patch(name), source.patches[-1], lock_path)
            folder = layout.source_folder(name, locked, source)
            is_used = any((name, target) in used for target in source.targets)
            if source.archive:
                _expect_blobs(files, folder, source, lock_path, is_used)
            elif is_used:
                path = layout.local_source(name)
                local_sources[name] = files.parse(LocalSource, path)
                _expect_tree(files, folder, local_sources[name].tree, path)
    return Experiment(plan, locks, inputs, local_sources, _read_harness(files))


def _read_plan(files: PinnedFiles) -> Plan:
    data = files.read(layout.PLAN)
    try:
        return parse_plan(data, layout.PLAN)
    except SamerunError as error:
        cause = error.problem.removeprefix(layout.PLAN).strip(",: .")
        next_step = "A newer samerun may read it; otherwise tell its signer."
        raise refusal(files.bundle, layout.PLAN, cause, next_step) from None


def _read_harness(files: PinnedFiles) -> Manifest:
    name = re.compile(rf"{layout.HARNESS}/([^/]+\.py)")
    return Manifest(
        files={
            found[1]: FileEntry(
                sha256=files.account_for(path), size=files.size(path), executable=False
            )
            for path in files.sums
            if (found := name.fullmatch(path))
        }
    )


def _expect_tree(files: PinnedFiles, folder: str, manifest: Manifest, says: str) -> None:
    for name, entry in manifest.files.items():
        if isinstance(entry, FileEntry):
            path = f"{folder}/{name}"
            files.expect(path, entry.sha256, says)
            if files.size(path) != entry.size:
                raise files.refusal(path, f"its size is not the one in {says}")


def _expect_blobs(files: PinnedFiles, folder: str, source: Source, says: str, used: bool) -> None:
    """A source that no cell uses need not show its files."""
    named = [*source.licenses.items(), *((name, b.sha256) for name, b in source.blobs.items())]
    for name, sha256 in named:
        path = f"{folder}/{name}"
        if not used and path not in files.sums:
            continue
        files.expect(path, sha256, says)
        if name in source.blobs and _git_blob_id(files, path) != source.blobs[name].git:
            raise files.refusal(path, f"its Git blob id is not the one in {says}")


def _git_blob_id(files: PinnedFiles, path: str) -> str:
    digest = hashlib.sha1(b"blob %d\0" % files.size(path), usedforsecurity=False)
    for chunk in files.chunks(path):
        digest.update(chunk)
    return digest.hexdigest()
