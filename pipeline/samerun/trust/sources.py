"""Read the experiment from a bundle, and check that its files are the ones that it pins."""

import hashlib
import re
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from samerun.errors import SamerunError
from samerun.experiment import Experiment, Locks
from samerun.formats import layout
from samerun.formats.document import Platform
from samerun.formats.locks import ImageLock, Package, SnapshotLock, Source
from samerun.formats.manifest import FileEntry, LocalSource, Manifest
from samerun.plan.model import Plan, Snapshot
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
            if cause := _departure_from_plan(plan, name, source):
                raise files.refusal(lock_path, f"the snapshot {name!r} {cause}")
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


def _departure_from_plan(plan: Plan, name: str, source: Source) -> str | None:
    """Readers believe the plan and reruns obey the lock, so the two must name the same thing."""
    origin = plan.origin(name)
    if len(source.patches) != len(plan.lineage(name)) - 1:
        return "does not have the patches that the plan gives it"
    if source.archive is None:
        return None
    if origin.pypi and not _is_release(source.archive, origin):
        return f"is locked to {source.archive.file}, but the plan says {origin.pypi}"
    if origin.sha256 and source.archive.sha256 not in origin.sha256:
        return "is locked to an archive whose SHA-256 the plan does not give"
    revision = (origin.rev or "").lower()
    if re.fullmatch("[0-9a-f]{40}", revision) and source.commit != revision:
        return f"is locked to the commit {source.commit}, but the plan says {revision}"
    asserted = plan.snapshots[name].blobs
    for path, blob_id in asserted.items() if isinstance(asserted, dict) else ():
        if path in source.blobs and source.blobs[path].git != blob_id:
            return f"has another blob id for {path} than the plan gives"
    return None


def _is_release(archive: Package, snapshot: Snapshot) -> bool:
    pin = Requirement(snapshot.pypi or "")
    claims = [(archive.name, archive.version)]
    parse_name = parse_wheel_filename if archive.file.endswith(".whl") else parse_sdist_filename
    with suppress(ValueError):  # Old source archives follow no rule of naming.
        name, version = parse_name(archive.file)[:2]
        claims.append((name, str(version)))
    try:
        return archive.origin == "pypi" and all(
            canonicalize_name(name) == canonicalize_name(pin.name)
            and pin.specifier.contains(version, prereleases=True)
            for name, version in claims
        )
    except ValueError:
        return False
