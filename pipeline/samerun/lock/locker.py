"""Lock a whole plan: every snapshot on every Python and platform, whatever its checks use."""

from typing import Literal

from samerun.experiment import Locks, image_request, snapshot_request
from samerun.formats.locks import (
    ImageLock,
    ImageSpec,
    LockedImage,
    LockedSnapshot,
    SnapshotLock,
    Source,
)
from samerun.lock.images import ImageSolver, Place
from samerun.lock.pins import Pins
from samerun.lock.releases import Releases
from samerun.lock.snapshots import SnapshotLocker
from samerun.project import Project
from samerun.workbench import Workbench


def lock_plan(bench: Workbench, project: Project, earlier: Locks | None) -> Locks:
    plan = project.plan
    pins = Pins(earlier)
    releases = Releases(bench, pins)
    solver = ImageSolver(bench, plan, pins, releases)
    locker = SnapshotLocker(bench, project, pins, releases, solver)
    places = [
        Place("run", name, python, platform)
        for platform in sorted(plan.platforms)
        for python in sorted(plan.python)
        for name in sorted(plan.snapshots)
    ]
    sources: dict[str, list[Source]] = {name: [] for name in plan.snapshots}
    images: list[LockedImage] = []
    with bench.progress.stage("Locking", len(places)) as advance:
        for place in places:
            source, builder, requirements = locker.pin(place)
            own_name = source.distribution.name if source.distribution else None
            _add_source(sources[place.snapshot], source)
            _add_image(
                images,
                "run",
                place.snapshot,
                solver.solve(place, plan.programs, requirements, own_name),
            )
            if builder:
                _add_image(images, "build", place.snapshot, builder)
            advance(1)
    snapshots = SnapshotLock(
        snapshots={
            name: LockedSnapshot(request=snapshot_request(plan, name), sources=found)
            for name, found in sources.items()
        }
    )
    return Locks(ImageLock(request=image_request(plan, snapshots), images=images), snapshots)


def _add_source(sources: list[Source], new: Source) -> None:
    for source in sources:
        if source.model_copy(update={"targets": new.targets}) == new:
            source.targets.extend(new.targets)
            return
    sources.append(new)


def _add_image(
    images: list[LockedImage], purpose: Literal["run", "build"], snapshot: str, spec: ImageSpec
) -> None:
    for image in images:
        if (image.purpose, image.spec) == (purpose, spec):
            image.snapshots.append(snapshot)
            return
    images.append(LockedImage(purpose=purpose, snapshots=[snapshot], spec=spec))
