"""A conda channel as the solver sees it, read through samerun's own client.

rattler's client has no setting for a client certificate, and takes its authorities from the
process's environment. So rattler gets records from here, and opens no connection itself.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import rattler
from rattler.config import Config

from samerun.core.text import without_secrets
from samerun.fetch.client import Client, MirrorFailed
from samerun.fetch.conda_settings import public_channel
from samerun.fetch.repodata import Repodata
from samerun.fetch.transport import CONNECTIONS
from samerun.store.cache import Cache
from samerun.store.threads import Memo, in_parallel, lazily

_Records = list[rattler.RepoDataRecord]


class _Listing:
    """The packages in one of a channel's folders. Each package's records are loaded once."""

    def __init__(self, client: Client, cache: Cache, url: str, subdir: str) -> None:
        self._advice = client.mirror.advice
        self._shown = without_secrets(f"{url}/{subdir}/")
        self._subdir = subdir
        self._channel = public_channel()
        self._repodata = Repodata(client, cache, f"{url}/{subdir}/")
        self._records = Memo[_Records]()
        self._whole = lazily(self._open_whole)
        self.shards = self._repodata.shards()
        if self.shards is None:
            self._whole()

    def records(self, name: rattler.PackageName) -> _Records:
        return self._records.get(name.normalized, lambda: self._load(name))

    def _load(self, name: rattler.PackageName) -> _Records:
        if self.shards is not None:
            if name.normalized not in self.shards:
                return []
            if shard := self._repodata.shard(self.shards[name.normalized]):
                with suppress(OSError):
                    part = rattler.SparseRepoData.from_bytes(self._channel, self._subdir, shard)
                    return part.load_records(name)
        # A mirror may have copied the list of shards without the shards, or have unreadable ones.
        whole = self._whole()
        try:
            return whole.load_records(name) if whole else []
        except OSError:
            raise self._malformed() from None

    def _open_whole(self) -> rattler.SparseRepoData | None:
        if path := self._repodata.whole():
            try:
                return rattler.SparseRepoData(self._channel, self._subdir, path)
            except OSError:
                path.unlink(missing_ok=True)
                raise self._malformed() from None
        if self._subdir == "noarch" or self.shards:  # every channel has noarch
            raise MirrorFailed(f"{self._shown} has no repodata.json.", self._advice)
        return None

    def _malformed(self) -> MirrorFailed:
        return MirrorFailed(f"{self._shown} did not answer with a conda index.", self._advice)


class ChannelSource:
    """A channel in the form of rattler's `RepoDataSource`. Use it in a `with` block."""

    def __init__(self, client: Client, cache: Cache, url: str, subdirs: list[str]) -> None:
        def listing(subdir: str) -> _Listing:
            found: _Listing = client.listings.get(
                f"{url}/{subdir}", lambda: _Listing(client, cache, url, subdir)
            )
            return found

        self._listings = dict(zip(subdirs, in_parallel(listing, subdirs, 2), strict=True))
        self._threads = ThreadPoolExecutor(CONNECTIONS)
        self._failure: Exception | None = None
        # rattler insists on a client. This one is never used, and unlike the default one it does
        # not load authorities, which fails on a system that has none.
        unused = rattler.Client.from_config(Config.from_toml("tls-no-verify = true"))
        self.gateway = rattler.Gateway(cache_dir=cache.scratch, client=unused)

    def __enter__(self) -> "ChannelSource":
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        if self._failure:  # rattler passes on only its text
            raise self._failure from None

    async def fetch_package_records(
        self, platform: rattler.Subdir, name: rattler.PackageName
    ) -> _Records:
        """Return the records of the package `name` in one folder."""
        listing = self._listings[str(platform)]
        try:
            if name.normalized not in (listing.shards or ()):
                return listing.records(name)
            return await asyncio.wrap_future(self._threads.submit(listing.records, name))
        except Exception as failure:
            self._failure = self._failure or failure
            raise

    def package_names(self, platform: rattler.Subdir) -> list[str]:
        """Return no names. rattler needs them only for patterns, which a plan cannot hold."""
        return []
