"""Lock a bundle's versions for a platform that its plan lacks.

A bundle does not have the project's pins, overrides and sources, so nothing is resolved again: each
package keeps its version, and only gets another file. No code of the bundle runs for this.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from samerun.core.formats.cells import Variant
from samerun.core.formats.document import Platform
from samerun.core.formats.locks import ImageSpec, LockedImage, Package, Referred, Source
from samerun.core.plan.locks import Locks, image_request
from samerun.core.plan.model import LOCAL_GIT, Plan
from samerun.core.plan.requirements import valid_requirements
from samerun.core.plan.substitutions import conda_name, ported_recipe
from samerun.fetch.archives import Archives
from samerun.fetch.file_names import misnamed_in_image
from samerun.image.target import Target
from samerun.image.wheels import distribution_of, wheel_metadata
from samerun.lock.conda import NotOnChannel, lone_package, name_in_spec, solve_conda
from samerun.lock.existing import ExistingLocks
from samerun.lock.locker import add_image, add_source, merged_images
from samerun.lock.ported_wheels import NotPortable, Side, WheelPorter
from samerun.lock.snapshots import hashed_source
from samerun.store.progress import Advance
from samerun.store.threads import Memo

# The programs that samerun adds to a build image of its own accord.
_BUILD_TOOLS = ("gcc", "gxx", "rust", "pkg-config", "patchelf", LOCAL_GIT)
# The recipes of samerun 0.2.0 read one table from this package, and need nothing that it requires.
_MIME_TYPES = "r-mime"


class LockPorter:
    """A translator of a plan's locks from the platform `old` to the platform `new`."""

    def __init__(
        self,
        plan: Plan,
        locks: Locks,
        patches: Mapping[str, bytes],
        archives: Archives,
        old: Platform,
        new: Platform,
    ) -> None:
        self._plan = plan.for_rerun_on(new)
        self._locks = locks
        self._patches = patches
        self._archives = archives
        self._old = old
        self._new = new
        self._earlier = ExistingLocks(locks)
        self._wheels = WheelPorter(archives)
        self._conda = Memo[list[Package]]()
        self._sources = Memo[Source]()

    def port(self, advance: Advance) -> Locks:
        """The locks for only the new platform. It advances once for each of the locked images."""
        for image in self._locks.images.images:
            if image.spec.platform == self._old:
                _require_sound(image.spec)
        images: list[LockedImage] = []
        for image in self._locks.images.images:
            for snapshot in self._users_of(image):
                checks: Sequence[str | None] = image.checks or [None]
                for check in checks:
                    spec = self._image(image, snapshot, check)
                    alone = {"snapshots": [snapshot], "checks": check and [check], "spec": spec}
                    add_image(images, image.model_copy(update=alone))
            advance(1)
        snapshots = {}
        for name, locked in self._locks.snapshots.snapshots.items():
            sources: list[Source] = []
            for variant in self._plan.variants(name):
                add_source(sources, self._source(variant))
            snapshots[name] = locked.model_copy(update={"sources": sources})
        snapshot_lock = self._locks.snapshots.model_copy(update={"snapshots": snapshots})
        ported = {
            "request": image_request(self._plan, snapshot_lock),
            "images": merged_images(images),
        }
        return Locks(self._locks.images.model_copy(update=ported), snapshot_lock)

    def _users_of(self, image: LockedImage) -> Iterator[str]:
        """The locks of an unpacked project may have images of snapshots that it has lost."""
        python, platform = image.target
        for name in image.snapshots if platform == self._old else ():
            if name in self._plan.snapshots and python in self._plan.pythons(name):
                yield name

    def _source(self, variant: Variant) -> Source:
        return self._sources.get(variant, partial(self._port_source, variant))

    def _port_source(self, variant: Variant) -> Source:
        before = variant._replace(platform=self._old)
        source = self._locks.source(before).model_copy(update={"targets": [variant.target]})
        if not (source.archive and source.archive.is_wheel):
            return source
        spec = self._locks.shared_image(before)
        target = Target.of(spec.python, self._new, self._conda_for(spec, self._plan.programs))
        wheel = self._wheels.counterpart(source.archive, target)
        if wheel == source.archive:
            return source
        stated = self._plan.origin(variant.snapshot).sha256
        if stated and wheel.sha256 not in stated:
            raise NotPortable(
                f"The plan's `sha256` for the snapshot {variant.snapshot!r} rules out {wheel.file}."
            )
        unpatched, scratch = self._archives.tree(wheel), self._archives.cache.scratch
        ported, tree = hashed_source(self._plan, variant, wheel, unpatched, self._patches, scratch)
        distribution = distribution_of(wheel_metadata(wheel.file, tree), None)
        return ported.model_copy(update={"distribution": distribution, "members": source.members})

    def _image(self, image: LockedImage, snapshot: str, check: str | None) -> ImageSpec:
        variant = Variant(snapshot, image.target[0], self._new)
        sources = self._locks.source(variant._replace(platform=self._old)), self._source(variant)
        programs = self._plan.programs_of(check)
        cutoff = self._plan.resolving(snapshot).exclude_newer
        if image.purpose == "run":
            old, new = (self._asked_of_run(snapshot, check, source) for source in sources)
            return self._spec(image.spec, programs, (old, new), cutoff)
        member = (sources[0].members or {}).get(image.member or "")
        built = member.distribution if member else sources[0].distribution
        settings = self._plan.settings(snapshot)
        constraints = valid_requirements(() if member else settings.build_constraints or ())
        asked = Side(valid_requirements((built and built.build_requires) or ()), {}, constraints)
        programs += settings.build_programs or ()
        return self._spec(image.spec, programs, (asked, asked), cutoff)

    def _asked_of_run(self, snapshot: str, check: str | None, source: Source) -> Side:
        plan, settings = self._plan, self._plan.settings(snapshot)
        referred = (self._locks.images.referred or {}).get(snapshot, Referred())
        lines = [*plan.requirements, *(settings.requirements or ()), *(referred.requirements or ())]
        if check:
            lines += plan.checks[check].requirements or ()
            lines += (referred.checks or {}).get(check, ())
        projects = {}
        for name, member in (source.members or {}).items():
            projects[name] = valid_requirements(member.distribution.requires)
        if (own := source.distribution) and not settings.build_only:
            lines.append(f"{own.name}[{','.join(settings.extras or ())}]")
            requires = own.requires
            if settings.dependencies is False:
                requires = [line for line in requires if "extra" in line.partition(";")[2]]
            projects[own.name] = valid_requirements(requires)
        return Side(valid_requirements(lines), projects)

    def _spec(
        self, spec: ImageSpec, programs: list[str], sides: tuple[Side, Side], cutoff: str | None
    ) -> ImageSpec:
        conda = self._conda_for(spec, programs)
        targets = (
            Target.of(spec.python, self._old, spec.conda),
            Target.of(spec.python, self._new, conda),
        )
        order = spec.order or ()
        packages = self._wheels.port(spec.python_packages(), order, sides, targets, cutoff)
        names, unknown = [package.name for package in packages], (Side([], {}), Side([], {}))
        sdists = []
        for dependency in spec.sdists:
            if dependency.sdist.name in names:
                builder = self._spec(dependency.builder, programs, unknown, cutoff)
                sdists.append(dependency.model_copy(update={"builder": builder}))
        ported: dict[str, object] = {
            "platform": self._new,
            "recipe": ported_recipe(spec.recipe, self._old, self._new),
            "conda": conda,
            "wheels": [package for package in packages if package.is_wheel],
            "sdists": sdists,
        }
        if spec.order is not None:
            dropped = {package.name for package in spec.python_packages()}.difference(names)
            added = [name for name in names if name not in spec.order]
            ported["order"] = [*added, *(name for name in spec.order if name not in dropped)]
        if spec.auditwheel:
            ported["auditwheel"] = self._wheels.port(spec.auditwheel, (), unknown, targets, None)
        return spec.model_copy(update=ported)

    def _conda_for(self, spec: ImageSpec, programs: Sequence[str]) -> list[Package]:
        present = {package.name for package in spec.conda}
        wanted = []
        for program in dict.fromkeys([*programs, *_BUILD_TOOLS]):
            if name_in_spec(program) in present:
                wanted.append(conda_name(program, self._new))
        solve = partial(self._solve, spec, wanted)
        solved = self._conda.get((spec.python, *wanted, *spec.conda), solve)
        # Libraries and the basic tools may get other versions, as a channel often lacks some.
        fixed = {"python", _MIME_TYPES, *map(name_in_spec, programs)}
        versions = {package.name: package.version for package in solved}
        for package in spec.conda:
            name = conda_name(package.name, self._new)
            if package.name in fixed and versions.get(name) != package.version:
                raise NotPortable(
                    f"Your conda channel cannot supply {name} {package.version} for {self._new}."
                )
        return solved

    def _solve(self, spec: ImageSpec, programs: Sequence[str]) -> list[Package]:
        glibc = Target.of(spec.python, self._old, spec.conda).glibc
        try:
            found = solve_conda(self._archives, spec.python, self._new, programs, spec.conda, glibc)
        except NotOnChannel as error:
            raise NotPortable(error.problem) from None
        for package in spec.conda:
            if package.name == _MIME_TYPES and _MIME_TYPES not in {other.name for other in found}:
                found += filter(None, [lone_package(self._archives, package, self._new)])
        return [self._earlier.check(package) for package in found]


def _require_sound(image: ImageSpec) -> None:
    """Nothing else looks at an image that no cell of the bundle used."""
    for spec in image.with_builders():
        for package, cause in misnamed_in_image(spec):
            raise NotPortable(f"{package.file}: {cause}.")
        if "python" not in {package.name for package in spec.conda}:
            raise NotPortable("One of its images has no Python.")
