"""Lock a whole plan: every snapshot on every Python and platform, even if no check uses it."""

from typing import Literal

from packaging.requirements import Requirement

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
from samerun.core.rules.locks import Locks, image_request, snapshot_request
from samerun.fetch.archives import Archives
from samerun.lock.earlier import EarlierLocks
from samerun.lock.images import ImageSlot, ImageSolver
from samerun.lock.releases import Releases
from samerun.lock.snapshots import SnapshotLocker
from samerun.project.files import ProjectFiles
from samerun.store.progress import Progress


def lock_plan(
    files: ProjectFiles,
    earlier_locks: Locks | None,
    archives: Archives,
    builder: ImageBuilder,
    progress: Progress,
) -> Locks:
    """Choose every package for the project's plan, keeping earlier choices where they still fit."""
    plan, earlier = files.project.plan, EarlierLocks(earlier_locks)
    releases = Releases(archives, earlier)
    solver = ImageSolver(plan, earlier, releases, archives, builder, progress)
    locker = SnapshotLocker(files, archives, earlier, releases, solver)
    variants = [
        Variant(name, python, platform)
        for platform in sorted(plan.platforms)
        for python in sorted(plan.python)
        for name in sorted(plan.snapshots)
    ]
    requirements = [Requirement(each) for each in plan.requirements]
    sources: dict[str, list[Source]] = {name: [] for name in plan.snapshots}
    images: list[LockedImage] = []
    with progress.stage("Locking", len(variants)) as advance:
        for variant in variants:
            slot = ImageSlot("run", variant)
            source, build_spec, own = locker.pin(slot)
            _add_source(sources[variant.snapshot], source)
            run_spec = solver.solve(slot, plan.programs, requirements, own)
            _add_image(images, "run", variant.snapshot, run_spec)
            if build_spec:
                _add_image(images, "build", variant.snapshot, build_spec)
            advance(1)
    snapshots = SnapshotLock(
        format=2 if any(each.asks_git for found in sources.values() for each in found) else 1,
        snapshots={
            name: LockedSnapshot(request=snapshot_request(plan, name), sources=found)
            for name, found in sources.items()
        },
    )
    request = image_request(plan, snapshots)
    return Locks(ImageLock(format=2, request=request, images=images), snapshots)


def _add_source(sources: list[Source], new: Source) -> None:
    """Add `new` to `sources`, merging it with an entry that differs only in its targets."""
    for source in sources:
        if source.model_copy(update={"targets": new.targets}) == new:
            source.targets.extend(new.targets)
            return
    sources.append(new)


def _add_image(
    images: list[LockedImage], purpose: Literal["run", "build"], snapshot: str, spec: ImageSpec
) -> None:
    """Add an image to `images`. Snapshots that need the same image share one entry."""
    for image in images:
        if (image.purpose, image.spec) == (purpose, spec):
            image.snapshots.append(snapshot)
            return
    images.append(LockedImage(purpose=purpose, snapshots=[snapshot], spec=spec))
