"""Work out the environment markers and wheel tags of an image's Python, without running it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from packaging import tags
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from samerun.core.formats.cells import PythonName
from samerun.core.formats.document import MACHINES, Platform
from samerun.core.formats.locks import Package
from samerun.errors import SamerunError

# The glibc versions that conda-forge has for images. Builds get the first, and so do cells unless
# the plan has `glibc`.
GLIBCS = ("2.28", "2.34", "2.39")

_MANYLINUX_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def manylinux(platform: Platform) -> str:
    """The newest platform tag that a repaired wheel may need."""
    return f"manylinux_{GLIBCS[0].replace('.', '_')}_{MACHINES[platform]}"


def glibc_for(wanted: str | None) -> str:
    """The oldest glibc for an image that is at least `wanted`."""
    return next((version for version in GLIBCS if version >= (wanted or "")), wanted or "")


class UnmetLibc(NamedTuple):
    """The C library that a wheel needs, and the image's. `needed` is None for musl."""

    needed: str | None
    present: str

    def __str__(self) -> str:
        needed = f"glibc {self.needed}" if self.needed else "musl, as on Alpine Linux"
        return f"{needed}, and images have glibc {self.present}"

    @property
    def advice(self) -> str | None:
        """The plan's line that gives cells such a glibc, if there is one."""
        if not self.needed or (version := glibc_for(self.needed)) not in GLIBCS:
            return None
        return f'To give cells a newer glibc, put this at the top of the plan: glibc = "{version}"'


@dataclass(frozen=True)
class Target:
    """The Python and platform that packages are being chosen for."""

    python: str  # as written in the plan, such as "3.12"
    platform: Platform
    full_version: str  # of the chosen conda package, such as "3.12.8"
    glibc: str = GLIBCS[0]

    @classmethod
    def of(cls, python: str, platform: Platform, conda: Iterable[Package]) -> Self:
        """The target of an image with these conda packages."""
        versions = {package.name: package.version for package in conda}
        glibc = versions.get(f"sysroot_{platform}", "")
        is_newer = re.fullmatch(r"2\.\d\d", glibc) and glibc > GLIBCS[0]
        return cls(python, platform, versions["python"], glibc if is_newer else GLIBCS[0])

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform}"

    def applies(self, requirement: Requirement, extras: Iterable[str] = ()) -> bool:
        """Whether the requirement's marker holds here, with no extra or with one of `extras`."""
        marker = requirement.marker
        try:
            return not marker or any(
                marker.evaluate(self._markers | {"extra": extra}) for extra in ("", *extras)
            )
        except (LookupError, ValueError):
            raise SamerunError(
                f"The requirement on {requirement.name} has a marker that cannot be evaluated: "
                f"{marker}.",
                "Correct it, in the plan or in the project's file that has it.",
            ) from None

    def may_hold(self, marker: Marker) -> bool:
        """Whether a marker of another tool's lock holds here. One that we cannot judge does."""
        try:
            return marker.evaluate(self._markers)
        except (LookupError, ValueError):
            return True

    def satisfies(self, requires_python: str | None) -> bool:
        """Whether this Python meets a `Requires-Python` value. A missing or invalid one passes."""
        try:
            return SpecifierSet(requires_python or "").contains(self.full_version, prereleases=True)
        except InvalidSpecifier:
            return True  # as pip does

    def rank(self, wheel_tags: Iterable[tags.Tag]) -> int | None:
        """How well a wheel with these tags fits. Lower is better, and None means not at all."""
        return min((self._ranks[tag] for tag in wheel_tags if tag in self._ranks), default=None)

    def fits(self, wheel: str) -> bool:
        """Whether a wheel with this file name can be installed here."""
        return self.rank(tags.parse_tag("-".join(wheel[:-4].split("-")[-3:]))) is not None

    def unmet_libc(self, wheel_tags: Iterable[tags.Tag]) -> UnmetLibc | None:
        """If only the C library keeps these tags from fitting, name the least that they need."""
        machine, needs = MACHINES[self.platform], []
        for tag in wheel_tags:
            if tag in self._ranks:
                return None
            found = re.fullmatch(rf"(many|musl)linux_(\d+)_(\d+)_{machine}", tag.platform)
            if found and tags.Tag(tag.interpreter, tag.abi, f"linux_{machine}") in self._ranks:
                needs.append((found[1] == "musl", int(found[2]), int(found[3])))
        if not needs:
            return None
        is_musl, major, minor = min(needs)
        return UnmetLibc(None if is_musl else f"{major}.{minor}", self.glibc)

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        machine = MACHINES[self.platform]
        policies = [
            policy
            for minor in range(int(self.glibc.partition(".")[2]), 4, -1)
            for policy in (f"manylinux_2_{minor}", _MANYLINUX_ALIASES.get(minor))
            if policy
        ]
        platforms = [f"{policy}_{machine}" for policy in (*policies, "linux")]
        name = PythonName.of(self.python)
        version = (3, name.minor)
        ordered = [
            *tags.cpython_tags(version, [name.abi], platforms),
            *tags.compatible_tags(version, f"cp3{name.minor}", platforms),
        ]
        return {tag: rank for rank, tag in enumerate(ordered)}

    @cached_property
    def _markers(self) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "implementation_version": self.full_version,
            "os_name": "posix",
            "platform_machine": MACHINES[self.platform],
            "platform_python_implementation": "CPython",
            "platform_release": "0",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": self.full_version,
            "python_version": f"3.{PythonName.of(self.python).minor}",
            "sys_platform": "linux",
        }


class UnsupportedPython(SamerunError):
    """The error for a snapshot whose `requires-python` excludes one of its Pythons."""


def require_python(snapshot: str, ranges: Sequence[str], target: Target) -> None:
    """Raise unless the target's Python is in one of the snapshot's `ranges`, if it has any."""
    if ranges and not any(map(target.satisfies, ranges)):
        raise UnsupportedPython(
            f"The snapshot {snapshot!r} needs Python {' or '.join(ranges)}, not "
            f"{target.full_version}.",
            "Give the plan or the snapshot a `python` without that one, or choose another release. "
            f"If a later release of Python {target.python} fits, run `samerun lock --update`.",
        )
