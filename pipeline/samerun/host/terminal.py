"""Tell a terminal from a file or pipe, and read and write either byte by byte."""

import errno
import io
import locale
import os
import select
import sys
from typing import IO, Any, TextIO


def is_terminal(stream: IO[Any] | None) -> bool:
    """Whether `stream` is a terminal. On Windows, `isatty` also says so of NUL."""
    if not (stream and stream.isatty()):
        return False
    if sys.platform == "win32":
        with open(stream.fileno(), "rb" if stream.readable() else "wb", 0, closefd=False) as raw:
            return not isinstance(raw, io.FileIO)
    return True


def output_encoding(stream: TextIO) -> str:
    """The encoding that the reader of a standard stream expects."""
    if os.environ.get("PYTHONIOENCODING"):
        return stream.encoding
    if sys.platform == "win32":
        return "utf-8"  # as Git does. For a pipe or file, Python would take an old code page
    return locale.getencoding() if sys.flags.utf8_mode else stream.encoding


def open_unbuffered(descriptor: int, mode: str) -> Any:
    """A raw stream. Unlike `os.read` and `os.write`, it speaks UTF-8 with Windows' console."""
    return open(descriptor, mode, buffering=0, closefd=False)


def write_some(raw: Any, data: bytes | memoryview) -> int:
    """Write at least a part of `data`. Raises `BrokenPipeError` if the reader has gone."""
    try:
        while (written := raw.write(data)) is None:
            select.select([], [raw], [])  # another program made the pipe non-blocking
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise
    return int(written)
