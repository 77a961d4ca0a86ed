"""List files as they lie on disk, whatever Git thinks of them. No file is read."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from samerun.core.patterns import matches_path
from samerun.host.links import is_real_folder

_NEVER_ENTERED = {".git", "__pycache__"}
# What tools, editors and operating systems leave in a project. A folder's path ends in a slash.
_CLUTTER_ANYWHERE = re.compile(
    r"(\.git|__pycache__|__pypackages__|htmlcov|.*\.egg-info|.*\.dSYM)/?"
    r"|\.(.*cache|hypothesis|ipynb_checkpoints|tox|nox|eggs|benchmarks|idea|vscode)/"
    r"|\.DS_Store|\._.*|Thumbs\.db|[Dd]esktop\.ini|\.directory"
    r"|.*(~|\.(py[co]|o|sw[a-p]|bak|orig|rej|log))|\.#.*|#.*#|\.coverage(\..*)?|coverage\.xml"
)
_CLUTTER_BY_PLACE = re.compile(
    r"\..*|(docs?/(.*/)?_build|docs?/build)/"
    r"|(dist|wheelhouse)/[^/]*\.(whl|tar\.gz|zip|egg)|dist/\.gitignore"
)
_MARKS_OF_CLUTTER = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".rustc_info.json"}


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
        if not is_real_folder(entry):
            yield below + entry.name
        elif is_fixed or not os.path.exists(f"{entry.path}/pyvenv.cfg"):
            yield from _walk(root, wanted, f"{below}{entry.name}/")


def files_without_clutter(root: Path, skips_folder: Callable[[str], bool]) -> Iterator[str]:
    """Yield the files of the project in `root`, less virtualenvs, caches, reports and backups."""
    ahead = [("", False)]
    while ahead:
        below, is_in_package = ahead.pop()
        entries = []
        with suppress(OSError):  # a back end could not read that folder either
            entries = list(os.scandir(root / below))
        if below and any(entry.name in _MARKS_OF_CLUTTER for entry in entries):
            continue
        is_in_package |= any(entry.name == "__init__.py" for entry in entries)
        for entry in entries:
            if entry.name == "node_modules" and not is_in_package:
                continue
            is_folder = is_real_folder(entry)
            name = f"{entry.name}/" if is_folder else entry.name
            if _CLUTTER_ANYWHERE.fullmatch(name) or _CLUTTER_BY_PLACE.fullmatch(below + name):
                continue
            if not is_folder:
                yield below + name
            elif not skips_folder(below + entry.name):
                ahead.append((below + name, is_in_package))
