"""Sets of files that never lie unpacked on the host.

A file is hashed as it is copied into a spool, and only that copy is used afterwards. So neither
a later edit, nor the host's umask or letter case rules, can change what runs.
"""

import hashlib
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from samerun.core.formats.manifest import FileEntry, LinkEntry, Manifest

CHUNK = 2**20


@dataclass(frozen=True, slots=True)
class File:
    """`size` bytes that lie in `holder` from `offset` on."""

    sha256: str
    size: int
    executable: bool
    holder: Path
    offset: int = 0

    @property
    def mode(self) -> int:
        return 0o755 if self.executable else 0o644

    def chunks(self) -> Iterator[bytes]:
        with open(self.holder, "rb", buffering=0) as stream:
            stream.seek(self.offset)
            yield from read_exactly(stream, self.size)

    def read(self) -> bytes:
        return b"".join(self.chunks())


@dataclass(frozen=True, slots=True)
class Link:
    target: str


Tree = dict[str, File | Link]


class Spool:
    """One growing file that holds many. Read its files only once it is closed."""

    def __init__(self, folder: Path) -> None:
        descriptor, name = tempfile.mkstemp(dir=folder, prefix="spool-")
        self._path = Path(name)
        self._stream = os.fdopen(descriptor, "wb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    def add(self, content: bytes | Iterable[bytes], executable: bool = False) -> File:
        offset = self._stream.tell()
        digest = hashlib.sha256()
        for chunk in [content] if isinstance(content, bytes) else content:
            digest.update(chunk)
            self._stream.write(chunk)
        size = self._stream.tell() - offset
        return File(digest.hexdigest(), size, executable, self._path, offset)


def read_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK):
        yield chunk


def read_exactly(stream: IO[bytes] | io.RawIOBase, size: int) -> Iterator[bytes]:
    while size:
        chunk = stream.read(min(size, CHUNK))
        if not chunk:
            raise EOFError(f"{size} bytes are missing")
        size -= len(chunk)
        yield chunk


def manifest_of(tree: Tree) -> Manifest:
    return Manifest(
        files={
            path: LinkEntry(link=node.target)
            if isinstance(node, Link)
            else FileEntry(sha256=node.sha256, size=node.size, executable=node.executable)
            for path, node in tree.items()
        }
    )


def files_of(tree: Tree) -> dict[str, File]:
    return {path: node for path, node in tree.items() if isinstance(node, File)}


def placed_in(folder: str, tree: Mapping[str, File | Link]) -> Tree:
    return {f"{folder}/{path}": node for path, node in tree.items()}


def found_in(folder: str, tree: Tree) -> Tree:
    start = f"{folder}/"
    return {path[len(start) :]: node for path, node in tree.items() if path.startswith(start)}


def folders_of(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def sliding_windows(chunks: Iterable[bytes], overlap: int) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk, and a window to search: the chunk after the last `overlap` bytes before it."""
    window = b""
    for chunk in chunks:
        window = window[-overlap:] + chunk
        yield chunk, window
