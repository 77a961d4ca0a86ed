"""Ask the user's indexes and conda mirrors which files of a locked release they have.

Every address comes from the user's settings or from the server. Bytes in the cache count for
nothing, since a bundle may have put them there.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import rattler
from unearth import Link

from samerun.core.formats.digests import SHA256_PATTERN
from samerun.core.formats.locks import Package
from samerun.errors import SamerunError
from samerun.fetch.archives import DOWNLOADS_AT_ONCE, Archives
from samerun.fetch.client import Client, Declined, MirrorFailed
from samerun.fetch.index import Index
from samerun.fetch.repodata import Listing
from samerun.rerun.upstream.crates import ask_registry
from samerun.rerun.upstream.deadline import LEAST_BYTES, DeadlineTransport
from samerun.rerun.upstream.decision import (
    Answer,
    Offer,
    confirms,
    of_file,
    of_release,
    place_of,
    tool_of,
    worth_hashing,
)
from samerun.store.progress import Advance
from samerun.store.threads import Memo, in_parallel

R = TypeVar("R")

_FAILURES = (SamerunError, OSError)


def _unusable_settings(origin: str) -> str:
    """The reason to publish if the user's settings for such packages are at fault."""
    return f"{tool_of(origin)}'s settings cannot be used"


class PackageServer(ABC):
    """One server or folder of the user's. It is asked nothing twice, even after a failure."""

    def __init__(self, archives: Archives, client: Client) -> None:
        self.failure: Exception | None = None  # the first that cost an answer
        self._archives = archives
        self._transport = DeadlineTransport(client.transport)
        self._client = client.without_retries(self._transport)
        self._outcomes = Memo[Any]()

    def answer(self, package: Package) -> Answer:
        """What this server has of the package's release, or why it cannot tell."""
        try:
            return Answer(self._offers(package))
        except _FAILURES as failure:
            self.failure = self.failure or failure
            cause = self.failure if self._transport.gave_up else failure
            return Answer(failure=self._reason(package.origin, cause))

    def knock(self, package: Package) -> None:
        """Send a first request, so that a silent server is given up before its turn comes."""
        with suppress(*_FAILURES):
            self._knock(package)

    def dismiss(self) -> None:
        """End every request that is still waiting."""
        self._transport.give_up("its answer is no longer needed")

    @abstractmethod
    def _offers(self, package: Package) -> list[Offer]: ...

    @abstractmethod
    def _knock(self, package: Package) -> object: ...

    def _once(self, key: Hashable, ask: Callable[[], R]) -> R:
        def outcome() -> R | Exception:
            try:
                return ask()
            except _FAILURES as failure:
                return failure

        found: R | Exception = self._outcomes.get(key, outcome)
        if isinstance(found, Exception):
            raise found
        return found

    def _serves(self, url: str, package: Package) -> bool | None:
        mirrors = self._archives.mirrors()
        return self._once((url, package), lambda: mirrors.serves(self._client, url, package))

    def _hashed(self, package: Package, offers: list[Offer]) -> list[Offer]:
        """The offers, after downloading those that could be the locked bytes and state no hash."""
        hashed = {}
        for offer in worth_hashing(package, offers):
            if (is_same := self._serves(offer.url, package)) is None:
                problem = f"{offer.file} is listed, but not served."
                raise MirrorFailed(problem, self._client.mirror.advice)
            hashed[offer] = offer._replace(has_locked_bytes=is_same)
            if is_same:
                break
        return [hashed.get(offer, offer) for offer in offers]

    def _reason(self, origin: str, failure: Exception) -> str:
        """Our own words for a failure, since its message holds an address."""
        place = f"the {place_of(origin)}"
        if isinstance(failure, Declined):
            return f"{place} declined (HTTP {failure.status})"
        if not isinstance(failure, MirrorFailed | OSError):
            return _unusable_settings(origin)
        return f"{place} could not be {'reached' if self._transport.gave_up else 'read'}"


class IndexServer(PackageServer):
    """One of pip's indexes or `find-links` locations, by its position among them."""

    def __init__(self, archives: Archives, position: int) -> None:
        super().__init__(archives, archives.mirrors().index().client)
        self._index = Index(self._client, note=None)
        self._position = position

    def dismiss(self) -> None:
        super().dismiss()
        self._archives.mirrors().index().adopt_pages(self._index)

    def _offers(self, package: Package) -> list[Offer]:
        offers = (
            Offer(link.filename, _has_hash(link, package.sha256), link.url_without_fragment)
            for link in self._links(package)
        )
        return self._hashed(package, of_release(package, offers))

    def _knock(self, package: Package) -> object:
        return self._links(package)

    def _links(self, package: Package) -> list[Link]:
        url = self._index.locations(package.name)[self._position]
        return self._once(url, lambda: self._index.page(url))


