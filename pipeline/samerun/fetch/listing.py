"""Look up a package's records in a conda channel's index, be that whole or in shards."""

from contextlib import suppress

import rattler

from samerun.core.text import without_secrets
from samerun.fetch.client import Client, MirrorFailed
from samerun.fetch.conda_settings import public_channel
from samerun.fetch.repodata import Repodata
from samerun.store.cache import Cache
from samerun.store.threads import Memo, lazily

Records = list[rattler.RepoDataRecord]


class Listing:
    """The packages in one of a channel's folders. Each package's records are loaded once."""

    def __init__(self, client: Client, cache: Cache, url: str, subdir: str) -> None:
        self._advice = client.mirror.advice
        self._shown = without_secrets(f"{url}/{subdir}/")
        self._subdir = subdir
        self._channel = public_channel()
        self._repodata = Repodata(client, cache, f"{url}/{subdir}/")
        self._records = Memo[Records]()
        self._whole = lazily(self._open_whole)
        self.shards = self._repodata.shards()
        if self.shards is None:
            self._whole()

    def records(self, name: rattler.PackageName) -> Records:
        """Return the records of every version and build of the package `name`."""
        return self._records.get(name.normalized, lambda: self._load(name))

    def _load(self, name: rattler.PackageName) -> Records:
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
