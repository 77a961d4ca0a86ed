"""Read small files, and write files atomically so that no reader sees a half-written one."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from samerun.errors import NO_ROOM


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".samerun-{secrets.token_hex(8)}.partial")
    nameless = _nameless_file(path.parent)
    try:
        with (
            writing_to(path),
            open(partial, "x+b") if nameless is None else open(nameless, "r+b") as stream,
        ):
            yield stream
            if nameless is not None:
                stream.flush()
                # `src_dir_fd` makes Python call linkat, which follows the /proc link to the file.
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Name `path` in the error for a full disk. An error of `write` itself names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            error.filename = error.filename2 or error.filename or str(path)
        raise


def _nameless_file(folder: Path) -> int | None:
    """Open an O_TMPFILE in `folder` if the system can, since even SIGKILL leaves none behind."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically as UTF-8, and create its folder if needed."""
    with replacing(path) as stream:
        stream.write(text.encode())


def read_if_exists(path: Path) -> str | None:
    """Return the file's text with undecodable bytes replaced, or None if it does not exist."""
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return None


def read_at_most(path: Path, size: int) -> bytes:
    """The file's first `size` bytes. To detect an oversized file, ask for the limit plus one."""
    with open(path, "rb") as stream:
        return stream.read(size)
