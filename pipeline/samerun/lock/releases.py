"""List a project's releases on the user's package indexes, and pick the file that fits a target."""

import re
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import Message
from functools import lru_cache, partial
from typing import NamedTuple, Self

import httpx2
from installer.utils import parse_metadata_file
from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import (
    NormalizedName,
    canonicalize_name,
    canonicalize_version,
    parse_wheel_filename,
)
from packaging.version import Version
from unearth import Link

from samerun.core.formats.digests import SHA256_PATTERN, sha256_of
from samerun.core.formats.locks import Package
from samerun.core.plan.releases import parse_sdist_name
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.fetch.client import ListedButAbsent, states_its_end
from samerun.fetch.index import Index
from samerun.image.target import Target, UnmetLibc
from samerun.image.wheels import wheel_metadata
from samerun.lock.existing import ExistingLocks
from samerun.lock.indexes import Route
from samerun.lock.trial_builds import metadata_alone
from samerun.sources.archives import unpack_archive
from samerun.store.layers import cached_layer
from samerun.store.threads import Memo
from samerun.store.tree import File, Tree

_Build = tuple[int, str] | tuple[()]


class _Wheel(NamedTuple):
    link: Link
    build: _Build
    tags: frozenset[tags.Tag]


@dataclass
class IndexRelease:
    """One version of a project, with the wheels and sdists that the indexes list for it."""

    name: str
    version: Version
    wheels: list[_Wheel] = field(default_factory=list)
    sdists: list[Link] = field(default_factory=list)


