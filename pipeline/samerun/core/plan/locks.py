"""Look things up in a plan's two locks, and check whether the locks still match the plan."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import (
    canonicalize_name,
    parse_wheel_filename,
)
from packaging.version import Version
from pydantic import JsonValue

from samerun.core.formats.cells import Cell, Variant, variants_of
from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import Platform
from samerun.core.formats.locks import (
    ImageLock,
    ImageSpec,
    Member,
    Package,
    SdistDependency,
    SnapshotLock,
    Source,
)
from samerun.core.plan.model import Plan, Resolving
from samerun.core.plan.releases import parse_sdist_name, release_of_file
from samerun.core.plan.requirements import same_requirements, standard_spelling, valid_requirements

# The keys of an image lock's request that hold each field of `Resolving`, by snapshot.
_RESOLVING_KEYS = ("snapshot_requirements", *Resolving._fields[1:])
_OF_CHECKS = "checks"
# Local files are read anew at each run, so choosing others is like any other edit.
_FREE_FOR_LOCAL_FILES = ("exclude", "artifacts", "sdist", "skip_imports")


def image_request(plan: Plan, snapshots: SnapshotLock) -> dict[str, JsonValue]:
    """The settings that the image lock depends on. The lock records them to detect changes.

    Of a check, only its own requirements and programs count. A setting that is unused is absent.
    """
    optional: dict[str, dict[str, Any]] = {key: {} for key in (*_RESOLVING_KEYS, _OF_CHECKS)}
    for name in plan.snapshots:
        for key, value in zip(_RESOLVING_KEYS, plan.resolving(name), strict=True):
            if value:
                optional[key][name] = value
    for name, check in plan.checks.items():
        if check.has_own_image:
            optional[_OF_CHECKS][name] = {
                "requirements": sorted(set(map(standard_spelling, check.requirements or ()))),
                "programs": sorted(check.own_programs),
            }
            for key in ("groups", "requirement_files"):
                if named := getattr(check, key):
                    optional[_OF_CHECKS][name][key] = sorted(named)
    return {
        "python": [*sorted(plan.python)],
        "platforms": [*sorted(plan.platforms)],
        "requirements": [*sorted({standard_spelling(line) for line in plan.requirements})],
        "programs": [*sorted(plan.programs)],
        "from_source": [*sorted(plan.from_source)],
        "snapshots": snapshots.digest(),
        **({"glibc": plan.glibc} if plan.glibc else {}),
        **{key: value for key, value in optional.items() if value},
    }


def recorded_resolving(lock: ImageLock, snapshot: str) -> Resolving:
    """The settings by which `lock` chose a snapshot's dependencies."""
    found: list[Any] = []
    for table in map(lock.request.get, _RESOLVING_KEYS):
        found.append(table.get(snapshot) if isinstance(table, dict) else None)
    lines, pins, cutoff, resolution, groups, files = found
    return Resolving(lines or [], pins, cutoff, resolution, groups or [], files or [])


def snapshot_request(plan: Plan, name: str) -> dict[str, JsonValue]:
    """A snapshot's settings as the snapshot lock records them, with no Git address."""
    snapshot = plan.snapshots[name]
    if snapshot.git is None:
        return snapshot.data()
    # A commit id means the same in any repository, so its address may change freely. A tag or
    # branch does not, so the lock records a digest of the address, without any credentials.
    address = re.sub(r"(?<=://)[^/]*@", "", snapshot.git)
    return snapshot.data() | {
        "git": True if snapshot.asserted_commit else digest_of(address.encode())
    }


