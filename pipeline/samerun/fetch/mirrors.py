"""Download archives from the user's pip, conda and cargo mirrors into the cache."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import httpx2

from samerun.core.formats.locks import MAX_ARCHIVE_BYTES, Package
from samerun.errors import SamerunError
from samerun.fetch.cargo import Cargo
from samerun.fetch.cargo_program import find_cargo
from samerun.fetch.client import Client, MirrorFailed
from samerun.fetch.conda_settings import conda_mirror
from samerun.fetch.index import Index
from samerun.fetch.pip_settings import pip_mirror
from samerun.fetch.repacking import ACCEPT_REPACKED, SAME_FILES, LockedFiles
from samerun.fetch.settings import Mirror, ca_variable
from samerun.sources.cargo_workspaces import Crate
from samerun.store.cache import Cache
from samerun.store.threads import lazily
from samerun.store.tree import CHUNK, File, Spool


class WrongBytes(SamerunError):
    """An error for a download that is too long or does not have the expected hash."""


class Mirrors:
    """The user's conda, pip and cargo mirrors. Each one's settings are read at its first use."""

    def __init__(
        self, cache: Cache, locked_files: LockedFiles, note: Callable[[str], None]
    ) -> None:
        self._cache = cache
        self._locked_files = locked_files
        self.conda = lazily(lambda: Client(conda_mirror(), note))
        self.index = lazily(lambda: Index(Client(pip_mirror(), note), note))
        self.web = lazily(lambda: Client(_web(), note))
        self.cargo = lazily(
            lambda: Cargo(cache, find_cargo(cache, self.conda, self.download, note))
        )

    def fetch(self, package: Package) -> File:
        """Download a locked archive from the first address that serves it with the right hash."""
        if package.origin == "cargo":
            crate = Crate.of(package)
            return self.cargo().fetch([crate], [crate])[crate]
        client = self.conda() if package.origin == "conda" else self.index().client
        failures: list[SamerunError] = []
        for url in self._addresses(package, failures):
            try:
                if found := self.download_locked(client, url, package):
                    return found
            except (MirrorFailed, WrongBytes) as failure:
                failures.append(failure)
        if failures:
            raise failures[0]
        raise MirrorFailed(f"No mirror has the locked file {package.file}.", client.mirror.advice)

    def download(
        self, client: Client, url: str, sha256: str | None, size: int = MAX_ARCHIVE_BYTES
    ) -> File | None:
        """Download `url` into the cache, or return None for a 404.

        Raises WrongBytes if it is longer than `size`, or if `sha256` is given and does not match.
        """
        return client.get(url, lambda response: self._store(client, url, response, sha256, size))

    def serves(self, client: Client, url: str, package: Package) -> bool | None:
        """Whether `url` serves the locked bytes, which are then cached. None for a 404.

        It reads no more than the locked size, and nothing of a file that states another size.
        """

        def compare(response: httpx2.Response) -> bool:
            stated = response.headers.get("Content-Length")
            if stated in (None, str(package.size)) or package.size == MAX_ARCHIVE_BYTES:
                with suppress(WrongBytes):
                    self._store(client, url, response, package.sha256, package.size)
                    return True
            # A login page or a firewall's notice says nothing about the file.
            if re.search("html|json|xml", response.headers.get("Content-Type", "")):
                problem = f"The mirror answered with a page, and not with {package.file}."
                raise MirrorFailed(problem, client.mirror.advice_for(url))
            return False

        return client.get(url, compare)

    def download_locked(self, client: Client, url: str, package: Package) -> File | None:
        """Like `download`. The error for wrong bytes says if the files in them are right."""
        try:
            return self.download(client, url, package.sha256, package.size)
        except WrongBytes as error:
            copy = self._locked_files.digest(package) and self._wrong_copy(client, url, package)
            if not (copy and (finding := self._locked_files.compare(package, copy))):
                raise
            problem = (
                f"{package.file} has the SHA-256 {copy.sha256}, but must have {package.sha256}."
            )
            next_step = ACCEPT_REPACKED if finding == SAME_FILES else error.next_step
            raise WrongBytes(f"{problem} {finding}", next_step) from None

    def _store(
        self, client: Client, url: str, response: httpx2.Response, sha256: str | None, size: int
    ) -> File:
        def accept(observed: str) -> None:
            if sha256 not in (None, observed):
                raise _wrong(client, url, f"has the SHA-256 {observed}, but must have {sha256}")

        return self._cache.add(_bounded(client, url, response, size), accept)

    def _wrong_copy(self, client: Client, url: str, package: Package) -> File | None:
        """Download a refused file again, into the scratch folder, unless it is far too long."""

        def keep(response: httpx2.Response) -> File:
            with Spool(self._cache.scratch) as spool:
                return spool.add(_bounded(client, url, response, 4 * package.size + 2**20))

        try:
            copy = client.get(url, keep)
        except (MirrorFailed, WrongBytes):
            return None
        return copy if copy and copy.sha256 != package.sha256 else None

    def _addresses(self, package: Package, failures: list[SamerunError]) -> Iterator[str]:
        """Yield the URLs that may serve `package`. Errors of index pages go into `failures`."""
        if package.origin == "conda":
            yield from (
                f"{url}/{package.subdir}/{package.file}" for url in self.conda().mirror.urls
            )
            return
        for location in self.index().locations(package.name):
            try:
                links = self.index().page(location)
            except MirrorFailed as failure:
                failures.append(failure)
                # A locked file is known by its hash, so part of a page may be enough.
                links = self.index().cut_off_pages.get(location, [])
            yield from (
                link.url_without_fragment for link in links if link.filename == package.file
            )


def _web() -> Mirror:
    """The settings for a plan's `downloads`: the variables, and nothing of pip's or conda's."""
    return Mirror([], "", ca_paths=[*filter(None, [ca_variable()])], local_files=False)


def _bounded(client: Client, url: str, response: httpx2.Response, size: int) -> Iterator[bytes]:
    received = 0
    for chunk in response.iter_raw(CHUNK):
        received += len(chunk)
        if received > size:
            raise _wrong(
                client, url, f"is longer than {size} bytes, so its SHA-256 cannot be right"
            )
        yield chunk


def _wrong(client: Client, url: str, cause: str) -> WrongBytes:
    return WrongBytes(
        f"{client.mirror.name_of(url)} {cause}.",
        f"Do not trust this copy, from {client.mirror.place_of(url)}: try another mirror. If its "
        "publisher or the mirror really replaced the file, or compressed it anew, "
        "`samerun lock --update` accepts the new bytes.",
    )