class Releases:
    """A view of the package indexes, which fetches each listing, file and metadata only once."""

    def __init__(self, archives: Archives, earlier: ExistingLocks) -> None:
        self._archives = archives
        self._earlier = earlier
        archives.locked_files.learn(earlier.sources)
        self._cutoff: str | None = None
        self._route: Route = Index.locations
        self._releases = Memo[list[IndexRelease]]()
        self._packages = Memo[Package]()
        self._metadata = Memo[Message]()
        self._faults = Memo[str]()

    def of(self, project: str) -> list[IndexRelease]:
        """The project's releases, newest first."""
        name = canonicalize_name(project)
        pages = self._route(self._archives.mirrors().index(), name)
        return self._releases.get((name, self._cutoff, *pages), lambda: self._list(name, pages))

    def through(self, route: Route) -> Self:
        """A view that looks for each project only on the pages that `route` gives."""
        view = copy(self)
        view._route = route
        return view

    def until(self, cutoff: str | None) -> Self:
        """A view without the files that were uploaded to an index after the time `cutoff`."""
        view = copy(self)
        view._cutoff = cutoff
        return view

    @property
    def limitation(self) -> str:
        """Words to follow "no index has that", if this view leaves files out."""
        return f" from before {self._cutoff} (`exclude_newer`)" if self._cutoff else ""

    def file(self, package: Package) -> File:
        return self._archives.file(package)

    def wheel(self, release: IndexRelease, target: Target) -> Link | None:
        """The release's best wheel for `target`, or None if none fits.

        A wheel that was locked earlier comes first, then one that is not yanked, then the best
        tags.
        """
        fitting = []
        for link, build, wheel_tags in release.wheels:
            rank = target.rank(wheel_tags)
            if rank is not None and target.satisfies(link.requires_python):
                fitting.append((link, (self.was_locked(link), not link.is_yanked, -rank, build)))
        return max(fitting, key=lambda pair: pair[1])[0] if fitting else None

    def sdist(self, release: IndexRelease, target: Target) -> Link | None:
        """The release's sdist if it supports the target's Python. A .tar.gz comes first."""
        fitting = [link for link in release.sdists if target.satisfies(link.requires_python)]
        return min(fitting, key=lambda link: not link.filename.endswith(".tar.gz"), default=None)

    def unmet_libc(self, release: IndexRelease, target: Target) -> UnmetLibc | None:
        """If only the C library keeps the release's wheels from fitting, say what they need."""
        return target.unmet_libc(
            tag
            for link, _, wheel_tags in release.wheels
            if target.satisfies(link.requires_python)
            for tag in wheel_tags
        )

    def was_locked(self, link: Link) -> bool:
        """Whether the existing locks hold this file."""
        return self._earlier.file(link.filename) is not None

    def fault_in(self, release: IndexRelease, metadata: Message) -> str:
        """Say what pip would find wrong with a file's metadata, or return "" if nothing."""

        def fault() -> str:
            name, version = metadata["Name"] or "", metadata["Version"] or ""
            stated = canonicalize_name(name), canonicalize_version(version)
            if stated != (release.name, canonicalize_version(release.version)):
                return f"its metadata says {name} {version}"
            for line in metadata.get_all("Requires-Dist", []):
                try:
                    Requirement(line)
                except InvalidRequirement:
                    return f"its requirement {line!r} is invalid"
            return ""

        return self._faults.get(metadata, fault)

    def package(self, release: IndexRelease, link: Link) -> Package:
        """The lock entry for the file at `link`, which is downloaded unless it is cached.

        The hash comes from the file's bytes. A hash that the index states is only checked against
        it.
        """
        return self._packages.get(link.url, lambda: self._observe(release, link))

    def metadata(self, release: IndexRelease, wheel: Link) -> Message:
        """A wheel's metadata, from the index if it serves that (PEP 658), else from the wheel."""
        return self._metadata.get(wheel.url, lambda: self._read_metadata(release, wheel))

    def _list(self, name: str, pages: list[str]) -> list[IndexRelease]:
        releases: dict[Version, IndexRelease] = {}
        for link in self._links(pages):
            file = link.filename
            is_wheel = file.endswith(".whl")
            try:
                if is_wheel:
                    project, version, build, wheel_tags = parse_wheel_name(file)
                else:
                    project, version = parse_sdist_name(file)
            except ValueError:
                continue  # eggs, installers and the like
            if project == name:
                if (release := releases.get(version)) is None:
                    release = releases[version] = IndexRelease(name, version)
                if is_wheel:
                    release.wheels.append(_Wheel(link, build, wheel_tags))
                else:
                    release.sdists.append(link)
        return [releases[version] for version in sorted(releases, reverse=True)]

    def _links(self, pages: list[str]) -> Iterator[Link]:
        """The links on these pages. `find-links` lists other projects' files too."""
        index = self._archives.mirrors().index()
        for url in pages:
            # `find-links` is no index, and has no dates.
            if not self._cutoff or url in index.client.mirror.find_links:
                yield from index.page(url)
                continue
            cutoff = datetime.fromisoformat(self._cutoff)
            for link in index.page(url):
                if (uploaded := link.upload_time) is None:
                    raise SamerunError(
                        f"The index does not say when {link.filename} was uploaded, "
                        "so `exclude_newer` cannot be obeyed.",
                        f"Its address is {index.client.mirror.place_of(url)}. Use an index that "
                        "gives upload times (PEP 700), or take that key out.",
                    )
                if uploaded.replace(microsecond=0, tzinfo=uploaded.tzinfo or UTC) <= cutoff:
                    yield link

    def _observe(self, release: IndexRelease, link: Link) -> Package:
        mirrors = self._archives.mirrors()
        client = mirrors.index().client
        stated = (link.hash_option or {}).get("sha256", [None])[0]
        stated = stated.lower() if stated and stated.isalnum() else None
        cached = self._archives.cache.find(stated) if stated else None
        url, locked = link.url_without_fragment, self._earlier.file(link.filename)
        file = cached or (
            mirrors.download_locked(client, url, locked)
            if locked and locked.sha256 == stated
            else mirrors.download(client, url, stated)
        )
        if file is None:
            raise ListedButAbsent(
                f"The index lists {link.filename}, but does not have it.", client.mirror.advice
            )
        package = Package(
            origin="pypi",
            name=release.name,
            version=str(release.version),
            file=link.filename,
            size=file.size,
            sha256=file.sha256,
        )
        return self._earlier.check(package, partial(self._archives.locked_files.compare, copy=file))

    def _read_metadata(self, release: IndexRelease, wheel: Link) -> Message:
        if text := self._served_metadata(wheel):
            return parse_metadata_file(text.decode(errors="replace"))
        package, cache = self.package(release, wheel), self._archives.cache

        def extract() -> Tree:
            files = unpack_archive(package.file, self._archives.file(package), cache.scratch)
            return metadata_alone(package.file, files)

        kept = cached_layer(cache, ["metadata", package.sha256], extract)
        return wheel_metadata(package.file, kept.tree)

    def _served_metadata(self, wheel: Link) -> bytes | None:
        """The metadata that the index serves beside `wheel`, unless it may be cut off.

        It is cached if the index states its hash.
        """
        if not wheel.dist_info_link:
            return None
        cache, client = self._archives.cache, self._archives.mirrors().index().client
        url, hashes = wheel.dist_info_link.url, wheel.dist_info_metadata
        if not (isinstance(hashes, dict) and "sha256" in hashes):
            return client.get(url, _whole_body)
        stated = str(hashes["sha256"])
        if re.fullmatch(SHA256_PATTERN, stated) and (kept := cache.find(stated)):
            return kept.read()
        text = client.get(url, httpx2.Response.read)
        if text is None or sha256_of(text) != stated:
            return None
        cache.add([text])
        return text


def _whole_body(response: httpx2.Response) -> bytes | None:
    body = response.read()
    return body if states_its_end(response) else None


def parse_wheel_name(file: str) -> tuple[NormalizedName, Version, _Build, frozenset[tags.Tag]]:
    """Like `parse_wheel_filename`, for a page on which each half of a name recurs many times."""
    name, version, ending = file.split("-", 2)
    return _release_of_wheel(name, version) + _build_and_tags(ending)


@lru_cache(maxsize=1024)
def _release_of_wheel(name: str, version: str) -> tuple[NormalizedName, Version]:
    return parse_wheel_filename(f"{name}-{version}-py3-none-any.whl")[:2]


@lru_cache(maxsize=4096)
def _build_and_tags(ending: str) -> tuple[_Build, frozenset[tags.Tag]]:
    return parse_wheel_filename(f"any-0-{ending}")[2:]