@dataclass(frozen=True)
class Locks:
    """A plan's image lock and snapshot lock. The lookups assume that `stale` returned None."""

    images: ImageLock
    snapshots: SnapshotLock

    def stale(self, plan: Plan) -> str | None:
        """Say why these locks do not match `plan`, or return None if they do."""
        for variant in self.images.pending or ():
            return f"{variant} is yet to be locked"
        return self.stale_beside_pending(plan)

    @property
    def is_pair(self) -> bool:
        """Whether the two were written together, and the snapshot lock has not been edited."""
        return self.images.request.get("snapshots") == self.snapshots.digest()

    @property
    def platforms(self) -> set[Platform]:
        """Those for which it has images."""
        return {image.spec.platform for image in self.images.images}

    def variants(self, plan: Plan, snapshot: str) -> list[Variant]:
        """The snapshot's variants, without those that are yet to be locked."""
        return [variant for variant in plan.variants(snapshot) if not self.is_pending(variant)]

    def is_pending(self, variant: Variant) -> bool:
        return str(variant) in (self.images.pending or ())

    def stale_beside_pending(self, plan: Plan) -> str | None:
        """Like `stale`, for the variants that have been locked."""
        locked = self.snapshots.snapshots
        if (name := min(plan.snapshots.keys() ^ locked.keys(), default=None)) is not None:
            return f"the snapshot {name!r} was {'removed' if name in locked else 'added'}"
        for name, snapshot in plan.snapshots.items():
            free = dict.fromkeys(_FREE_FOR_LOCAL_FILES if snapshot.is_local else ())
            if key := _changed_key(
                snapshot_request(plan, name) | free, locked[name].request | free
            ):
                return f"{key} of the snapshot {name!r} changed"
        request, recorded = image_request(plan, self.snapshots), self.images.request
        if same_requirements(plan.requirements, recorded.get("requirements"), self.images.format):
            request["requirements"] = recorded["requirements"]
        if key := _changed_key(request, recorded):
            return {
                "snapshots": "the two locks are not a pair",
                _OF_CHECKS: "the requirements or programs of a check changed",
            }.get(key, f"{key} changed")
        for name in plan.snapshots:
            for variant in self.variants(plan, name):
                if not self._covers(plan, variant):
                    where = f"{variant.python} on {variant.platform}"
                    return f"the snapshot {name!r} is not locked for {where}"
                if departure := self._departure_of_builder(plan, variant):
                    return f"the snapshot {name!r} {departure}"
            for source in locked[name].sources:
                variants = {f"{name}/{target}" for target in source.targets}
                if variants and variants <= (self.images.pending or {}).keys():
                    continue
                if departure := _departure_from_plan(plan, name, source):
                    return f"the snapshot {name!r} {departure}"
        own = {name for name, check in plan.checks.items() if check.has_own_image}
        due = set()
        for check, platform in product(own, plan.platforms):
            due |= {(check, Variant(*place, platform)) for place in plan.places(check)}
        specs = {key: spec for key, spec in self.by_use.items() if not self.is_pending(key[1])}
        locked_for = {(check, variant) for _, variant, check in specs if check}
        if unlocked := {pair for pair in due - locked_for if not self.is_pending(pair[1])}:
            check, variant = min(unlocked)
            return f"the check {check!r} is not locked for {variant.snapshot}/{variant.target}"
        if unasked := {check for check, _ in locked_for} - own:
            return f"the check {min(unasked)!r} has an image that the plan does not ask for"
        for (purpose, variant, asker), spec in specs.items():
            if purpose == "run" and variant.snapshot in plan.snapshots:
                lines = plan.settings(variant.snapshot).requirements or []
                lines = [*lines, *((plan.checks[asker].requirements or ()) if asker else ())]
                if unmet := _unmet_requirement(lines, spec):
                    return f"an image of the snapshot {variant.snapshot!r} does not meet {unmet}"
        return None

    def source(self, variant: Variant) -> Source:
        """The locked source of the variant's snapshot, for its Python and platform."""
        sources = self.snapshots.snapshots[variant.snapshot].sources
        return next(source for source in sources if variant.target in source.targets)

    def image(self, cell: Cell) -> ImageSpec:
        """The image that a cell runs in: its check's own, or else that of its variant."""
        own = self.by_use.get(("run", cell.variant, cell.check))
        return own or self.shared_image(cell.variant)

    def shared_image(self, variant: Variant) -> ImageSpec:
        """The image of those of the variant's checks that need nothing of their own."""
        return self.by_use["run", variant, None]

    def run_images(self, snapshot: str) -> list[tuple[str | None, ImageSpec]]:
        """The snapshot's images for cells, each with the check that it is for, if it has one."""
        return [
            (check, spec)
            for (purpose, variant, check), spec in self.by_use.items()
            if purpose == "run" and variant.snapshot == snapshot
        ]

    def members(self, cell: Cell) -> dict[str, Member]:
        """The members that a cell installs, in pip's order."""
        members = self.source(cell.variant).members or {}
        order = self.image(cell).order if members else None
        return {name: members[name] for name in order or () if name in members}

    def outside_members(self, cells: Iterable[Cell]) -> list[tuple[str, str]]:
        """The snapshot and name of each member of `cells` that has files of its own."""
        found = set()
        for cell in cells:
            for name, member in self.members(cell).items():
                if member.folder is None:
                    found.add((cell.snapshot, name))
        return sorted(found)

    def placed_packages(self) -> set[str]:
        """The packages of groups and files that come from a folder, Git or a named index."""
        names: set[str] = set()
        for referred in (self.images.referred or {}).values():
            names.update(referred.placed or ())
        return names

    def member_builder(self, variant: Variant, member: str) -> ImageSpec:
        """The image that builds a member's wheel."""
        return self.by_use[f"build {member}", variant, None]

    def git_dependencies(self, cells: Sequence[Cell]) -> list[SdistDependency]:
        """The dependencies from Git that `cells` need, each once."""
        found = [sdist for cell in cells for sdist in self.image(cell).sdists if sdist.git]
        return list({dependency.sdist: dependency for dependency in found}.values())

    def builder(self, variant: Variant) -> ImageSpec | None:
        """The image that builds the snapshot's wheel. None if it is a wheel or installs nothing."""
        return self.by_use.get(("build", variant, None))

    def specs(self, cells: Sequence[Cell]) -> list[ImageSpec]:
        """Every image that `cells` run in or that builds something for them."""
        specs: dict[str, ImageSpec] = {}
        for cell in cells:
            of_members = [self.member_builder(cell.variant, name) for name in self.members(cell)]
            for spec in filter(None, (self.image(cell), self.builder(cell.variant), *of_members)):
                specs |= {needed.digest(): needed for needed in spec.with_builders()}
        return list(specs.values())

    def packages(self, cells: Sequence[Cell]) -> list[Package]:
        """Every archive that `cells` need, each once. A full bundle holds these."""
        archives = [self.source(variant).archive for variant in variants_of(cells)]
        archives += [package for spec in self.specs(cells) for package in spec.packages()]
        return list({archive.sha256: archive for archive in archives if archive}.values())

    def _covers(self, plan: Plan, variant: Variant) -> bool:
        """Whether the locks hold one source for the variant, and the hashes and images it needs."""
        locked = self.snapshots.snapshots[variant.snapshot].sources
        sources = [source for source in locked if variant.target in source.targets]
        if len(sources) != 1 or ("run", variant, None) not in self.by_use:
            return False
        (source,) = sources
        for name in source.members or ():
            if (f"build {name}", variant, None) not in self.by_use:
                return False
        builds = bool(source.distribution and source.distribution.build_requires is not None)
        pinned = not plan.origin(variant.snapshot).is_local
        has_hashes_if_pinned = pinned == bool(source.archive) == bool(source.tree)
        return has_hashes_if_pinned and builds == bool(self.builder(variant))

    def _departure_of_builder(self, plan: Plan, variant: Variant) -> str | None:
        """Say how the image that repeats a build differs from what the plan asks, if it does."""
        origin, builder = plan.origin(variant.snapshot), self.builder(variant)
        project = self.source(variant).distribution
        if not (builder and project):
            return "has `build_only`, but no image that builds it" if origin.build_only else None
        if not origin.rebuild_keys:
            return None
        may_be_shared = origin.git and origin.build_only != "sdist"  # as an abi3 wheel is
        if builder.python != variant.python and not may_be_shared:
            return f"is built with Python {builder.python}, but the plan says {variant.python}"
        bounds = valid_requirements(
            [*(origin.build_constraints or ()), *(project.build_requires or ())]
        )
        for package in builder.python_packages():
            if not (release := release_of_file(package.file)):
                return f"is built with {package.file}, which is no release"
            for bound in bounds:
                applies = canonicalize_name(bound.name) == release[0] and not bound.marker
                if applies and not bound.specifier.contains(release[1], prereleases=True):
                    return f"is built with {package.file}, which does not meet {bound}"
        return None

    @cached_property
    def by_use(self) -> dict[tuple[str, Variant, str | None], ImageSpec]:
        """The images that count, by purpose, variant and check. Of two entries, the later wins."""
        specs: dict[tuple[str, Variant, str | None], ImageSpec] = {}
        for image in self.images.images:
            checks: Sequence[str | None] = image.checks or (None,)
            for name, check in product(image.snapshots, checks):
                variant = Variant(name, *image.target)
                purpose = f"build {image.member}" if image.member else image.purpose
                specs[purpose, variant, check] = image.spec
        return specs


def _departure_from_plan(plan: Plan, name: str, source: Source) -> str | None:
    """Say how a locked source differs from what the plan names, if it does.

    People read the plan, but runs follow the lock. An edited lock must not swap in other code.
    """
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
            return f"is not locked to the blob id that the plan gives for {path}"
    return None


def _unmet_requirement(lines: Sequence[str], spec: ImageSpec) -> str | None:
    """The first of these requirements, without a marker, that the image has another version for."""
    versions = spec.versions()
    for line in lines:
        wanted = Requirement(line)
        version = versions.get(canonicalize_name(wanted.name))
        if version and not wanted.marker and not wanted.specifier.contains(version, True):
            return line
    return None


def _is_release(archive: Package, pin: Requirement, sdist: bool) -> bool:
    """Whether `archive` is a wheel, or with `sdist` the sdist, of the release that `pin` names."""
    parse_name = parse_wheel_filename if archive.is_wheel else parse_sdist_name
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
