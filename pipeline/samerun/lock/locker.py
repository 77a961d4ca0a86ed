"""Lock a whole plan: every snapshot on its Pythons and every platform, even if no check uses it."""

from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from samerun.advice.programs import plan_line
from samerun.build.images import ImageBuilder
from samerun.core.formats.cells import Variant, by_age
from samerun.core.formats.locks import (
    ImageLock,
    LockedImage,
    LockedSnapshot,
    SnapshotLock,
    Source,
)
from samerun.core.plan.locks import Locks, image_request, snapshot_request
from samerun.core.plan.model import Plan
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.lock.existing import ExistingLocks
from samerun.lock.images import ImageSolver, Preferences
from samerun.lock.pending import carried_images, carried_source, pending_after
from samerun.lock.prebuilding import Prebuilder
from samerun.lock.releases import Releases
from samerun.lock.snapshots import SnapshotLocker
from samerun.project.files import ProjectFiles
from samerun.project.freshness import records_of
from samerun.store.progress import Progress


def lock_plan(
    files: ProjectFiles,
    earlier_locks: Locks | None,
    archives: Archives,
    builder: ImageBuilder,
    progress: Progress,
    preferences: Preferences | None = None,
    only: Collection[Variant] | None = None,
    rest_holds: bool = False,
) -> Locks:
    """Choose every package for the project's plan, keeping earlier choices where they still fit.

    With `only`, the other variants keep what they have. They become pending, unless `rest_holds`.
    """
    plan, earlier = files.project.plan, ExistingLocks(earlier_locks)
    releases = Releases(archives, earlier)
    solver = ImageSolver(
        plan, earlier, releases, archives, builder, progress, preferences or Preferences()
    )
    variants = [
        Variant(name, python, platform)
        for platform in sorted(plan.platforms)
        for python in sorted(plan.python, key=by_age)  # later ones may share a wheel of the first
        for name in sorted(plan.snapshots)
        if python in plan.pythons(name)
    ]
    left = [variant for variant in variants if only is not None and variant not in only]
    due, prebuilder = set(variants) - set(left), Prebuilder(lambda: builder.jobs)
    locker = SnapshotLocker(files, archives, earlier, releases, solver, prebuilder, due)
    places = {
        name: set(plan.places(name)) for name, each in plan.checks.items() if each.has_own_image
    }
    sources: dict[str, list[Source]] = {name: [] for name in plan.snapshots}
    images: list[LockedImage] = []
    with progress.stage("Locking", len(due)) as advance, prebuilder, ThreadPoolExecutor(1) as aside:
        # pip reads its settings while the conda index loads. A fault shows when they are needed.
        aside.submit(archives.mirrors().index)
        for variant in variants:
            source: Source | None = None
            own: Iterable[LockedImage] = ()
            if variant not in left:
                checks = [name for name in sorted(places) if variant[:2] in places[name]]
                source, own = _lock_variant(plan, locker, variant, checks, builder)
                advance(1)
            elif earlier_locks:
                source = carried_source(plan, earlier_locks, variant)
                own = carried_images(plan, earlier_locks, variant)
            if source:
                add_source(sources[variant.snapshot], source)
            images += own

    locks = joined_locks(files, sources, images, pending_after(earlier_locks, left, rest_holds))
    if preferences and earlier_locks:
        _require_same_places(files, earlier_locks, locks)
    return locks


def joined_locks(
    files: ProjectFiles,
    sources: dict[str, list[Source]],
    own_images: Iterable[LockedImage],
    pending: dict[str, Literal["new", "outdated"]] | None = None,
) -> Locks:
    """The project's locks, from the sources of its snapshots and the images of each variant."""
    plan, pending = files.project.plan, pending or None
    images: list[LockedImage] = []
    for image in own_images:
        add_image(images, image)
    snapshots = _snapshot_lock(plan, sources)
    request = image_request(plan, snapshots)
    lock = ImageLock(format=2, request=request, images=merged_images(images), pending=pending)
    pins, referred = records_of(files, Locks(lock, snapshots))
    if pins or referred or pending or any(map(_needs_format_3, images)):
        records = {"format": 3, "pins": pins or None, "referred": referred or None}
        lock = lock.model_copy(update=records)
    return Locks(lock, snapshots)


def _lock_variant(
    plan: Plan, locker: SnapshotLocker, variant: Variant, checks: list[str], builder: ImageBuilder
) -> tuple[Source, list[LockedImage]]:
    """Where only another machine's platform cannot be locked, say how to go on without it."""
    try:
        return locker.lock(variant, checks)
    except SamerunError as error:
        if len(plan.platforms) == 1 or variant.platform == builder.platform:
            raise
        failure = error
    locker.lock(variant._replace(platform=builder.platform), checks)
    line = plan_line("platforms", [builder.platform])
    failure.next_step += f" Or do without {variant.platform}, with this line in the plan: {line}"
    raise failure


def _needs_format_3(image: LockedImage) -> bool:
    has_commits = any(dependency.git for dependency in image.spec.sdists)
    has_tools = any(spec.crates or spec.auditwheel for spec in image.spec.with_builders())
    return bool(image.member or image.python) or has_commits or has_tools


def _snapshot_lock(plan: Plan, sources: dict[str, list[Source]]) -> SnapshotLock:
    every = [source for found in sources.values() for source in found]
    number: Literal[1, 2, 3] = 1
    if any(source.members for source in every):
        number = 3
    elif any(source.asks_git for source in every):
        number = 2
    snapshots = {}
    for name, found in sources.items():
        snapshots[name] = LockedSnapshot(request=snapshot_request(plan, name), sources=found)
    return SnapshotLock(format=number, snapshots=snapshots)


def _require_same_places(files: ProjectFiles, original: Locks, derived: Locks) -> None:
    """Raise if a derived plan gets a package from an index that a group or file had a place for."""
    for name in files.project.plan.snapshots:
        placed = files.in_use(name, derived).placed
        for _, spec in derived.run_images(name):
            if lost := (original.placed_packages() - placed) & spec.versions().keys():
                raise SamerunError(
                    f"The original plan takes {min(lost)} from a folder, Git or a named index, and "
                    "nothing here says where that is.",
                    "Name its place in the project's [tool.uv.sources].",
                )


def add_source(sources: list[Source], new: Source) -> None:
    """Add `new` to `sources`, merging it with an entry that differs only in its targets."""
    for source in sources:
        if source.model_copy(update={"targets": new.targets}) == new:
            source.targets.extend(new.targets)
            return
    sources.append(new)


def add_image(images: list[LockedImage], new: LockedImage) -> None:
    """Add an image to `images`. Snapshots that need the same image share one entry."""
    for image in images:
        if image.model_copy(update={"snapshots": new.snapshots}) == new:
            image.snapshots.extend(new.snapshots)
            return
    images.append(new)


def merged_images(images: list[LockedImage]) -> list[LockedImage]:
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
