"""Lock a whole plan: every snapshot on its Pythons and every platform, even if no check uses it."""

from samerun.build.images import ImageBuilder
from samerun.core.formats.cells import Variant
from samerun.core.formats.locks import (
    ImageLock,
    ImageSpec,
    LockedImage,
    LockedSnapshot,
    SnapshotLock,
    Source,
)
from samerun.core.plan.locks import Locks, image_request, snapshot_request
from samerun.fetch.archives import Archives
from samerun.lock.existing import ExistingLocks
from samerun.lock.images import ImageSlot, ImageSolver, Preferences
from samerun.lock.releases import Releases
from samerun.lock.snapshots import SnapshotLocker
from samerun.project.files import ProjectFiles
from samerun.project.pins import read_pins
from samerun.store.progress import Progress


def lock_plan(
    files: ProjectFiles,
    earlier_locks: Locks | None,
    archives: Archives,
    builder: ImageBuilder,
    progress: Progress,
    preferences: Preferences | None = None,
) -> Locks:
    """Choose every package for the project's plan, keeping earlier choices where they still fit."""
    plan, earlier = files.project.plan, ExistingLocks(earlier_locks)
    releases = Releases(archives, earlier)
    pins = read_pins(files.project)
    solver = ImageSolver(
        plan, pins, earlier, releases, archives, builder, progress, preferences or Preferences()
    )
    locker = SnapshotLocker(files, archives, earlier, releases, solver)
    variants = [
        Variant(name, python, platform)
        for platform in sorted(plan.platforms)
        for python in sorted(plan.python)
        for name in sorted(plan.snapshots)
        if python in plan.pythons(name)
    ]
    places = {
        name: set(plan.places(name)) for name, each in plan.checks.items() if each.has_own_image
    }
    sources: dict[str, list[Source]] = {name: [] for name in plan.snapshots}
    images: list[LockedImage] = []
    with progress.stage("Locking", len(variants)) as advance:
        for variant in variants:
            slot = ImageSlot("run", variant)
            source, build_spec, own = locker.pin(slot)
            _add_source(sources[variant.snapshot], source)
            checks = [name for name in sorted(places) if variant[:2] in places[name]]
            for each in (slot._replace(check=check) for check in (None, *checks)):
                _add_image(images, each, solver.run_image(each, own))
            if build_spec:
                _add_image(images, slot._replace(purpose="build"), build_spec)
            advance(1)
    snapshots = SnapshotLock(
        format=2 if any(each.asks_git for found in sources.values() for each in found) else 1,
        snapshots={
            name: LockedSnapshot(request=snapshot_request(plan, name), sources=found)
            for name, found in sources.items()
        },
    )
    request = image_request(plan, snapshots)
    digests = {file: each.digest() for file, each in pins.items()} or None
    lock = ImageLock(format=2, request=request, images=_merged(images), pins=digests)
    return Locks(lock, snapshots)


def _add_source(sources: list[Source], new: Source) -> None:
    """Add `new` to `sources`, merging it with an entry that differs only in its targets."""
    for source in sources:
        if source.model_copy(update={"targets": new.targets}) == new:
            source.targets.extend(new.targets)
            return
    sources.append(new)


def _add_image(images: list[LockedImage], slot: ImageSlot, spec: ImageSpec) -> None:
    """Add an image to `images`. Snapshots that need the same image share one entry."""
    snapshot, checks = slot.variant.snapshot, [slot.check] if slot.check else None
    for image in images:
        if (image.purpose, image.checks, image.spec) == (slot.purpose, checks, spec):
            image.snapshots.append(snapshot)
            return
    images.append(LockedImage(purpose=slot.purpose, snapshots=[snapshot], checks=checks, spec=spec))


def _merged(images: list[LockedImage]) -> list[LockedImage]:
    """Give checks that need the same image on the same snapshots one entry."""
    merged: list[LockedImage] = []
    for image in images:
        same = (
            each for each in merged if (each.snapshots, each.spec) == (image.snapshots, image.spec)
        )
        if image.checks and (checks := next((each.checks for each in same if each.checks), None)):
            checks.extend(image.checks)
        else:
            merged.append(image)
    return merged
