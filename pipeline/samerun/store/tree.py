"""Trees: sets of files and symbolic links by path, kept without unpacking them on the host.

A file is hashed as it is copied into a `Spool`, and only that copy is used afterwards. So a later
edit cannot change what runs, and neither can the host's umask or its rules for letter case.
"""

import hashlib
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from samerun.core.formats.manifest import Manifest

CHUNK = 2**20

# A file may be swapped after it was listed, so do not follow a link or block on a pipe.
READ_FLAGS = sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


@dataclass(frozen=True, slots=True)
class File:
    """A file's content and hash. The content is `size` bytes at `offset` in the file `holder`.

    The holder is usually a spool or an entry of the cache, and may hold many files.
    """

    sha256: str
    size: int
    executable: bool
    holder: Path
    offset: int = 0

    @property
    def mode(self) -> int:
        """The file's permissions, which depend only on whether it is executable."""
        return 0o755 if self.executable else 0o644

    def chunks(self) -> Iterator[bytes]:
        """Yield the content piece by piece, so that a large file is never all in memory."""
        with open(self.holder, "rb", buffering=0) as stream:
            stream.seek(self.offset)
            yield from read_exactly(stream, self.size)

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def tail(self, most: int) -> bytes:
        """The last `most` bytes."""
        skipped = max(self.size - most, 0)
        return replace(self, size=self.size - skipped, offset=self.offset + skipped).read()


@dataclass(frozen=True, slots=True)
class Link:
    """A symbolic link in a tree."""

    target: str


Tree = dict[str, File | Link]


class Spool(AbstractContextManager["Spool"]):
    """A temporary file that holds the contents of many files, one after another.

    Use it as a context manager, and read the files that `add` returned only after it is closed.
    Closing does not delete it, so give it a scratch folder.
    """

    def __init__(self, folder: Path) -> None:
        descriptor, name = tempfile.mkstemp(dir=folder, prefix="spool-")
        self._path = Path(name)
        self._stream = os.fdopen(descriptor, "wb", buffering=2**16)
        self._size = 0

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    def add(self, content: bytes | Iterable[bytes], executable: bool = False) -> File:
        """Append and hash `content`, and return the `File` that refers to it."""
        offset = self._size
        digest = hashlib.sha256()
        for chunk in [content] if isinstance(content, bytes) else content:
            digest.update(chunk)
            self._size += self._stream.write(chunk)
        return File(digest.hexdigest(), self._size - offset, executable, self._path, offset)


def read_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the rest of `stream` in chunks."""
    while chunk := stream.read(CHUNK):
        yield chunk


def read_file(path: str, likely_size: int) -> Iterator[bytes]:
    """Yield a regular file in chunks. For many small ones, it costs less than `open`."""
    descriptor = os.open(path, os.O_RDONLY | READ_FLAGS)
    try:
        wanted = min(likely_size + 1, CHUNK)
        while chunk := os.read(descriptor, wanted):
            yield chunk
            if len(chunk) == wanted:
                wanted = CHUNK
    finally:
        os.close(descriptor)


def read_exactly(stream: IO[bytes] | io.RawIOBase, size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes of `stream` in chunks, or raise EOFError if it ends early."""
    while size:
        chunk = stream.read(min(size, CHUNK))
        if not chunk:
            raise EOFError(f"{size} bytes are missing")
        size -= len(chunk)
        yield chunk


def manifest_of(tree: Tree) -> Manifest:
    """Describe `tree` by each file's hash, size and executable bit, and each link's target."""
    files = {path: _listed(node) for path, node in tree.items()}
    return Manifest.model_validate({"files": files})


def differing_paths(one: Tree, other: Tree) -> list[str]:
    """The paths that only one tree has, or at which their manifests would differ, in order."""
    differing = one.keys() ^ other.keys()
    for path, node in one.items():
        twin = other.get(path, node)
        if twin is not node and _listed(node) != _listed(twin):
            differing.add(path)
    return sorted(differing)


def _listed(node: File | Link) -> dict[str, object]:
    if isinstance(node, Link):
        return {"link": node.target}
    return {"sha256": node.sha256, "size": node.size, "executable": node.executable}


def files_of(tree: Tree) -> dict[str, File]:
    """Return the regular files of `tree`, without its links."""
    return {path: node for path, node in tree.items() if isinstance(node, File)}


def placed_in(folder: str, tree: Mapping[str, File | Link]) -> Tree:
    """Return `tree` moved into `folder`, so that "a.py" becomes "folder/a.py"."""
    start = f"{folder}/" if folder else ""
    return {start + path: node for path, node in tree.items()}


def found_in(folder: str, tree: Tree) -> Tree:
    """Return the part of `tree` below `folder`, so that "folder/a.py" becomes "a.py"."""
    start = f"{folder}/" if folder else ""
    return {path[len(start) :]: node for path, node in tree.items() if path.startswith(start)}


def folders_of(paths: Iterable[str]) -> set[str]:
    """Return every folder above these paths. For "a/b/c.py" those are "a" and "a/b"."""
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def sliding_windows(chunks: Iterable[bytes], overlap: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield each chunk with a search window: the previous `overlap` bytes, and then the chunk.

    Searching the windows finds a match that spans the border between two chunks.
    """
    window = b""
    for chunk in chunks:
        window = window[-overlap:] + chunk
        yield chunk, window
