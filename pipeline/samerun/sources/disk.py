"""List files as they lie on disk, whatever Git thinks of them. No file is read."""

import os
from collections.abc import Iterator
from pathlib import Path

from samerun.core.patterns import matches_path

_NEVER_ENTERED = {".git", "__pycache__"}


def files_on_disk(root: Path, pattern: str) -> list[str]:
    """The files and links below `root` that match `pattern`. No link to a folder is followed."""
    wanted = [part for part in pattern.split("/") if part not in ("", ".")]
    return sorted(path for path in _walk(root, wanted, "") if matches_path(pattern, path))


def _walk(root: Path, wanted: list[str], below: str) -> Iterator[str]:
    depth = below.count("/")
    is_fixed = depth < len(wanted) and "**" not in wanted[: depth + 1]
    for entry in list(os.scandir(root / below)):
        if entry.name in _NEVER_ENTERED:
            continue
        if is_fixed and not matches_path(wanted[depth], entry.name):
            continue
        if not entry.is_dir(follow_symlinks=False):
            yield below + entry.name
        elif is_fixed or not os.path.exists(f"{entry.path}/pyvenv.cfg"):
            yield from _walk(root, wanted, f"{below}{entry.name}/")
