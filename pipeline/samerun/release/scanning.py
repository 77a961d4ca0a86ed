"""Search a file for secrets, also inside the archives that it may be."""

import bz2
import errno
import gzip
import hashlib
import io
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from samerun.errors import NO_ROOM
from samerun.release.secrets import KeyWatch
from samerun.reporting.secrets import LONGEST_SECRET, RouteKeys, kind_of_file, secrets_in
from samerun.store.tree import CHUNK, read_chunks

SIGNING_KEY = "the signing key"
UNSEARCHABLE = "an archive that is too large or too deeply nested to search"

_DEEPEST = 8  # a .tar.gz counts twice
_ALWAYS_UNPACKED = 2**29  # an archive may unpack to this, and to `_GROWTH` times its own size
_GROWTH = 100
_COST_OF_A_MEMBER = 1024
_UTF16 = re.compile(rb"\xff\xfe|\xfe\xff|(?=\0?([^\0]\0){8})")
_ZIP = b"PK\3\4"
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, lzma.LZMAError, zlib.error),
    *(EOFError, RuntimeError, ValueError, OverflowError, OSError),
)

Members = Iterator[tuple[str, IO[bytes]]]


class Secret(NamedTuple):
    """A secret in a file. `digest` tells it from other secrets."""

    kind: str
    digest: bytes
    line: int | None = None
    member: str = ""  # its path in the archive, if the file is one
    source: str = ""  # as in `Found`


class _TooLarge(Exception):
    """The exception that ends the search of an archive."""


class Scanner:
    """A searcher for secrets and the user's own keys. It unpacks archives to `scratch`."""

    def __init__(self, key: KeyWatch, scratch: Path, route_keys: RouteKeys | None = None) -> None:
        self._key = key
        self._route_keys = route_keys or RouteKeys({})
        self._scratch = scratch
        self._room = 0
        self._by_content: dict[bytes, tuple[Secret, ...]] = {}

    def scan(self, path: str, size: int, chunks: Iterable[bytes]) -> list[Secret]:
        """The secrets in the file `path`, each once."""
        self._room = _ALWAYS_UNPACKED + _GROWTH * size
        found: dict[tuple[bytes, str], Secret] = {}
        try:
            for secret in self._file(path, iter(chunks), 0):
                found.setdefault((secret.digest, secret.member), secret)
        except _TooLarge:
            return [*found.values(), Secret(UNSEARCHABLE, _digest(path.encode(errors="replace")))]
        return list(found.values())

    def _file(self, path: str, chunks: Iterator[bytes], depth: int) -> Iterator[Secret]:
        start = next(chunks, b"")
        chunks = self._counted(chain([start], chunks))
        unpack = _unpacker(start)
        if not (unpack or _ZIP in start):
            yield from self._plain(path, start, chunks)
            return
        with tempfile.TemporaryFile(dir=self._scratch) as copy:
            copy.writelines(chunks)
            is_all_archive = False
            with _passing_damage():
                yield from self._archive(path, copy, unpack or _zip_members, depth)
                is_all_archive = bool(unpack)
            if not is_all_archive:  # a ZIP file may follow a script, as in a .pyz
                copy.seek(0)
                yield from self._plain(path, start, read_chunks(copy))

    def _plain(self, path: str, start: bytes, chunks: Iterator[bytes]) -> Iterator[Secret]:
        if mark := _UTF16.match(start):  # as PowerShell saves text
            start = start[mark.end() :].replace(b"\0", b"")
            chunks = (chunk.replace(b"\0", b"") for chunk in chunks)
        if kind := kind_of_file(path, start):
            yield Secret(kind, _digest(start))
        head = [next(chunks, b"")]
        if len(start) < CHUNK // 2:
            head.append(next(filter(None, chunks), b""))
        if head[1:] == [b""]:
            yield from self._whole_text(head[0])
        else:
            yield from self._text(chain(head, chunks))

    def _whole_text(self, text: bytes) -> tuple[Secret, ...]:
        """Search a small file, once. A project's sources come again in its sdist and its wheels."""
        if (digest := _digest(text)) not in self._by_content:
            self._by_content[digest] = tuple(self._text([text]))
        return self._by_content[digest]

    def _archive(
        self, path: str, stream: IO[bytes], unpack: Callable[[IO[bytes]], Members], depth: int
    ) -> Iterator[Secret]:
        if depth >= _DEEPEST:
            raise _TooLarge
        stream.seek(0)
        for name, content in unpack(stream):
            self._room -= _COST_OF_A_MEMBER
            inner = name or path.rpartition(".")[0]
            for secret in self._file(inner, _readable_chunks(content), depth + 1):
                yield secret._replace(member="/".join(filter(None, (name, secret.member))))

    def _text(self, chunks: Iterable[bytes]) -> Iterator[Secret]:
        """Search a stream. A match near a piece's end is left to the next, which has it all."""
        text = b""
        line = 1
        for chunk in chain(filter(None, chunks), [b""]):
            text += chunk
            end = max(len(text) - LONGEST_SECRET, 0) if chunk else len(text)
            if not end:
                continue
            if self._key.is_in(text):
                yield Secret(SIGNING_KEY, b"")
            counted = 0
            secrets = [*secrets_in(text), *self._route_keys.found_in(text)]
            for found in sorted(secrets, key=lambda found: found.start):
                if found.start < end:
                    line += text.count(b"\n", counted, found.start)
                    counted = found.start
                    yield Secret(found.kind, _digest(found.value), line, source=found.source)
            line += text.count(b"\n", counted, end)
            text = text[end:]

    def _counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._room -= len(chunk)
            if self._room < 0:
                raise _TooLarge
            yield chunk


@contextmanager
def _passing_damage() -> Iterator[None]:
    """End the block quietly at a damaged or encrypted part. Test data may be so on purpose."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in (*NO_ROOM, errno.EIO):
            raise


def _readable_chunks(member: Any) -> Iterator[bytes]:
    """The bytes of an archive's member up to any damage, since other tools unpack those too."""
    chunk = bytearray()
    with _passing_damage():
        while piece := member.read1(io.DEFAULT_BUFFER_SIZE):
            chunk += piece
            if len(chunk) >= CHUNK:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk)


def _digest(value: bytes) -> bytes:
    return hashlib.sha256(value).digest()


def _unpacker(start: bytes) -> Callable[[IO[bytes]], Members] | None:
    if start.startswith(_ZIP):
        return _zip_members
    if start[257:262] == b"ustar":
        return _tar_members
    opener: Any
    for mark, opener in ((rb"\x1f\x8b\x08", gzip), (rb"BZh\d1AY", bz2), (rb"\xfd7zXZ\0", lzma)):
        if re.match(mark, start):
            return lambda stream: iter([("", opener.open(stream))])
    return None


def _zip_members(stream: IO[bytes]) -> Members:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            with _passing_damage(), archive.open(member) as content:
                yield member.filename, content


def _tar_members(stream: IO[bytes]) -> Members:
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content
