"""Write a file whole or not at all."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes become `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".samerun-{secrets.token_hex(8)}.partial")
    nameless = _nameless_file(path.parent)
    try:
        with open(partial, "x+b") if nameless is None else open(nameless, "r+b") as stream:
            yield stream
            if nameless is not None:
                stream.flush()
                # Only when given a folder does Python call linkat, which follows this link.
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        os.replace(partial, path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _nameless_file(folder: Path) -> int | None:
    """Where the system has them: even SIGKILL leaves nothing of such a file."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def read_if_exists(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return None
