"""Choose the packages of the images that cells run in and that wheels are built in."""

from collections.abc import Callable, Sequence
from email.message import Message
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.errors import SamerunError
from samerun.formats.document import Platform
from samerun.formats.locks import ImageSpec, Package, SdistDependency
from samerun.image.build import ImageBuilder
from samerun.image.distributions import Buildable, BuildSystem, Kind, build_system, compilers
from samerun.image.wheels import wheel_metadata
from samerun.lock.conda import has_compiler, solve_conda
from samerun.lock.pins import Pins
from samerun.lock.recipe import recipe
from samerun.lock.releases import Releases
from samerun.lock.resolver import Wanted, parse_requirements, resolve
from samerun.lock.target import Target
from samerun.once import Memo
from samerun.plan.model import Plan
from samerun.snapshot import archive_tree
from samerun.sources.archives import unpack_wheel
from samerun.tree import Tree
from samerun.workbench import Workbench


class Place(NamedTuple):
    """Which image is being chosen."""

    purpose: str
    snapshot: str
    python: str
    platform: Platform


class Built(NamedTuple):
    builder: ImageSpec
    metadata: Message


class ImageSolver:
    def __init__(self, bench: Workbench, plan: Plan, pins: Pins, releases: Releases) -> None:
        self._bench = bench
        self._plan = plan
        self._pins = pins
        self._releases = releases
        self._images = ImageBuilder(bench)
        self._conda = Memo[list[Package]]()
        self._dependencies = Memo[Built]()
        self._under_way: list[str] = []

    def target(self, place: Place) -> Target:
        return _target(place, self._conda_packages(place, self._plan.programs))

    def solve(
        self,
        place: Place,
        programs: Sequence[str],
        requirements: Sequence[Requirement],
        without: str | None = None,
    ) -> ImageSpec:
        conda = self._conda_packages(place, programs)
        from_source = {canonicalize_name(name) for name in self._plan.from_source}
        wanted = Wanted(
            requirements, _target(place, conda), without, from_source, self._pins.packages(*place)
        )
        packages = resolve(
            wanted, self._releases, lambda sdist: self._dependency(place, sdist).metadata
        )
        earlier = (spec.recipe for spec in self._pins.specs() if spec.conda == conda)
        return ImageSpec(
            python=place.python,
            platform=place.platform,
            recipe=next(earlier, recipe(place.platform, has_compiler(conda))),
            conda=conda,
            wheels=[package for package in packages if package.is_wheel],
            sdists=[
                SdistDependency(sdist=package, builder=self._dependency(place, package).builder)
                for package in packages
                if not package.is_wheel
            ],
        )

    def build(
        self,
        place: Place,
        name: str,
        tree: Tree,
        programs: Sequence[str] | None = None,
        version: Callable[[ImageSpec], str | None] = lambda builder: None,
        kinds: Sequence[Kind] = ("wheel",),
    ) -> Built:
        """Lock the image that builds `tree`, and build it once to learn what it is."""
        place = place._replace(purpose="build")
        system = build_system(name, tree) or BuildSystem()
        programs = compilers(tree, system) if programs is None else programs
        requirements = parse_requirements(name, system.requires)
        # Only this machine's images can run, so its answers stand for other platforms too.
        here = place._replace(platform=self._bench.platform)

        def buildable() -> Buildable:
            spec = self.solve(here, programs, requirements)
            return Buildable(name, tree, self._images.build(spec), version(spec))

        first = buildable()
        for kind in kinds:
            requirements += parse_requirements(name, first.further_requirements(self._bench, kind))
        file, wheel = buildable().build(self._bench, "wheel")
        metadata = wheel_metadata(file, unpack_wheel(file, wheel, self._bench.scratch))
        return Built(self.solve(place, programs, requirements), metadata)

    def _dependency(self, place: Place, sdist: Package) -> Built:
        if sdist.file in self._under_way:
            raise SamerunError(
                f"Building {sdist.file} needs itself.", "Require a release with a wheel."
            )
        self._under_way.append(sdist.file)
        try:
            return self._dependencies.get(
                (sdist.sha256, place.python, place.platform),
                lambda: self.build(place, sdist.file, archive_tree(self._bench, sdist)),
            )
        finally:
            self._under_way.pop()

    def _conda_packages(self, place: Place, programs: Sequence[str]) -> list[Package]:
        def solve() -> list[Package]:
            earlier = self._pins.packages(*place)
            solved = solve_conda(self._bench, place.python, place.platform, programs, earlier)
            return [self._pins.check(package) for package in solved]

        return self._conda.get((place.python, place.platform, tuple(sorted(programs))), solve)


def _target(place: Place, conda: list[Package]) -> Target:
    version = next(package.version for package in conda if package.name == "python")
    return Target(place.python, place.platform, version)
