"""Download archives from the user's pip and conda mirrors into the cache."""

from collections.abc import Iterator

import httpx2

from samerun.core.formats.locks import Package
from samerun.core.text import without_secrets
from samerun.errors import SamerunError
from samerun.fetch.client import Client, MirrorFailed
from samerun.fetch.index import Index
from samerun.fetch.settings import conda_mirror, pip_mirror
from samerun.store.cache import Cache
from samerun.store.threads import lazily
from samerun.store.tree import CHUNK, File

MAX_ARCHIVE_BYTES = 8 * 2**30


class WrongBytes(SamerunError):
    """An error for a download that is too long or does not have the expected hash."""


class Mirrors:
    """The user's conda and pip mirrors. The settings of each are read when it is first used."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.conda = lazily(lambda: Client(conda_mirror()))
        self.index = lazily(lambda: Index(Client(pip_mirror())))

    def fetch(self, package: Package) -> File:
        """Download a locked archive from the first address that serves it with the right hash."""
        client = self.conda() if package.origin == "conda" else self.index().client
        failures: list[SamerunError] = []
        for url in self._addresses(package, failures):
            try:
                if found := self.download(client, url, package.sha256, package.size):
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

        def wrong(cause: str) -> WrongBytes:
            return WrongBytes(
                f"{without_secrets(url)} {cause}.",
                "Do not trust this copy: try another mirror. If its publisher really replaced "
                "the file, `samerun lock --update` accepts the new bytes.",
            )

        def accept(observed: str) -> None:
            if sha256 not in (None, observed):
                raise wrong(f"has the SHA-256 {observed}, but must have {sha256}")

        def bounded(response: httpx2.Response) -> Iterator[bytes]:
            received = 0
            for chunk in response.iter_raw(CHUNK):
                received += len(chunk)
                if received > size:
                    raise wrong(f"is longer than {size} bytes, so its SHA-256 cannot be right")
                yield chunk

        return client.get(url, lambda response: self._cache.add(bounded(response), accept))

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
            else:
                yield from (
                    link.url_without_fragment for link in links if link.filename == package.file
                )
