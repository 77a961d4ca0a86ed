"""Hold what locks have for one platform against what they, or other locks, have for another."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from packaging.utils import canonicalize_name, parse_wheel_filename

from samerun.core.formats.cells import Variant
from samerun.core.formats.document import MACHINES, PLATFORMS, Platform
from samerun.core.formats.locks import ImageSpec, Package, Recipe, Source
from samerun.core.plan.locks import Locks

ARM_LOADER, ARM_LOADER_TARGET = "usr/lib/ld-linux-aarch64.so.1", "/lib64/ld-linux-aarch64.so.1"
# By origin, name, and a count that keeps a second entry of that name from hiding the first.
_ByName = dict[tuple[str, str, int], Package]


class Substitution(NamedTuple):
    """A package that has another file on another platform, or that only one of the two has."""

    name: str
    old: Package | None
    new: Package | None

    @property
    def keeps_version(self) -> bool:
        return bool(self.old and self.new and self.old.version == self.new.version)

    @property
    def is_allowed_in_rerun(self) -> bool:
        """Whether a rerun may make it, when it locks for a platform that the plan lacks.

        Only a compiled wheel may give way, to a wheel of the same release. Of conda's packages, all
        but Python may get another version, as long as the lock says so.
        """
        old, new = self.old, self.new
        if not (old and new):
            return True
        if old.origin == "conda":
            if not self.keeps_version:
                return self.name != "python"
            return old.file.rsplit("-", 2)[1:2] == new.file.rsplit("-", 2)[1:2]
        try:
            is_same = parse_wheel_filename(old.file)[:2] == parse_wheel_filename(new.file)[:2]
        except ValueError:
            return False
        return is_same and self.keeps_version and old.is_compiled_wheel

    def __str__(self) -> str:
        if not self.new:
            return f"{self.name} removed"
        if not self.old:
            return f"{self.name} {self.new.version} added"
        if self.keeps_version:
            return f"{self.name} {self.new.version}"
        return f"{self.name} {self.old.version} -> {self.new.version}"


def conda_name(name: str, platform: Platform) -> str:
    """The name on `platform` of a conda package, such as sysroot_linux-64, that may name one."""
    for other in PLATFORMS:
        if name.endswith(f"_{other}"):
            return name.removesuffix(other) + platform
    return name


def ported_recipe(original: Recipe, old: Platform, new: Platform) -> Recipe:
    """A recipe of any age, with only its links changed for the platform `new`."""
    links = {}
    for path, target in original.links.items():
        if path != ARM_LOADER:
            links[path] = target.replace(f"/{MACHINES[old]}-conda-", f"/{MACHINES[new]}-conda-")
    if new == "linux-aarch64":
        links[ARM_LOADER] = ARM_LOADER_TARGET
    return original.model_copy(update={"links": links})


@dataclass(frozen=True)
class LockPair:
    """Locks for two platforms. Only the sources and images that both have are compared."""

    old: Locks
    old_platform: Platform
    new: Locks
    new_platform: Platform
    only: Collection[Variant] | None = None  # of the new platform. By default all

    @cached_property
    def substitutions(self) -> list[Substitution]:
        """The packages that differ, by name."""
        found: set[Substitution] = set()
        for old, new in self._package_lists():
            before, after = self._by_name(old), self._by_name(new)
            for key in before.keys() | after.keys():
                was, now = before.get(key), after.get(key)
                if not (was and now and (was.file, was.sha256) == (now.file, now.sha256)):
                    found.add(Substitution(key[1], was, now))
        return sorted(found, key=lambda substitution: (substitution.name, repr(substitution)))

    def other_patches(self) -> Iterator[str]:
        """A patched wheel's tree differs with the platform, and so cannot show these."""
        for snapshot, old, new in self._sources():
            if old.patches != new.patches:
                yield f"the patches of {snapshot}"

    def departures(self) -> Iterator[str]:
        """What has changed that a rerun keeps, when it derives the new locks from the old."""
        yield from self.other_patches()
        for substitution in self.substitutions:
            if not substitution.is_allowed_in_rerun:
                yield f"the package {substitution.name}"
        for old, new in self._images():
            if new.recipe != ported_recipe(old.recipe, self.old_platform, self.new_platform):
                yield "an image's recipe"
            if _shared_order(old, new) != _shared_order(new, old):
                yield "the order of an image's packages"
            places = {dependency.sdist.name: dependency.git for dependency in old.sdists}
            for dependency in new.sdists:
                if places.get(dependency.sdist.name, dependency.git) != dependency.git:
                    yield f"the package {dependency.sdist.name}"

    def _old_variant(self, variant: Variant) -> Variant | None:
        """The counterpart of a variant of the new locks, if that is one to compare."""
        if variant.platform != self.new_platform:
            return None
        if self.only is not None and variant not in self.only:
            return None
        return variant._replace(platform=self.old_platform)

    def _sources(self) -> Iterator[tuple[str, Source, Source]]:
        before, after = _sources_of(self.old), _sources_of(self.new)
        for purpose, variant, check in self.new.by_use:
            old = self._old_variant(variant)
            if (purpose, check) == ("run", None) and str(old) in before and str(variant) in after:
                yield variant.snapshot, before[str(old)], after[str(variant)]

    def _images(self) -> Iterator[tuple[ImageSpec, ImageSpec]]:
        for (purpose, variant, check), new in self.new.by_use.items():
            before = self._old_variant(variant)
            if before and (old := self.old.by_use.get((purpose, before, check))):
                yield from _with_builders(old, new)

    def _package_lists(self) -> Iterator[tuple[list[Package], list[Package]]]:
        for _, before, after in self._sources():
            if before.archive and after.archive:
                yield [before.archive], [after.archive]
        for old, new in self._images():
            yield old.conda, new.conda
            yield old.python_packages(), new.python_packages()
            yield old.crates or [], new.crates or []
            yield old.auditwheel or [], new.auditwheel or []

    def _by_name(self, packages: list[Package]) -> _ByName:
        found: _ByName = {}
        for package in packages:
            name, count = conda_name(package.name.lower(), self.new_platform), 0
            if package.origin == "pypi":
                name = canonicalize_name(package.name)
            while found.setdefault((package.origin, name, count), package) != package:
                count += 1
        return found


def _shared_order(spec: ImageSpec, other: ImageSpec) -> list[str]:
    shared = set(other.order or ())
    return [name for name in spec.order or () if name in shared]


def _sources_of(locks: Locks) -> dict[str, Source]:
    """By variant, as text."""
    found = {}
    for snapshot, locked in locks.snapshots.snapshots.items():
        for source in locked.sources:
            for target in source.targets:
                found[f"{snapshot}/{target}"] = source
    return found


def _with_builders(old: ImageSpec, new: ImageSpec) -> Iterator[tuple[ImageSpec, ImageSpec]]:
    yield old, new
    builders = {dependency.sdist.name: dependency.builder for dependency in old.sdists}
    for dependency in new.sdists:
        if builder := builders.get(dependency.sdist.name):
            yield from _with_builders(builder, dependency.builder)
