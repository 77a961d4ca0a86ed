"""Choose the Pythons that may have built a published file."""

import sys
from datetime import UTC, datetime, timedelta

from packaging.version import Version

from samerun.audit.published import PublishedWheel
from samerun.core.formats.cells import PythonName
from samerun.core.formats.document import Platform
from samerun.fetch.archives import Archives
from samerun.image.target import GLIBCS, Target
from samerun.lock.conda import python_releases
from samerun.store.threads import lazily

OWN_PYTHON = f"3.{sys.version_info.minor}"
_ADOPTION = timedelta(days=90)  # few projects publish with a Python that is younger
_FIRST_FREE_THREADED = 13


class Pythons:
    """The Pythons that images can have on a platform. `load` asks the channel, once."""

    def __init__(self, archives: Archives, platform: Platform) -> None:
        self._archives = archives
        self.platform = platform
        self.load = lazily(self._minors)

    def as_of(self, day: datetime | None, requires_python: str | None) -> list[str]:
        """Those that a file supports: the newest of its day, then older ones, then newer ones.

        Without a day, the one that runs samerun comes first.
        """
        current, later = list[str](), list[str]()
        for target, came_out in self.load():
            if target.satisfies(requires_python):
                was_out = came_out + _ADOPTION <= day if day else _age(target) <= _age(OWN_PYTHON)
                (current if was_out else later).append(target.python)
        return [*reversed(current), *later]

    def installing(self, wheel: PublishedWheel) -> list[str]:
        """Those that could install a compiled wheel, oldest first."""
        found = []
        for target, _ in self.load():
            names = [target.python]
            if _age(target) >= _FIRST_FREE_THREADED:
                names.append(f"{target.python}t")
            for name in names:
                variant = Target(name, self.platform, target.full_version, GLIBCS[-1])
                is_supported = variant.satisfies(wheel.link.requires_python)
                if is_supported and variant.rank(wheel.tags) is not None:
                    found.append(name)
        return found

    def _minors(self) -> list[tuple[Target, datetime]]:
        """Each minor version's newest release, and the day of its first. The oldest comes first."""
        days = python_releases(self._archives, PythonName.of(OWN_PYTHON), self.platform)
        minors: dict[str, list[str]] = {}
        for version in sorted(days, key=Version):
            minors.setdefault(version.rpartition(".")[0], []).append(version)
        found = []
        for name, versions in minors.items():
            first = min(days[version] for version in versions)
            target = Target(name, self.platform, versions[-1])
            found.append((target, first.replace(tzinfo=first.tzinfo or UTC)))
        return found


def _age(python: Target | str) -> int:
    return PythonName.of(python.python if isinstance(python, Target) else python).minor
