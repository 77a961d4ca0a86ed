"""Choose the packages of the images that cells run in and that wheels are built in."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.message import Message
from functools import partial
from typing import Literal, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.build.distributions import SDIST_FROM_GIT, Kind, Origin, SourceBuild
from samerun.build.images import ImageBuilder
from samerun.core.formats.cells import Variant
from samerun.core.formats.document import MACHINES, Platform
from samerun.core.formats.locks import ImageSpec, Package, SdistDependency
from samerun.core.plan.model import LOCAL_GIT, Plan, Snapshot
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.image.target import Target, glibc_for
from samerun.image.wheels import sdist_metadata
from samerun.lock.conda import has_compiler, solve_conda
from samerun.lock.crates import CrateLocker
from samerun.lock.existing import ExistingLocks
from samerun.lock.pinning import Pinning
from samerun.lock.placed import ForBuilds, Placed
from samerun.lock.provider import OwnProject, Wanted, parse_requirements
from samerun.lock.recipe import recipe
from samerun.lock.releases import Releases
from samerun.lock.resolver import Unresolvable, resolve
from samerun.lock.trial_builds import Built, read_built_wheel, with_git_if_asked
from samerun.project.asked import Asked
from samerun.project.pins import Pin, Pins
from samerun.project.references import References
from samerun.sources.archives import unpack_sdist
from samerun.sources.build_system import BuildSystem, build_system, compilers
from samerun.store.progress import Progress
from samerun.store.threads import Memo, in_parallel
from samerun.store.tree import Tree, found_in


class ImageSlot(NamedTuple):
    """An image that is yet to be chosen: the one that runs a variant, or the one that builds it."""

    purpose: Literal["run", "build"]
    variant: Variant
    check: str | None = None  # if it is for a check with requirements or programs of its own


@dataclass(frozen=True)
class Preferences:
    """What keeps several locks alike, such as those of the releases in a bisection."""

    # For an image: the version of each package that is tried first.
    versions: Callable[[ImageSlot], Mapping[str, str]] = lambda _: {}
    conda: Memo[list[Package]] = field(default_factory=Memo)  # locks that share it choose alike
    stays_near: bool = False  # where such a version does not fit, the nearest one is next


@dataclass(eq=False)
class ImageSolver:
    """A resolver for whole images, which chooses their conda packages and Python packages."""

    _plan: Plan
    _earlier: ExistingLocks
    _releases: Releases
    _archives: Archives
    _images: ImageBuilder
    _progress: Progress
    _preferences: Preferences
    _dependencies: Memo[Built] = field(default_factory=Memo)
    _crates: CrateLocker = field(default_factory=CrateLocker)
    _under_way: list[str] = field(default_factory=list)
    _noted: Memo[None] = field(default_factory=Memo)

    @property
    def platform(self) -> Platform:
        """The platform on which trial builds run."""
        return self._images.platform

    def apart(self) -> "ImageSolver":
        """A silent solver for another thread. What it chooses has no effect on this one."""
        preferences = replace(self._preferences, conda=Memo())
        shared = self._plan, self._earlier, self._releases, self._archives, self._images
        return ImageSolver(*shared, Progress(), preferences)

    def target(self, slot: ImageSlot) -> Target:
        """The slot's exact Python. Its conda packages are solved to learn the full version."""
        return _target(slot, self._conda_packages(slot, self._plan.programs))

    def run_image(self, slot: ImageSlot, snapshot: OwnProject | None, placed: Placed) -> ImageSpec:
        """The spec of the image that the slot's cells run in."""
        resolving = self._plan.resolving(slot.variant.snapshot)
        of_check = self._plan.checks[slot.check].requirements if slot.check else None
        lines = [*self._plan.requirements, *resolving.requirements, *(of_check or ())]
        planned = [*map(Requirement, lines)]
        if snapshot:
            snapshot = replace(snapshot, extras=[*snapshot.extras, *placed.asked.own_extras])
            if snapshot.dependencies:
                placed.follow(snapshot.declared(), snapshot.extras)
        conda = self._conda_packages(slot, self._plan.programs_of(slot.check))
        wanted = replace(
            self._wanted(slot, conda, planned),
            snapshot=snapshot,
            places=placed,
            referred=placed.requirements(),
            overrides=placed.asked.overrides,
            stated=placed.asked.metadata,
            lowest=resolving.resolution == "lowest-direct",
        )
        own = [
            line for line in map(Requirement, resolving.requirements) if wanted.target.applies(line)
        ]
        outranked = frozenset(canonicalize_name(line.name) for line in own)
        pinnings = [Pinning(pins, wanted.target, outranked) for pins in placed.pins()]
        return self._solve(slot, conda, replace(wanted, pinnings=pinnings), placed)

    def build_part(
        self,
        slot: ImageSlot,
        references: References,
        name: str,
        tree: Tree,
        origin: Callable[[bool], Origin],
        kinds: Sequence[Kind] = ("wheel",),
        *,
        places: Asked | None = None,
        own: Snapshot | None = None,
    ) -> Built:
        """Like `_build`, for a snapshot, or for a member or Git dependency with its `places`."""

        def build(origin: Origin) -> Built:
            return self._build(slot, references, name, tree, origin, kinds, places, own)

        if "wheel" not in kinds:  # most back ends ask Git which files belong in an sdist
            return build(origin(True))
        return with_git_if_asked(build, origin)

    def _wanted(
        self, slot: ImageSlot, conda: list[Package], requirements: Sequence[Requirement]
    ) -> Wanted:
        like = self._plan.resolving(slot.variant.snapshot)
        return Wanted(
            requirements,
            _target(slot, conda),
            None,
            self._plan.from_source,
            self._earlier.packages(*slot, like=like),
            borrowed=self._earlier.only_elsewhere(slot.variant.platform),
            preferred=self._preferences.versions(slot),
            stays_near=self._preferences.stays_near,
        )

    def _solve(
        self, slot: ImageSlot, conda: list[Package], wanted: Wanted, placed: Placed | ForBuilds
    ) -> ImageSpec:
        """The spec of an image with these conda packages, and what is `wanted`."""
        cutoff = self._plan.resolving(slot.variant.snapshot).exclude_newer
        releases = self._releases.until(cutoff).through(placed.pages)
        build = partial(self._dependency, slot, placed.references)
        packages, order, notes = resolve(wanted, releases, lambda sdist: build(sdist).metadata)
        self._note(notes)
        sdists = [
            SdistDependency(sdist=package, builder=build(package).builder)
            for package in packages
            if not package.is_wheel
        ]
        for name, part in sorted(placed.parts.items()):
            if part.dependency and name in order:
                sdists.append(part.dependency)
        return ImageSpec(
            python=slot.variant.python,
            platform=slot.variant.platform,
            recipe=recipe(
                slot.variant.python, slot.variant.platform, has_compiler(conda), wanted.target.glibc
            ),
            order=order,
            conda=conda,
            wheels=[package for package in packages if package.is_wheel],
            sdists=sdists,
        )

    def _build(
        self,
        slot: ImageSlot,
        references: References,
        name: str,
        tree: Tree,
        origin: Origin,
        kinds: Sequence[Kind] = ("wheel",),
        places: Asked | None = None,
        own: Snapshot | None = None,
    ) -> Built:
        """Choose the image that builds `tree`, and build it once to read its metadata.

        `own` has the snapshot's settings, if `tree` is the snapshot itself. The image gets the
        plan's programs, and either those settings' `build_programs` or the compilers that the tree
        needs. It also gets what the back end asks for to build each of `kinds`.
        """
        slot, own_files = slot._replace(purpose="build"), found_in(origin.project, tree)
        system = build_system(name, own_files) or BuildSystem()
        programs = own.build_programs if own else None
        is_only_built = bool(own and own.build_only)
        if programs is None and (programs := compilers(own_files, system)):
            programs = [*programs, "pkg-config"]
        is_published = "wheel" in kinds and ("sdist" in kinds or is_only_built)
        needs_git = origin.asks_git or ("sdist" in kinds and system.backend in SDIST_FROM_GIT)
        asked = [LOCAL_GIT] if needs_git else []
        programs = list(dict.fromkeys([*self._plan.programs_of(slot.check), *programs, *asked]))
        earlier, conda_for = self._earlier.packages(*slot), partial(self._conda_packages, slot)
        programs, crates = self._crates.lock(
            self._archives, name, tree, origin.project, programs, earlier, conda_for
        )
        requirements = parse_requirements(name, system.requires)
        # Only images of the runtime's platform can run. What the back end reports there is
        # assumed to hold on the other platforms too.
        here = slot._replace(variant=slot.variant._replace(platform=self.platform))

        has_binaries = False

        def solve(slot: ImageSlot) -> ImageSpec:
            conda = self._conda_packages(slot, programs)
            repairs = is_published and (has_binaries or has_compiler(conda))
            auditwheel = self._auditwheel(slot, conda) if repairs else None
            if auditwheel:
                conda = self._conda_packages(slot, [*programs, "patchelf"])
            wanted = self._wanted(slot, conda, requirements)
            guide = ForBuilds(references, wanted.target, places)
            if not origin.is_sdist:
                guide.refuse_parts(name, requirements)
            # As in pip and uv, builds follow neither `pins` nor `resolution`.
            constraints = [*guide.asked.build_constraints, *_own_constraints(own)]
            pinnings = [Pinning(pins, wanted.target) for pins in constraints]
            wanted = replace(wanted, asker="a build", pinnings=pinnings)
            spec = self._solve(slot, conda, wanted, guide)
            return spec.model_copy(update={"auditwheel": auditwheel, "crates": crates})

        def source_build() -> SourceBuild:
            return self._images.source_build(name, tree, solve(here), origin, self._plan.programs)

        first = source_build()
        is_quick = is_only_built and not has_compiler(first.builder.spec.conda)
        for kind in kinds:
            further = (
                _ask_while_building(first, kind) if is_quick else first.further_requirements(kind)
            )
            requirements += parse_requirements(name, further)
        last = source_build()
        if "wheel" not in kinds:
            file, sdist = last.build("sdist")
            metadata = sdist_metadata(unpack_sdist(file, sdist, self._archives.cache.scratch))
            return Built(solve(slot), metadata, system.requires, origin, file, sdist.sha256)
        file, wheel = last.build("wheel")
        if is_published and not (
            file.endswith("-any.whl") or has_compiler(last.builder.spec.conda)
        ):
            has_binaries = True  # ready-made ones, which only the wheel shows
            last = source_build()
            file, wheel = last.build("wheel")
        self._note(last.warnings())
        metadata, contents = read_built_wheel(self._archives.cache, file, wheel)
        file = file.replace(f"_{MACHINES[self.platform]}.", f"_{MACHINES[slot.variant.platform]}.")
        return Built(solve(slot), metadata, system.requires, origin, file, contents)

    def _auditwheel(self, slot: ImageSlot, conda: list[Package]) -> list[Package] | None:
        """The wheels of auditwheel for an image. No cutoff holds for them."""
        earlier = self._earlier.packages(*slot)
        wanted = Wanted([Requirement("auditwheel>=6.4")], _target(slot, conda), None, [], earlier)

        def refuse(sdist: Package) -> Message:
            raise Unresolvable(f"There is no wheel of {sdist.name}.", "")

        try:
            return resolve(wanted, self._releases, refuse).packages
        except Unresolvable as error:
            self._note([f"Compiled wheels will not be repaired for PyPI. {error.problem}"])
            return None

    def _note(self, notes: Sequence[str]) -> None:
        """Show each note once, however many images it applies to."""
        for note in notes:
            self._noted.get(note, partial(self._progress.note, note))

    def _dependency(self, slot: ImageSlot, references: References, sdist: Package) -> Built:
        if sdist.file in self._under_way:
            raise SamerunError(
                f"{sdist.file} is needed to build itself.", "Require a release with a wheel."
            )
        self._under_way.append(sdist.file)
        cutoff = self._plan.resolving(slot.variant.snapshot).exclude_newer
        programs = tuple(sorted(self._plan.programs_of(slot.check)))
        constraints = references.asked(None).build_constraints
        try:
            return self._dependencies.get(
                (sdist.sha256, slot.variant.target, cutoff, programs, *constraints),
                lambda: self._build(
                    slot, references, sdist.file, self._archives.tree(sdist), Origin(is_sdist=True)
                ),
            )
        finally:
            self._under_way.pop()

    def _conda_packages(self, slot: ImageSlot, programs: Sequence[str]) -> list[Package]:
        glibc = glibc_for(self._plan.glibc if slot.purpose == "run" else None)

        def solve() -> list[Package]:
            earlier = self._earlier.packages(*slot)
            solved = solve_conda(
                self._archives, slot.variant.python, slot.variant.platform, programs, earlier, glibc
            )
            return [self._earlier.check(package) for package in solved]

        return self._preferences.conda.get(
            (slot.variant.python, slot.variant.platform, glibc, tuple(sorted(programs))), solve
        )


def _ask_while_building(build: SourceBuild, kind: Kind) -> list[str]:
    """What the back end needs further. Most need nothing, and the file is then in the cache."""

    def build_ahead() -> list[str]:
        with suppress(SamerunError):  # the real build reports it
            build.build(kind)
        return []

    steps: list[Callable[[], list[str]]] = [partial(build.further_requirements, kind), build_ahead]
    return in_parallel(lambda step: step(), steps, len(steps))[0]


def _own_constraints(snapshot: Snapshot | None) -> list[Pins]:
    """A snapshot's `build_constraints`, as if a file had them."""
    if not (snapshot and snapshot.build_constraints):
        return []
    entries = []
    for requirement in map(Requirement, snapshot.build_constraints):
        entries.append(Pin(canonicalize_name(requirement.name), str(requirement.specifier)))
    return [Pins("`build_constraints`", tuple(entries), is_lock=False)]


def _target(slot: ImageSlot, conda: list[Package]) -> Target:
    return Target.of(slot.variant.python, slot.variant.platform, conda)
