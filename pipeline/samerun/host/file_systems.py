"""Say how a host, and the disk that a folder lies on, report edits."""

import os
import sys
from contextlib import suppress
from pathlib import Path

# Others, such as NFS, 9p, FUSE and virtiofs, can be edited without this kernel's knowledge.
LOCAL_FILE_SYSTEMS = {
    *("bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"),
}


def watches_whole_trees() -> bool:
    """Whether one watch covers all below a folder at no cost. Linux needs one for each folder."""
    return sys.platform in ("darwin", "win32")


def may_hide_edits(folder: str) -> bool:
    """Whether a file in `folder` may change without the system's telling."""
    if sys.platform == "win32":
        return folder.startswith("\\\\")  # a share, as that of WSL
    if sys.platform == "darwin":
        return folder.startswith("/Volumes/")
    with suppress(OSError):
        return file_system(folder) not in LOCAL_FILE_SYSTEMS
    return False


def file_system(path: str) -> str | None:
    """The type of the file system that holds `path`, such as "ext4", or None if it is unknown."""
    if sys.platform != "linux":
        return None
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        # The mount's id is used, since a btrfs subvolume's device number is in no table.
        about = Path(f"/proc/self/fdinfo/{descriptor}").read_text().split()
        mount = about[about.index("mnt_id:") + 1]
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").split("\n")
    except (OSError, ValueError):
        return None
    finally:
        os.close(descriptor)
    lines = (line for line in mounts if line.startswith(f"{mount} "))
    return next((line.partition(" - ")[2].partition(" ")[0] for line in lines), None)
