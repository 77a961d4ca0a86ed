"""Hold the packages that locks have for one platform against those for another."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from packaging.utils import parse_wheel_filename

from samerun.core.formats.cells import Variant
from samerun.core.formats.document import PLATFORMS, Platform
from samerun.core.formats.locks import ImageSpec, Package
from samerun.core.plan.locks import Locks

# Where packages are used: the snapshot, the Python, and words that tell its images apart.
_Use = tuple[str, ...]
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


def substitutions(
    old: Locks,
    old_platform: Platform,
    new: Locks,
    new_platform: Platform,
    only: Collection[Variant] | None = None,
) -> list[Substitution]:
    """How the snapshots and images that both have differ, for all variants or `only` these."""
    before = _packages(old, old_platform, new_platform)
    after = _packages(new, new_platform, new_platform)
    found: set[Substitution] = set()
    for use in before.keys() & after.keys():
        if only is not None and Variant(use[0], use[1], new_platform) not in only:
            continue
        for key in before[use].keys() | after[use].keys():
            was, now = before[use].get(key), after[use].get(key)
            if not (was and now and (was.file, was.sha256) == (now.file, now.sha256)):
                found.add(Substitution(key[1], was, now))
    return sorted(found, key=lambda substitution: (substitution.name, repr(substitution)))


def _packages(locks: Locks, platform: Platform, named_for: Platform) -> dict[_Use, _ByName]:
    found: dict[_Use, _ByName] = {}
    for use, packages in _uses(locks, platform):
        by_name = found.setdefault(use, {})
        for package in packages:
            name, count = conda_name(package.name, named_for), 0
            while by_name.setdefault((package.origin, name, count), package) != package:
                count += 1
    return found


def _uses(locks: Locks, platform: Platform) -> Iterator[tuple[_Use, list[Package]]]:
    for snapshot, locked in locks.snapshots.snapshots.items():
        for source in locked.sources:
            for target in source.targets:
                python, _, its_platform = target.partition("-")
                if source.archive and its_platform == platform:
                    yield (snapshot, python, "source"), [source.archive]
    for image in locks.images.images:
        python, its_platform = image.target
        purpose = "build" if image.member else image.purpose
        for snapshot in image.snapshots if its_platform == platform else ():
            for check in image.checks or [""]:
                use = (snapshot, python, purpose, check, image.member or "")
                yield from _uses_in(image.spec, use)


def _uses_in(spec: ImageSpec, use: _Use) -> Iterator[tuple[_Use, list[Package]]]:
    yield use, [*spec.conda, *spec.python_packages(), *(spec.crates or ())]
    yield (*use, "", "auditwheel"), spec.auditwheel or []
    for dependency in spec.sdists:
        yield from _uses_in(dependency.builder, (*use, dependency.sdist.name))
