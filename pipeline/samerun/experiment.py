"""From a plan, its locks and its files' digests to each cell's identity. No I/O.

The runner and the verifier both ask here, so they cannot disagree.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from pydantic import JsonValue

from samerun.formats.document import Platform, digest_of
from samerun.formats.locks import ImageLock, ImageSpec, Package, SnapshotLock, Source
from samerun.formats.manifest import LocalSource, Manifest
from samerun.formats.verdict import Cell, Identity, SourceIdentity, target_name
from samerun.plan.model import Plan
from samerun.plan.requirements import same_requirements, standard_spelling


def image_request(plan: Plan, snapshots: SnapshotLock) -> dict[str, JsonValue]:
    """The part of a plan that the image lock answers. Checks are no part of it."""
    return {
        "python": [*sorted(plan.python)],
        "platforms": [*sorted(plan.platforms)],
        "requirements": [*sorted({standard_spelling(each) for each in plan.requirements})],
        "programs": [*sorted(plan.programs)],
        "from_source": [*sorted(plan.from_source)],
        "snapshots": snapshots.digest(),
    }


def snapshot_request(plan: Plan, name: str) -> dict[str, JsonValue]:
    snapshot = plan.snapshots[name]
    if snapshot.git is None:
        return snapshot.data()
    # A commit is the same wherever it lies. A tag or branch means something in one repository.
    address = re.sub(r"(?<=://)[^/]*@", "", snapshot.git)
    return snapshot.data() | {
        "git": True if snapshot.asserted_commit else digest_of(address.encode())
    }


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
        request, recorded = image_request(plan, self.snapshots), self.images.request
        if same_requirements(plan.requirements, recorded.get("requirements")):
            request["requirements"] = recorded["requirements"]
        if key := _changed_key(request, recorded):
            return "the two locks are not a pair" if key == "snapshots" else f"{key} changed"
        for name in plan.snapshots:
            for platform in plan.platforms:
                for python in plan.python:
                    if not self._covers(plan, name, python, platform):
                        return f"the snapshot {name!r} is not locked for {python} on {platform}"
            for source in locked[name].sources:
                if departure := _departure_from_plan(plan, name, source):
                    return f"the snapshot {name!r} {departure}"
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
            routing=check.routing(cell),
        )

    @cached_property
    def _input_digests(self) -> dict[str, str]:
        return {check: manifest.digest() for check, manifest in self.inputs.items()}

    @cached_property
    def _local_digests(self) -> dict[str, str]:
        return {name: local.tree.digest() for name, local in self.local_sources.items()}


def _departure_from_plan(plan: Plan, name: str, source: Source) -> str | None:
    """Readers believe the plan and runs obey the lock, so the two must name the same thing."""
    origin, archive = plan.origin(name), source.archive
    if len(source.patches) != len(plan.lineage(name)) - 1:
        return "does not have the patches that the plan gives it"
    if archive is None:
        return None
    if origin.pypi and not _is_release(archive, Requirement(origin.pypi), bool(origin.sdist)):
        return f"is locked to {archive.file}, but the plan says {origin.pypi}"
    if origin.git and not (archive.origin == "git" and source.commit):
        return "is not locked to a commit"
    if origin.sha256 and archive.sha256 not in origin.sha256:
        return "is locked to an archive whose SHA-256 the plan does not give"
    if origin.asserted_commit not in (None, source.commit):
        return f"is locked to the commit {source.commit}, but the plan says {origin.rev}"
    for path, blob_id in plan.snapshots[name].asserted_blobs.items():
        if path not in source.blobs or source.blobs[path].git != blob_id:
            return f"has another blob id for {path} than the plan gives"
    return None


def _is_release(archive: Package, pin: Requirement, sdist: bool) -> bool:
    parse_name = parse_wheel_filename if archive.is_wheel else parse_sdist_filename
    try:
        name, version = parse_name(archive.file)[:2]
        return (
            (archive.origin, archive.is_wheel) == ("pypi", not sdist)
            and name == archive.name == canonicalize_name(pin.name)
            and version == Version(archive.version)
            and pin.specifier.contains(version, prereleases=True)
        )
    except ValueError:
        return False


def _changed_key(new: Mapping[str, JsonValue], old: Mapping[str, JsonValue]) -> str | None:
    return next((key for key in [*new, *old] if new.get(key) != old.get(key)), None)
