"""Read a bundle's plan, locks and manifests, and check its inputs and sources against them."""

from collections.abc import Mapping

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import variants_of
from samerun.core.formats.digests import git_object_id
from samerun.core.formats.document import Platform
from samerun.core.formats.locks import ImageLock, SnapshotLock, Source
from samerun.core.formats.manifest import FileEntry, LinkEntry, LocalSource, Manifest
from samerun.core.plan.experiment import Experiment
from samerun.core.plan.locks import Locks
from samerun.core.plan.model import Plan
from samerun.core.plan.parse import parse_plan
from samerun.core.rules import INTERFACE_FILE, RULES, HarnessInterface
from samerun.core.trust.files import PinnedFiles
from samerun.errors import BadFile


def read_experiment(files: PinnedFiles, plan: Plan, platform: Platform) -> Experiment:
    """Rebuild the `Experiment` from a bundle's files. Raises Refused if they disagree."""
    if platform not in plan.platforms:
        raise files.refusal(
            bundle_paths.PLAN, f"it does not name the bundle's platform, {platform}"
        )
    lock_path = bundle_paths.snapshot_lock(plan.name)
    locks = Locks(
        files.parse(ImageLock, bundle_paths.image_lock(plan.name)),
        files.parse(SnapshotLock, lock_path),
    )
    if stale := locks.stale(plan):
        raise files.refusal(bundle_paths.PLAN, f"the locks do not match it: {stale}")

    inputs = {}
    for check in plan.checks:
        path = bundle_paths.inputs_manifest(check)
        manifest = inputs[check] = files.parse(Manifest, path)
        _expect_tree(files, bundle_paths.input_files(files.sums, manifest), manifest, path)
    for name, download in plan.downloads_of(*plan.checks).items():
        if (path := bundle_paths.download(name)) in files.sums:
            files.expect(path, download.sha256, bundle_paths.PLAN)

    local_sources = {}
    used = set(variants_of(plan.cells(platform)))
    for name, locked in locks.snapshots.snapshots.items():
        used_targets = {variant.target for variant in plan.variants(name) if variant in used}
        for source in locked.sources:
            if plan.snapshots[name].patch:
                files.expect(bundle_paths.patch(name), source.patches[-1], lock_path)
            folder = bundle_paths.source_folder(name, locked, source)
            is_used = not used_targets.isdisjoint(source.targets)
            if source.archive:
                _expect_blobs(files, folder, source, lock_path, is_used)
            elif is_used:
                path = bundle_paths.local_source(name)
                local_sources[name] = files.parse(LocalSource, path)
                tree = local_sources[name].tree
                _expect_tree(files, {file: f"{folder}/{file}" for file in tree.files}, tree, path)
    members: dict[tuple[str, str], LocalSource] = {}
    for snapshot, name in locks.outside_members(plan.cells(platform)):
        path = bundle_paths.member_source(snapshot, name)
        tree = members.setdefault((snapshot, name), files.parse(LocalSource, path)).tree
        folder = bundle_paths.member_folder(snapshot, name)
        _expect_tree(files, {file: f"{folder}/{file}" for file in tree.files}, tree, path)
    interface = f"{bundle_paths.HARNESS}/{INTERFACE_FILE}"
    number = files.parse(HarnessInterface, interface).rules if interface in files.sums else 1
    harness = _read_harness(files)
    return Experiment(plan, locks, inputs, local_sources, harness, RULES[number], members)


def read_plan(files: PinnedFiles) -> Plan:
    data = files.read(bundle_paths.PLAN)
    try:
        return parse_plan(data, bundle_paths.PLAN)
    except BadFile as error:
        cause = error.fault.strip(",: .")
        next_step = "A newer samerun may read it; otherwise tell its signer."
        raise files.refusal(bundle_paths.PLAN, cause, next_step) from None


def _read_harness(files: PinnedFiles) -> Manifest:
    entries: dict[str, FileEntry | LinkEntry] = {}
    for path in files.sums:
        folder, _, name = path.rpartition("/")
        if folder == bundle_paths.HARNESS:
            sha256 = files.account_for(path)
            entries[name] = FileEntry(sha256=sha256, size=files.size(path), executable=False)
    return Manifest(files=entries)


def _expect_tree(
    files: PinnedFiles, places: Mapping[str, str], manifest: Manifest, says: str
) -> None:
    """Check the files at `places` against `manifest`, whose path `says` gives for errors."""
    for name, entry in manifest.files.items():
        if isinstance(entry, FileEntry):
            path = places[name]
            files.expect(path, entry.sha256, says)
            if files.size(path) != entry.size:
                raise files.refusal(path, f"its size is not the one in {says}")


def _expect_blobs(files: PinnedFiles, folder: str, source: Source, says: str, used: bool) -> None:
    """Check a source's blobs and licences against the lock. They may be absent unless `used`."""
    named = [*source.licenses.items(), *((name, b.sha256) for name, b in source.blobs.items())]
    for name, sha256 in named:
        path = f"{folder}/{name}"
        if not used and path not in files.sums:
            continue
        files.expect(path, sha256, says)
        blob = source.blobs.get(name)
        if blob and git_object_id("blob", files.size(path), files.chunks(path)) != blob.git:
            raise files.refusal(path, f"its Git blob id is not the one in {says}")
