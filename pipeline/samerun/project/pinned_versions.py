"""The versions and hashes that a project's own lock or constraints file asks for."""

from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from functools import cached_property

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import canonical

LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")


@dataclass(frozen=True)
class Pin:
    """One entry of such a file."""

    name: str  # normalised
    bounds: str = ""  # such as "==1.2"
    marker: str = ""
    hashes: tuple[str, ...] = ()  # as "sha256:...". If there are any, a file must have one of them
    source: str = ""  # such as "a Git repository", if it is no release on an index

    def allows(self, version: Version) -> bool:
        return SpecifierSet(self.bounds).contains(version, prereleases=True)


@dataclass(frozen=True)
class Pins:
    """The entries of the file that a plan names in `pins`."""

    file: str
    entries: tuple[Pin, ...]
    is_lock: bool  # a lock's entries for one project are alternatives, and constraints all hold

    def digest(self) -> str:
        """A hash of what the file asks for. Its comments, layout and addresses do not count."""
        return digest_of(canonical(sorted(map(astuple, set(self.entries)))))

    def of(self, name: str, holds: Callable[[Marker], bool]) -> list[Pin]:
        """The entries that decide the project `name`, where `holds` evaluates their markers."""
        entries = self._by_name.get(name, [])
        applying = [each for each in entries if not each.marker or holds(Marker(each.marker))]
        # A lock's marker also says when a package is installed. If we need it, its version stands.
        return applying or (entries if self.is_lock else [])

    def hashes_for(self, entries: Iterable[Pin], version: Version) -> set[str] | None:
        """The hashes that these entries give for `version`, or None if they do not allow it."""
        entries = list(entries)
        allowing = [each for each in entries if each.allows(version)]
        if not allowing or (not self.is_lock and allowing != entries):
            return None
        return {each for entry in allowing for each in entry.hashes}

    @cached_property
    def _by_name(self) -> dict[str, list[Pin]]:
        found: dict[str, list[Pin]] = {}
        for entry in self.entries:
            found.setdefault(entry.name, []).append(entry)
        return found
