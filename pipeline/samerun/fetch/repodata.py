"""Download a conda channel's index, whole or in shards (CEP 16), and keep it in the cache.

Each download is a plain file in the cache's `repodata` folder, named by a hash. An index has a
`.stamp` file beside it, with the headers that let the server answer "not modified".
"""

import bz2
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import httpx2
import msgpack  # type: ignore[import-untyped]
import rattler

from samerun.core.formats.digests import sha256_of
from samerun.core.text import without_secrets
from samerun.fetch.client import Client, Declined, MirrorFailed
from samerun.fetch.conda_settings import public_channel
from samerun.host.files import remove, when_free
from samerun.host.packages import CAN_REPLACE_MAPPED_FILES
from samerun.store.atomic import replacing, write_text
from samerun.store.cache import Cache
from samerun.store.stamps import mark_used, stamp_at
from samerun.store.threads import Memo, lazily
from samerun.store.tree import Spool

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_TOKEN_IN_PATH = re.compile(r"https?://[^/]*/.*?(?=[a-z-]*[A-Z0-9])([A-Za-z0-9]{12}|[0-9a-f-]{36})")
_MALFORMED = (ValueError, EOFError, TypeError, LookupError, AttributeError, zstd.ZstdError)

Records = list[rattler.RepoDataRecord]


class Listing:
    """The packages in one of a channel's folders. Each package's records are loaded once."""

    def __init__(self, client: Client, cache: Cache, url: str, subdir: str) -> None:
        self._advice = client.mirror.advice_for(url)
        self._shown = f"The channel's folder {subdir}"
        self._subdir = subdir
        self._channel = public_channel()
        self._repodata = _Repodata(client, cache, f"{url}/{subdir}/")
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
                if CAN_REPLACE_MAPPED_FILES:
                    return rattler.SparseRepoData(self._channel, self._subdir, path)
                content = when_free(path.read_bytes)
                return rattler.SparseRepoData.from_bytes(self._channel, self._subdir, content)
            except OSError:
                remove(path)
                raise self._malformed() from None
        if self._subdir == "noarch" or self.shards:  # every channel has noarch
            raise MirrorFailed(f"{self._shown} has no repodata.json.", self._advice)
        return None

    def _malformed(self) -> MirrorFailed:
        return MirrorFailed(f"{self._shown} did not answer with a conda index.", self._advice)


class _Repodata:
    """The index of one of a channel's folders, such as noarch. `url` ends in a slash."""

    def __init__(self, client: Client, cache: Cache, url: str) -> None:
        self._client = client
        self._cache = cache
        self._url = url

    def whole(self) -> Path | None:
        """Return a file with the whole repodata.json, or None if the channel lacks this folder."""
        # After a file that is cut off, only the plain one will do. A mirror's .bz2 may be older.
        with suppress(EOFError):
            for name in ("repodata.json.zst", "repodata.json.bz2"):
                with suppress(Declined, ValueError):  # some servers answer 403 for what they lack
                    if found := self._current(name):
                        return found
        return self._current("repodata.json")

    def shards(self) -> dict[str, str] | None:
        """Return the URL of each package's shard, or None if the server has no usable shards."""
        with suppress(Declined, *_MALFORMED):
            if found := self._current("repodata_shards.msgpack.zst"):
                index = msgpack.unpackb(when_free(found.read_bytes))
                base = urljoin(self._url, index["info"].get("shards_base_url", "")).rstrip("/")
                return {
                    name: f"{base}/{bytes(digest).hex()}.msgpack.zst"
                    for name, digest in index["shards"].items()
                }
        return None

    def shard(self, url: str) -> bytes | None:
        """Return a shard in the form of a repodata.json, or None if it is missing or wrong."""
        sha256 = url.rpartition("/")[2].partition(".")[0]
        path = self._place(f"shard-{sha256}")
        packed = b""
        with suppress(FileNotFoundError):
            when_free(lambda: os.utime(path))
            packed = when_free(path.read_bytes)
        with suppress(Declined, *_MALFORMED):
            if sha256_of(packed) != sha256:
                packed = self._client.get(url, httpx2.Response.read) or b""
                if sha256_of(packed) != sha256:
                    return None
                with replacing(path) as stream:
                    stream.write(packed)
                self._cache.grew(len(packed))
            return json.dumps(msgpack.unpackb(zstd.decompress(packed)), default=bytes.hex).encode()
        return None

    def _place(self, name: str) -> Path:
        # An index may repeat a token in its URL, and CI jobs share caches. So the index of a URL
        # with a secret lasts for only one command.
        if without_secrets(self._url) != self._url or _TOKEN_IN_PATH.match(self._url):
            return self._cache.scratch / "repodata" / name
        return self._cache.hold("repodata", name)

    def _current(self, name: str) -> Path | None:
        """Return the decompressed file `name`, downloading it unless the kept copy is current."""
        url = self._url + name
        path = self._place(sha256_of(url.encode()))
        headers = path.with_suffix(".stamp")

        def keep(response: httpx2.Response) -> Path:
            if response.status_code != 304:
                with Spool(self._cache.scratch) as spool:
                    body = spool.add(response.iter_bytes())
                # Many mirrors never answer "not modified", and send the same bytes each time.
                if known.get("made_from") != f"{body.sha256} {stamp_at(path)}":
                    remove(headers)
                    with replacing(path) as stream:
                        stream.writelines(_decompressed(body.chunks(), name))
                    self._cache.grew(path.stat().st_size)
                    known["made_from"] = f"{body.sha256} {stamp_at(path)}"
                remove(body.holder)
                known["conditions"] = {
                    condition: response.headers[header]
                    for header, condition in _CONDITIONS.items()
                    if header in response.headers
                }
            known.update(size=path.stat().st_size, fresh_until=time.time() + _lifetime(response))
            write_text(headers, json.dumps(known))
            return path

        with self._cache.lock(path.name):
            known: dict[str, Any] = {}
            with suppress(FileNotFoundError, *_MALFORMED):
                if (read := json.loads(headers.read_bytes()))["size"] == path.stat().st_size:
                    mark_used(headers)
                    known = read
            if time.time() < known.get("fresh_until", 0):
                return path
            accept = "application/json, */*" if name.endswith(".json") else "*/*"
            return self._client.get(url, keep, accept, known.get("conditions"))


def _decompressed(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Decompress the download of the file `name`. Raises ValueError or EOFError if damaged."""
    if name.endswith(".json"):
        yield from chunks
        return
    kind = zstd.ZstdDecompressor if name.endswith(".zst") else bz2.BZ2Decompressor
    reader = kind()
    for chunk in chunks:
        while chunk:
            reader = kind() if reader.eof else reader  # a file may hold several frames
            try:
                plain = reader.decompress(chunk)
            except (OSError, zstd.ZstdError) as error:
                raise ValueError(name) from error
            yield plain
            chunk = reader.unused_data if reader.eof else b""
    if not reader.eof:
        raise EOFError(name)


def _lifetime(response: httpx2.Response) -> int:
    """The seconds for which the server lets a response be used without asking again."""
    control = response.headers.get("Cache-Control", "")
    age = re.search(r"\bmax-age=(\d+)", control)
    return int(age[1]) if age and not re.search("no-cache|no-store", control) else 0
