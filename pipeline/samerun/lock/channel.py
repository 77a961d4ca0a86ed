"""A conda channel as the solver sees it, read through samerun's own client.

rattler's client has no setting for a client certificate, and takes its authorities from the
process's environment. So rattler gets records from here, and opens no connection itself.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import rattler
from rattler.config import Config

from samerun.fetch.client import Client
from samerun.fetch.listing import Listing, Records
from samerun.fetch.transport import CONNECTIONS
from samerun.store.cache import Cache
from samerun.store.threads import in_parallel


class ChannelSource:
    """A channel in the form of rattler's `RepoDataSource`. Use it in a `with` block."""

    def __init__(self, client: Client, cache: Cache, url: str, subdirs: list[str]) -> None:
        def listing(subdir: str) -> Listing:
            found: Listing = client.listings.get(
                f"{url}/{subdir}", lambda: Listing(client, cache, url, subdir)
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
    ) -> Records:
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
