"""Create, replace, flush and remove files with the same effect on every host."""

import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

if sys.platform == "darwin":
    import fcntl

T = TypeVar("T")

BINARY = getattr(os, "O_BINARY", 0)  # without it, `os.open` on Windows converts line ends

_BUSY_SECONDS = 5


def when_free(action: Callable[[], T]) -> T:
    """Return `action()`, and wait a little if Windows says that its file is in use.

    There, no file can be replaced or removed while another run or a virus scanner reads it, nor be
    opened while it is being replaced.
    """
    deadline = time.monotonic() + _BUSY_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        time.sleep(0.01)
    return action()


def replace(source: str | Path, target: str | Path) -> None:
    """Move `source` to `target`, in place of any file there."""
    when_free(lambda: os.replace(source, target))


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there. Of a folder, all that can go."""
    if not path.is_dir() or path.is_symlink():
        when_free(lambda: path.unlink(missing_ok=True))
    elif sys.platform == "win32":
        shutil.rmtree(path, onerror=_remove_read_only)
    else:
        shutil.rmtree(path, ignore_errors=True)


def _remove_read_only(_function: object, path: str, _error: object) -> None:
    """Windows keeps a read-only file, such as each of Git's objects."""
    with suppress(OSError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            os.chmod(path, stat.S_IWRITE)
            os.unlink(path)


def open_nameless(folder: Path) -> int | None:
    """Open an O_TMPFILE in `folder` if the system can, since even SIGKILL leaves none behind."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def give_name(nameless: int, path: Path) -> None:
    """Make a file of `open_nameless` appear at `path`."""
    # `src_dir_fd` makes Python call linkat, which follows the /proc link to the file.
    os.link(f"/proc/self/fd/{nameless}", path, src_dir_fd=nameless)


def sync_file(descriptor: int) -> None:
    """Make what was written survive a loss of power."""
    if sys.platform == "darwin":  # its `fsync` leaves the data in the drive's memory
        with suppress(OSError):  # some file systems cannot do more
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the folder's new names survive a loss of power. On Windows, `sync_file` does that."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def has_inotify() -> bool:
    """Whether the system reports a change of a file before the call that made it returns."""
    return sys.platform == "linux"


def size_on_disk(status: os.stat_result) -> int:
    """The bytes that a file takes. Windows does not say, so its usual block of 4 KiB is assumed."""
    if sys.platform == "win32":
        return status.st_size + -status.st_size % 4096
    return max(status.st_size, status.st_blocks * 512)