class ChannelServer(PackageServer):
    """One address of conda-forge.

    A channel may serve builds that its repodata no longer lists, so the file has the last word.
    """

    def __init__(self, archives: Archives, url: str, platform: str) -> None:
        super().__init__(archives, archives.mirrors().conda())
        self._url = url
        self._platform = platform

    def _offers(self, package: Package) -> list[Offer]:
        archives = self._archives
        url = f"{self._url}/{package.subdir}/{package.file}"
        # The rerun would download this file anyway, and then needs no repodata.
        is_due = not (package.sha256 in archives.suppliers or archives.cache.find(package.sha256))
        with suppress(*_FAILURES):
            if is_due and self._serves(url, package):
                return [Offer(package.file, True)]
        with suppress(*_FAILURES):
            if of_file(package, listed := self._listed(package, package.subdir or "")):
                return self._hashed(package, listed)
        if (is_same := self._serves(url, package)) is not None:
            return [Offer(package.file, is_same)]
        # The lock chose the folder, and a release is no less real for being in the other one.
        listed = self._listed(package, self._platform) + self._listed(package, "noarch")
        return self._hashed(package, listed)

    def _knock(self, package: Package) -> object:
        url = f"{self._url}/noarch/repodata.json"  # every channel has it; only its start is read
        return self._client.get(url, lambda response: next(response.iter_raw(LEAST_BYTES), None))

    def _listed(self, package: Package, subdir: str) -> list[Offer]:
        cache = self._archives.cache
        name = package.name.lower()
        listing = self._once(subdir, lambda: Listing(self._client, cache, self._url, subdir))
        records = self._once(
            (subdir, name), lambda: listing.records(rattler.PackageName.unchecked(name))
        )
        offers = []
        for record in records:
            is_same = record.sha256.hex() == package.sha256 if record.sha256 else None
            url = f"{self._url}/{subdir}/{record.file_name}"
            offers.append(Offer(record.file_name, is_same, url))
        return of_release(package, offers)


def _has_hash(link: Link, sha256: str) -> bool | None:
    """Whether the SHA-256 that an index states is this one, or None if it states none."""
    stated = link.hashes.get("sha256") if isinstance(link.hashes, dict) else None
    stated = str(stated or (link.hash if link.hash_name == "sha256" else "")).lower()
    return stated == sha256 if re.fullmatch(SHA256_PATTERN, stated) else None


class ServerAnswers(NamedTuple):
    """The answers on each file, and the errors that left some file unconfirmed."""

    answers: dict[Package, list[Answer]]
    failures: list[Exception]  # their messages may hold addresses


def ask_servers(
    archives: Archives, packages: Sequence[Package], platform: str, advance: Advance
) -> ServerAnswers:
    """Ask about each file until one server confirms it. Silent servers are waited for together."""
    origins = ("pypi", "conda", "cargo")
    groups = [[package for package in packages if package.origin == kind] for kind in origins]
    parts = in_parallel(
        lambda group: _ask(archives, group, platform, advance), [*filter(None, groups)], len(groups)
    )
    return ServerAnswers(
        {package: answers for part in parts for package, answers in part.answers.items()},
        [failure for part in parts for failure in part.failures],
    )


def _ask(
    archives: Archives, packages: list[Package], platform: str, advance: Advance
) -> ServerAnswers:
    """Like `ask_servers`, for packages of one origin."""
    first = packages[0]
    if first.origin == "cargo":
        asked = ServerAnswers(*ask_registry(archives, packages))
        advance(len(packages))
        return asked
    try:
        servers = _servers(archives, first, platform)
    except _FAILURES as failure:
        advance(len(packages))
        unusable = Answer(failure=_unusable_settings(first.origin))
        return ServerAnswers({package: [unusable] for package in packages}, [failure])
    missed: set[PackageServer] = set()

    def ask(package: Package) -> list[Answer]:
        answers = {}
        for server in servers:
            answers[server] = server.answer(package)
            if confirms(package, answers[server].offers):
                break
        else:
            missed.update(server for server in answers if answers[server].failure)
        advance(1)
        return [*answers.values()]

    with ThreadPoolExecutor(len(servers) + 1) as knocking:
        try:
            for server in servers[1:]:
                knocking.submit(server.knock, first)
            answers = in_parallel(ask, packages, DOWNLOADS_AT_ONCE)
        finally:
            for server in servers:
                server.dismiss()
    failures = [server.failure for server in servers if server in missed and server.failure]
    return ServerAnswers(dict(zip(packages, answers, strict=True)), failures)


def _servers(archives: Archives, package: Package, platform: str) -> list[PackageServer]:
    """The places where the user's settings look for such a package, in their order."""
    mirrors = archives.mirrors()
    if package.origin == "conda":
        return [ChannelServer(archives, url, platform) for url in mirrors.conda().mirror.urls]
    locations = mirrors.index().locations(package.name)
    return [IndexServer(archives, position) for position in range(len(locations))]
