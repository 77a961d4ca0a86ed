"""From a plan, its locks and its files' digests to each cell's identity. No I/O.

The runner and the verifier both ask here, so they cannot disagree.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import JsonValue

from samerun.formats.document import Platform
from samerun.formats.locks import ImageLock, ImageSpec, Package, SnapshotLock, Source
from samerun.formats.manifest import LocalSource, Manifest
from samerun.formats.verdict import Cell, Identity, SourceIdentity, target_name
from samerun.plan.model import Plan


def image_request(plan: Plan, snapshots: SnapshotLock) -> dict[str, JsonValue]:
    """The part of a plan that the image lock answers. Checks are no part of it."""
    return {
        "python": [*sorted(plan.python)],
        "platforms": [*sorted(plan.platforms)],
        "requirements": [*sorted(plan.requirements)],
        "programs": [*sorted(plan.programs)],
        "snapshots": snapshots.digest(),
    }


def snapshot_request(plan: Plan, name: str) -> dict[str, JsonValue]:
    request = plan.snapshots[name].data()
    return request | {"git": True} if "git" in request else request


@dataclass(frozen=True)
class Locks:
    images: ImageLock
    snapshots: SnapshotLock

    def stale(self, plan: Plan) -> str | None:
        """Why these locks do not answer `plan`, if they do not."""
        locked = self.snapshots.snapshots
        for name in sorted(plan.snapshots.keys() ^ locked.keys()):
            return f"the snapshot {name!r} was {'removed' if name in locked else 'added'}"
        for name in plan.snapshots:
            if key := _changed_key(snapshot_request(plan, name), locked[name].request):
                return f"{key} of the snapshot {name!r} changed"
        if key := _changed_key(image_request(plan, self.snapshots), self.images.request):
            return "the two locks are not a pair" if key == "snapshots" else f"{key} changed"
        for name in plan.snapshots:
            for platform in plan.platforms:
                for python in plan.python:
                    if not self._covers(plan, name, python, platform):
                        return f"the snapshot {name!r} is not locked for {python} on {platform}"
        return None

    def source(self, snapshot: str, target: str) -> Source:
        sources = self.snapshots.snapshots[snapshot].sources
        return next(source for source in sources if target in source.targets)

    def image(self, cell: Cell) -> ImageSpec:
        return self._specs["run", cell.snapshot, cell.target]

    def builder(self, snapshot: str, target: str) -> ImageSpec | None:
        """The image that builds the snapshot's wheel, unless it is a wheel or installs nothing."""
        return self._specs.get(("build", snapshot, target))

    def specs(self, cells: list[Cell]) -> list[ImageSpec]:
        """Every image that `cells` run in or that builds something for them."""
        chosen = {
            id(spec): spec
            for cell in cells
            for spec in (self.image(cell), self.builder(cell.snapshot, cell.target))
            if spec
        }
        every = (each for spec in chosen.values() for each in spec.with_builders())
        return list({spec.digest(): spec for spec in every}.values())

    def packages(self, cells: list[Cell]) -> list[Package]:
        """Every archive that `cells` need: what a full bundle holds."""
        archives = [self.source(cell.snapshot, cell.target).archive for cell in cells]
        archives += [package for spec in self.specs(cells) for package in spec.packages()]
        return list({archive.sha256: archive for archive in archives if archive}.values())

    def _covers(self, plan: Plan, snapshot: str, python: str, platform: Platform) -> bool:
        target = target_name(python, platform)
        sources = [s for s in self.snapshots.snapshots[snapshot].sources if target in s.targets]
        if len(sources) != 1 or ("run", snapshot, target) not in self._specs:
            return False
        (source,) = sources
        builds = bool(source.distribution and source.distribution.build_requires is not None)
        pinned = plan.origin(snapshot).path is None
        return builds == bool(self.builder(snapshot, target)) and pinned == bool(
            source.archive
        ) == bool(source.tree)

    @cached_property
    def _specs(self) -> dict[tuple[Literal["run", "build"], str, str], ImageSpec]:
        return {
            (image.purpose, name, target_name(image.spec.python, image.spec.platform)): image.spec
            for image in self.images.images
            for name in image.snapshots
        }


@dataclass(frozen=True)
class Experiment:
    """Invariant: `locks.stale(plan)` is None."""

    plan: Plan
    locks: Locks
    inputs: Mapping[str, Manifest]  # by check
    local_sources: Mapping[str, LocalSource]  # by snapshot, for those that rest on a `path`
    harness: Manifest

    def identity(self, cell: Cell, image: str, build_image: str | None) -> Identity:
        """`image` and `build_image` are digests of `locks.image` and `locks.builder`, as built."""
        check = self.plan.checks[cell.check]
        source = self.locks.source(cell.snapshot, cell.target)
        local = self.local_sources.get(cell.snapshot)
        return Identity(
            check=cell.check,
            snapshot=cell.snapshot,
            python=cell.python,
            platform=cell.platform,
            image=image,
            source=SourceIdentity(
                tree=source.tree or self._local_digests[cell.snapshot],
                archive=f"sha256:{source.archive.sha256}" if source.archive else None,
                commit=source.commit,
                version=local.version if local else source.version,
                build_image=build_image,
            ),
            inputs=self._input_digests[cell.check],
            kind=check.kind,
            arguments=check.command or check.pytest or [],
            outputs=sorted(check.outputs),
            environment=self.locks.image(cell).recipe.environment | check.env,
            limits=check.limits(),
            expectations=check.expectations(cell),
            harness=self.harness.digest(),
        )

    @cached_property
    def _input_digests(self) -> dict[str, str]:
        return {check: manifest.digest() for check, manifest in self.inputs.items()}

    @cached_property
    def _local_digests(self) -> dict[str, str]:
        return {name: local.tree.digest() for name, local in self.local_sources.items()}


def _changed_key(new: Mapping[str, JsonValue], old: Mapping[str, JsonValue]) -> str | None:
    return next((key for key in [*new, *old] if new.get(key) != old.get(key)), None)
