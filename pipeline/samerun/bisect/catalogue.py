"""The releases of packages and of Python, and when each came out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Final

from packaging.version import Version

from samerun.core.formats.cells import PythonName
from samerun.core.formats.document import Platform
from samerun.fetch.archives import Archives
from samerun.lock.conda import python_releases
from samerun.lock.existing import ExistingLocks
from samerun.lock.releases import IndexRelease, Releases
from samerun.store.threads import Memo

PYTHON: Final = "python"  # a search treats it as one more package. No index has this name


@dataclass(frozen=True)
class Release:
    """One version of a package or of Python. `day` is None if its index has no dates."""

    version: Version
    day: datetime | None = None
    is_yanked: bool = False
    has_wheels: bool = True


@dataclass
class Catalogue:
    """The releases that a search can step through. `list_releases` gives them newest first."""

    list_releases: Callable[[str], Sequence[Release]]
    _listed: Memo[Sequence[Release]] = field(default_factory=Memo)

    def of(self, name: str) -> Sequence[Release]:
        """Every release, newest first."""
        return self._listed.get(name, lambda: self.list_releases(name))

    def day_of(self, name: str, version: str) -> datetime | None:
        wanted = Version(version)
        return next((release.day for release in self.of(name) if release.version == wanted), None)

    def between(self, name: str, start: str, end: str) -> list[str]:
        """The final releases from after `start` to before `end`, in either direction."""
        low, high = sorted([Version(start), Version(end)])
        inner = [str(older.version) for older in self._before(name, high) if older.version > low]
        return inner if Version(start) == high else inner[::-1]

    def as_of(self, name: str, version: str, day: datetime) -> str:
        """`version` if it was out on `day` or has no date, or else the newest that was.

        If none was, it is the oldest.
        """
        own = self.day_of(name, version)
        if own is None or own <= day:
            return version
        older = self._unyanked_before(name, version)
        for release in older:
            if release.day and release.day <= day:
                return str(release.version)
        return str(older[-1].version) if older else version

    def stepped_back(self, name: str, version: str, steps: int) -> str:
        """The release that lies `steps` before `version`, or the oldest.

        For Python, a step goes to the first release of the minor version before.
        """
        older = self._unyanked_before(name, version)
        if name == PYTHON:
            firsts = {release.version.minor: release for release in older}
            older = [first for minor, first in firsts.items() if minor < Version(version).minor]
        return str(older[:steps][-1].version) if older else version

    def _unyanked_before(self, name: str, version: str) -> list[Release]:
        return [older for older in self._before(name, Version(version)) if not older.is_yanked]

    def _before(self, name: str, version: Version) -> list[Release]:
        """The final releases that lead up to `version`, newest first."""
        every = [r for r in self.of(name) if r.version <= version and not r.version.is_prerelease]
        if name == PYTHON:
            every = _without_late_patches(every)
        return [release for release in every if release.version != version]


def _without_late_patches(pythons: list[Release]) -> list[Release]:
    """3.11 still gets patches after 3.12.0 is out, and those do not lead up to 3.12."""
    firsts = {release.version.minor: release for release in pythons}
    kept = []
    for release in pythons:
        minor = release.version.minor
        following = firsts.get(minor + 1)
        is_late = following and following.day and release.day and release.day > following.day
        if not is_late or release == firsts[minor]:
            kept.append(release)
    return kept


def catalogue_of(archives: Archives, python: str, platform: Platform) -> Catalogue:
    """The catalogue of the user's indexes, and of the Pythons that are built like `python`."""
    indexes = Releases(archives, ExistingLocks(None))

    def list_releases(name: str) -> list[Release]:
        if name != PYTHON:
            return [_release(listed) for listed in indexes.of(name)]
        days = python_releases(archives, PythonName.of(python), platform)
        found = [Release(Version(version), _in_utc(day)) for version, day in days.items()]
        return sorted(found, key=lambda release: release.version, reverse=True)

    return Catalogue(list_releases)


def _release(listed: IndexRelease) -> Release:
    links = [*(wheel.link for wheel in listed.wheels), *listed.sdists]
    days = [_in_utc(link.upload_time) for link in links if link.upload_time]
    is_yanked = all(link.is_yanked for link in links)
    return Release(listed.version, min(days, default=None), is_yanked, bool(listed.wheels))


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def titled(name: str) -> str:
    """The name as a sentence spells it."""
    return "Python" if name == PYTHON else name
