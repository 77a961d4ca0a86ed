"""Read small files, and write files atomically so that no reader sees a half-written one."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from samerun.errors import NO_ROOM
from samerun.host.files import give_name, open_nameless, replace, when_free


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".samerun-{secrets.token_hex(8)}.partial")
    nameless = open_nameless(path.parent)
    try:
        with (
            writing_to(path),
            open(partial, "x+b") if nameless is None else open(nameless, "r+b") as stream,
        ):
            yield stream
            if nameless is not None:
                stream.flush()
                give_name(nameless, partial)
        replace(partial, path)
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


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically as UTF-8, and create its folder if needed."""
    with replacing(path) as stream:
        stream.write(text.encode())


def read_if_exists(path: Path) -> str | None:
    """Return the file's text with undecodable bytes replaced, or None if it does not exist."""
    try:
        return when_free(lambda: path.read_text("utf-8", "replace"))
    except FileNotFoundError:
        return None


def read_at_most(path: Path, size: int) -> bytes:
    """The file's first `size` bytes. To detect an oversized file, ask for the limit plus one."""
    with open(path, "rb") as stream:
        return stream.read(size)
