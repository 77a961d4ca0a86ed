"""Recognise and read links, whose targets have forward slashes in a tree on every host.

A junction of Windows counts as a link. `lstat` calls it a folder, but it may lead anywhere.
"""

import os
import stat
import sys
import tempfile
from pathlib import Path

_JUNCTION = 0xA0000003  # IO_REPARSE_TAG_MOUNT_POINT, which `stat` has only on Windows


def is_link_status(status: os.stat_result) -> bool:
    """Whether this result of `lstat` is that of a link."""
    if sys.platform == "win32" and getattr(status, "st_reparse_tag", 0) == _JUNCTION:
        return True
    return stat.S_ISLNK(status.st_mode)


def is_link(path: str | Path) -> bool:
    try:
        return is_link_status(os.lstat(path))
    except (OSError, ValueError):
        return False


def is_real_folder(entry: os.DirEntry[str]) -> bool:
    """Whether a folder's entry is a folder, and no link to one."""
    if not entry.is_dir(follow_symlinks=False):
        return False
    return sys.platform != "win32" or not is_link_status(entry.stat(follow_symlinks=False))


def read_link(path: str | Path) -> str:
    return os.readlink(path).replace(os.sep, "/")


def holds_links(folder: Path) -> bool:
    """Whether links can be made in `folder`, and lead where they would on Linux.

    Windows lets few users make any, and would take a target such as `C:x` for another place.
    """
    if sys.platform == "win32":
        return False
    with tempfile.TemporaryDirectory(dir=folder, prefix=".samerun-") as probe:
        try:
            os.symlink("target", f"{probe}/link")
        except OSError:
            return False
    return True
