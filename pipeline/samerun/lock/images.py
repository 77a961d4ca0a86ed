"""Choose the packages of the images that cells run in and that wheels are built in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from email.message import Message
from functools import partial
from typing import Literal, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.build.distributions import Kind, Origin, SourceBuild
from samerun.build.images import ImageBuilder
from samerun.core.formats.cells import Variant
from samerun.core.formats.locks import ImageSpec, Package, SdistDependency
from samerun.core.plan.model import LOCAL_GIT, Plan, Resolving
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.image.target import Target
from samerun.image.wheels import wheel_metadata
from samerun.lock.conda import has_compiler, solve_conda
from samerun.lock.existing import ExistingLocks
from samerun.lock.pinning import Pinning
from samerun.lock.provider import OwnProject, Wanted, parse_requirements
from samerun.lock.recipe import recipe
from samerun.lock.releases import Releases
from samerun.lock.resolver import resolve
from samerun.project.pins import Pins
from samerun.sources.archives import unpack_archive
from samerun.sources.build_system import BuildSystem, build_system, compilers
from samerun.store.progress import Progress
from samerun.store.threads import Memo
from samerun.store.tree import Tree


class ImageSlot(NamedTuple):
    """An image that is yet to be chosen: the one that runs a variant, or the one that builds it."""

    purpose: Literal["run", "build"]
    variant: Variant
    check: str | None = None  # if it is for a check with requirements or programs of its own


class Built(NamedTuple):
    """The result of a trial build: the spec of the build image, and the wheel's metadata."""

    builder: ImageSpec
    metadata: Message


@dataclass(frozen=True)
class Preferences:
    """What keeps several locks alike, such as those of the releases in a bisection."""

    # For an image: the version of each package that is tried first.
    versions: Callable[[ImageSlot], Mapping[str, str]] = lambda _: {}
    conda: Memo[list[Package]] = field(default_factory=Memo)  # locks that share it choose alike


