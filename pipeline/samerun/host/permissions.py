"""A file's permissions, which some disks do not have.

Windows has no executable bit, and Python guesses it there from a name's suffix. On exFAT, and on a
drive of Windows as WSL mounts it, every file looks executable.
"""

import errno
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NO_PERMISSIONS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP)
_by_device: dict[int, bool] = {}


def looks_executable(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IXUSR)


def has_executable_bits(folder: Path, is_suspect: bool) -> bool:
    """Whether the disk of `folder` tells executable files from others.

    Finding out may change the folder's time. So it is done once, and only if the disk `is_suspect`,
    because files look executable that seldom are.
    """
    if sys.platform == "win32":
        return False
    if not is_suspect:
        return True
    device = folder.stat().st_dev
    if device not in _by_device:
        with suppress(OSError), tempfile.TemporaryFile(dir=folder, prefix=".samerun-") as probe:
            _by_device[device] = not looks_executable(os.fstat(probe.fileno()))
    return _by_device.get(device, True)


@contextmanager
def replaceable(file: Path) -> Iterator[None]:
    """Let a read-only file be replaced or removed, as on Linux. What is then there is read-only."""
    if sys.platform != "win32" or not file.is_file() or os.access(file, os.W_OK):
        yield
        return
    file.chmod(stat.S_IWRITE)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            file.chmod(stat.S_IREAD)


def set_permissions(descriptor: int, mode: int) -> None:
    """Give an open file these permissions, if its disk has any."""
    if sys.platform != "win32":
        try:
            os.fchmod(descriptor, mode)
        except OSError as error:
            if error.errno not in _NO_PERMISSIONS:
                raise
