"""Locks against other threads and processes. A lock ends when its process does."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.platform == "win32":
    import filelock
else:
    import fcntl


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Lock the file at `path` during the block. Its folder must exist.

    Without `wait`, a lock that is taken raises `BlockingIOError`. Windows gets no `shared` locks,
    so ask for one only for a moment, and never inside another.
    """
    with open(path, "a+b") as file, _holding(file.fileno(), shared, wait):
        yield


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Lock `folder` during the block, and leave no file in it."""
    if sys.platform == "win32":  # it locks only files
        status = folder.stat()
        with locked(Path(tempfile.gettempdir(), f"samerun-{status.st_dev}-{status.st_ino}.lock")):
            yield
    else:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with _holding(descriptor, shared=False, wait=True):
                yield
        finally:
            os.close(descriptor)


@contextmanager
def _holding(descriptor: int, shared: bool, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":
        if not filelock.lock_descriptor(descriptor, blocking=wait, poll_interval=0.005):
            raise BlockingIOError
        try:
            yield
        finally:
            filelock.unlock_descriptor(descriptor)  # after `close`, Windows may take its time
    else:
        # filelock would poll, and has no shared lock of this kind.
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
        yield