@dataclass(eq=False)
class ImageSolver:
    """A resolver for whole images, which chooses their conda packages and Python packages."""

    _plan: Plan
    _pins: Mapping[str, Pins]
    _earlier: ExistingLocks
    _releases: Releases
    _archives: Archives
    _images: ImageBuilder
    _progress: Progress
    _preferences: Preferences
    _dependencies: Memo[Built] = field(default_factory=Memo)
    _under_way: list[str] = field(default_factory=list)
    _noted: Memo[None] = field(default_factory=Memo)

    def target(self, slot: ImageSlot) -> Target:
        """The slot's exact Python. Its conda packages are solved to learn the full version."""
        return _target(slot, self._conda_packages(slot, self._plan.programs))

    def run_image(self, slot: ImageSlot, snapshot: OwnProject | None) -> ImageSpec:
        """The spec of the image that the slot's cells run in."""
        resolving = self._plan.resolving(slot.variant.snapshot)
        of_check = self._plan.checks[slot.check].requirements if slot.check else None
        lines = [*self._plan.requirements, *resolving.requirements, *(of_check or ())]
        return self._solve(
            slot, self._plan.programs_of(slot.check), [*map(Requirement, lines)], snapshot
        )

    def _solve(
        self,
        slot: ImageSlot,
        programs: Sequence[str],
        requirements: Sequence[Requirement],
        snapshot: OwnProject | None = None,
    ) -> ImageSpec:
        """The spec of an image with `programs`, `requirements` and what `snapshot` needs."""
        conda = self._conda_packages(slot, programs)
        resolving = self._plan.resolving(slot.variant.snapshot)
        earlier = self._earlier.packages(*slot, like=resolving)
        wanted = Wanted(
            requirements,
            _target(slot, conda),
            snapshot,
            self._plan.from_source,
            earlier,
            preferred=self._preferences.versions(slot),
        )
        packages, order, notes = resolve(
            self._with_policy(wanted, resolving)
            if slot.purpose == "run"
            else replace(wanted, asker="a build"),
            self._releases.until(resolving.exclude_newer),
            lambda sdist: self._dependency(slot, sdist).metadata,
        )
        self._note(notes)
        return ImageSpec(
            python=slot.variant.python,
            platform=slot.variant.platform,
            recipe=recipe(slot.variant.python, slot.variant.platform, has_compiler(conda)),
            order=order,
            conda=conda,
            wheels=[package for package in packages if package.is_wheel],
            sdists=[
                SdistDependency(sdist=package, builder=self._dependency(slot, package).builder)
                for package in packages
                if not package.is_wheel
            ],
        )

    def _with_policy(self, wanted: Wanted, resolving: Resolving) -> Wanted:
        """Add the snapshot's `pins` and `resolution`. As in pip and uv, builds follow neither."""
        lowest, target = resolving.resolution == "lowest-direct", wanted.target
        if resolving.pins is None:
            return replace(wanted, lowest=lowest)

        def names(requirements: Iterable[Requirement]) -> frozenset[str]:
            return frozenset(canonicalize_name(e.name) for e in requirements if target.applies(e))

        pins, earlier = self._pins[resolving.pins], wanted.earlier
        if not self._earlier.followed(pins):
            earlier = [each for each in earlier if not pins.of(each.name, target.may_hold)]
        own = names(map(Requirement, resolving.requirements))
        exact = names(each for each in wanted.requirements if "==" in str(each.specifier))
        pinning = Pinning(pins, target, outranked=own, replaced=own | exact)
        return replace(wanted, pinning=pinning, lowest=lowest, earlier=earlier)

    def build(
        self,
        slot: ImageSlot,
        name: str,
        tree: Tree,
        origin: Origin,
        programs: Sequence[str] | None = None,
        kinds: Sequence[Kind] = ("wheel",),
    ) -> Built:
        """Choose the image that builds `tree`, and build a wheel once to read its metadata.

        The image gets the plan's programs and `programs`, which are by default the compilers that
        the tree needs. It also gets what the back end asks for to build each of `kinds`.
        """
        slot = slot._replace(purpose="build")
        system = build_system(name, tree) or BuildSystem()
        if programs is None and (programs := compilers(tree, system)):
            programs = [*programs, "pkg-config"]
        asked = [LOCAL_GIT] if origin.asks_git else []
        programs = list(dict.fromkeys([*self._plan.programs_of(slot.check), *programs, *asked]))
        requirements = parse_requirements(name, system.requires)
        # Only images of the runtime's platform can run. What the back end reports there is
        # assumed to hold on the other platforms too.
        here = slot._replace(variant=slot.variant._replace(platform=self._images.platform))

        def source_build() -> SourceBuild:
            spec = self._solve(here, programs, requirements)
            return self._images.source_build(name, tree, spec, origin, self._plan.programs)

        first = source_build()
        for kind in kinds:
            requirements += parse_requirements(name, first.further_requirements(kind))
        last = source_build()
        file, wheel = last.build("wheel")
        self._note(last.warnings())
        metadata = wheel_metadata(file, unpack_archive(file, wheel, self._archives.cache.scratch))
        return Built(self._solve(slot, programs, requirements), metadata)

    def _note(self, notes: Sequence[str]) -> None:
        """Show each note once, however many images it applies to."""
        for note in notes:
            self._noted.get(note, partial(self._progress.note, note))

    def _dependency(self, slot: ImageSlot, sdist: Package) -> Built:
        if sdist.file in self._under_way:
            raise SamerunError(
                f"{sdist.file} is needed to build itself.", "Require a release with a wheel."
            )
        self._under_way.append(sdist.file)
        cutoff = self._plan.resolving(slot.variant.snapshot).exclude_newer
        programs = tuple(sorted(self._plan.programs_of(slot.check)))
        try:
            return self._dependencies.get(
                (sdist.sha256, slot.variant.target, cutoff, programs),
                lambda: self.build(
                    slot, sdist.file, self._archives.tree(sdist), Origin(is_sdist=True)
                ),
            )
        finally:
            self._under_way.pop()

    def _conda_packages(self, slot: ImageSlot, programs: Sequence[str]) -> list[Package]:
        def solve() -> list[Package]:
            earlier = self._earlier.packages(*slot)
            solved = solve_conda(
                self._archives, slot.variant.python, slot.variant.platform, programs, earlier
            )
            return [self._earlier.check(package) for package in solved]

        return self._preferences.conda.get(
            (slot.variant.python, slot.variant.platform, tuple(sorted(programs))), solve
        )


def _target(slot: ImageSlot, conda: list[Package]) -> Target:
    return Target.of(slot.variant.python, slot.variant.platform, conda)
