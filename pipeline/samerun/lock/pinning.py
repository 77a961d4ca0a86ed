"""Hold one resolution to the project's own pins."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from unearth import Link

from samerun.core.formats.locks import Package
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.image.target import Target
from samerun.lock.releases import IndexRelease, Releases
from samerun.project.pins import Pin, Pins
from samerun.store.threads import Memo


@dataclass(frozen=True)
class Pinning:
    """A file of pins, as it applies to one image."""

    pins: Pins
    target: Target
    outranked: frozenset[str] = frozenset()  # projects that the snapshot's own settings decide
    _entries: Memo[list[Pin]] = field(default_factory=Memo, init=False, compare=False)

    def entries(self, name: str) -> list[Pin]:
        """The project's entries for releases."""

        def find() -> list[Pin]:
            return [pin for pin in self.pins.of(name, self.target.may_hold) if not pin.source]

        return self._entries.get(name, find)

    def binds(self, name: str) -> bool:
        """Whether the project's pin must hold. Where any is outranked, all are only tried first."""
        return not self.outranked and bool(self.entries(name))

    def wants(self, name: str, version: Version) -> bool:
        return self._hashes(name, version) is not None

    def wanted_first(self, name: str, releases: list[IndexRelease]) -> list[IndexRelease]:
        """The releases that the pins allow, and then the others, each in the order given."""
        if not self.entries(name):
            return releases
        return sorted(releases, key=lambda release: not self.wants(name, release.version))

    def is_exactly(self, release: IndexRelease) -> bool:
        """Whether a pin names this very release. It then counts even if it was yanked."""
        entries = self.entries(release.name)
        exact = (
            each for each in entries if each.bounds.startswith("==") and "*" not in each.bounds
        )
        return any(each.allows(release.version) for each in exact)

    def words(self, name: str) -> str:
        """Such as "uv.lock pins flask==3.1.0"."""
        bounds = dict.fromkeys(each.bounds for each in self.entries(name))
        return f"{self.pins.file} pins {name}{(' or ' if self.pins.is_lock else ',').join(bounds)}"

    def narrow(
        self, name: str, every: list[IndexRelease], bounds: SpecifierSet, limitation: str
    ) -> list[IndexRelease]:
        """Those of `every` that the pins leave, each with only the files that they allow."""
        if not self.entries(name):
            return every
        wanted = [release for release in every if self.wants(name, release.version)]
        if not wanted and name not in self.outranked:
            raise SamerunError(
                f"{self.words(name)}, and no index has that{limitation}.",
                "Add the index that has it to pip's settings, or update that file.",
            )
        hashed = {
            each.version: self._with_files(each, hashes)
            for each in wanted
            if (hashes := self._hashes(name, each.version))
            and bounds.contains(each.version, prereleases=True)
        }
        # A pin of 1.0 also covers 1.0+cpu, whose files it need not list.
        if hashed and not any(hashed.values()):
            raise self._other_bytes(f"{name} {min(hashed)}")
        left = wanted if self.binds(name) else every
        return [kept for release in left if (kept := hashed.get(release.version, release))]

    def check(self, package: Package, releases: Releases) -> None:
        """Raise unless the bytes of the chosen file have one of its pin's hashes."""
        hashes = self._hashes(package.name, Version(package.version))
        if not hashes or f"sha256:{package.sha256}" in hashes:
            return
        for how in {each.partition(":")[0] for each in hashes} - {"sha256"}:
            digest = hashlib.new(how)
            for chunk in releases.file(package).chunks():
                digest.update(chunk)
            if not how.startswith("shake") and f"{how}:{digest.hexdigest()}" in hashes:
                return
        raise self._other_bytes(package.file)

    def notes(self, packages: Iterable[Package]) -> list[str]:
        """Say which of the chosen packages do not come from the pins."""
        other, absent = [], []
        for package in packages:
            if not self.pins.of(package.name, self.target.may_hold):
                absent.append(package.name)
            elif not self.wants(package.name, Version(package.version)):
                other.append(f"{package.name} {package.version}")
        notes = []
        if other:
            notes.append(f"The plan outranks {self.pins.file} for {short_list(other)}.")
        if absent and self.pins.is_lock:
            notes.append(f"{self.pins.file} does not pin {short_list(absent)}, so samerun chose.")
        return notes

    def _hashes(self, name: str, version: Version) -> set[str] | None:
        return self.pins.hashes_for(self.entries(name), version)

    def _with_files(self, release: IndexRelease, hashes: set[str]) -> IndexRelease | None:
        def may_be_pinned(link: Link) -> bool:
            stated = (link.hash_option or {}).get("sha256")
            is_comparable = stated and all(each.startswith("sha256:") for each in hashes)
            return not (stated and is_comparable) or f"sha256:{stated[0].lower()}" in hashes

        wheels = [each for each in release.wheels if may_be_pinned(each.link)]
        sdists = list(filter(may_be_pinned, release.sdists))
        return replace(release, wheels=wheels, sdists=sdists) if wheels or sdists else None

    def _other_bytes(self, what: str) -> SamerunError:
        return SamerunError(
            f"Your index's {what} has none of the hashes that {self.pins.file} gives for it.",
            "If that file was locked against another index, add that index to pip's settings. "
            "Otherwise, do not trust this copy.",
        )
