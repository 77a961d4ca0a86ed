"""Lock a file against other threads and processes. A lock ends when its process does."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold the lock `path` during the block. Its folder must exist.

    With `LOCK_NB` in `kind`, a lock that is taken raises `BlockingIOError` instead of waiting.
    """
    with open(path, "a+") as file:
        fcntl.flock(file, kind)
        yield
