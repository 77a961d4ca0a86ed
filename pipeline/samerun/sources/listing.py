"""List the files of a folder in Git, by the names that they have in a checkout on Linux."""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from samerun.host.links import is_link, is_link_status, read_link
from samerun.host.names import folded, is_possible
from samerun.host.paths import decode_names
from samerun.sources.git import git
from samerun.sources.work_trees import WorkTree, work_tree
from samerun.store.tree import folders_of

# Bytecode, what the file managers of macOS and Windows leave in a folder, and what editors do.
_LITTER = re.compile(
    r"(^|/)(__pycache__/|(\.DS_Store|Thumbs\.db|desktop\.ini)$)"
    r"|(^|/)(\.#|(#[^/]*#|\.[^/]*\.(sw[a-px]|kate-swp))$)|(~|___jb_(tmp|old)___)$"
)


class Listed(NamedTuple):
    """A file that exists and that Git does not ignore."""

    is_tracked: bool
    checkout: WorkTree  # which may be a submodule
    name: str  # in that checkout
    place: str  # its whole path on disk
    link: str | None = None  # its target, if it is a link
    fault: str | None = None  # why this disk cannot hold it, though Git tracks it
    status: os.stat_result | None = None  # as it was listed, if it is a regular file


def behind_link(root: Path, folder: str) -> bool:
    """Whether `folder`, or a folder between it and `root`, is a link."""
    return any(is_link(f"{root}/{above}") for above in folders_of([f"{folder}/"]))


def list_files(root: Path) -> dict[str, Listed]:
    """The files below `root`, with those of submodules, by path from there."""
    top, start = work_tree(root) or (root, "")
    checkout = WorkTree(top)
    start = f"{checkout.spelled(start[:-1])}/" if start else ""
    entries = cache(partial(_entries, root))
    known = _ask_git(root, checkout, start)
    twins = _twins(root, known, entries)
    # Git still lists the files of a folder that a link has replaced.
    is_behind_link = cache(partial(behind_link, root))
    files: dict[str, Listed] = {}
    for path, (is_tracked, on_disk) in known.items():
        place, name = f"{root}/{on_disk}", start + path
        if path in twins or not is_possible(path):
            fault = "Windows allows no such name"
            if path in twins:
                fault = f"{twins[path]} differs only in letter case or Unicode form"
            if is_tracked:
                files[path] = Listed(True, checkout, name, place, fault=fault)
            continue
        if not (status := _status(place)) and (checkout.ignores_case or checkout.composes_names):
            on_disk = _respelled(path, checkout, start, entries)
            status = _status(place := f"{root}/{on_disk}")
        if not status or is_behind_link(on_disk.rpartition("/")[0]):
            continue
        if is_link_status(status):
            files[path] = Listed(is_tracked, checkout, name, place, read_link(place))
        elif stat.S_ISREG(status.st_mode):
            link = checkout.link_in_file(name, place)
            files[path] = Listed(is_tracked, checkout, name, place, link, None, status)
        elif not stat.S_ISDIR(status.st_mode):
            files[path] = Listed(is_tracked, checkout, name, place)
        elif os.path.exists(f"{place}/.git"):
            for below, file in list_files(Path(place)).items():
                files[f"{path}/{below}"] = file._replace(is_tracked=is_tracked and file.is_tracked)
        elif not os.listdir(place):
            files[path] = Listed(is_tracked, checkout, name, place)
    return files


def _ask_git(root: Path, checkout: WorkTree, start: str) -> dict[str, tuple[bool, str]]:
    """For each file that is not ignored, whether Git tracks it, and its likely path on disk."""
    listing = git(root, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    rows = decode_names(listing).split("\0")[:-1]
    tracked = [row[2:] for row in rows if row[0] != "?"]
    untracked = [row[2:].rstrip("/") for row in rows if row[0] == "?"]
    if start and (checkout.ignores_case or checkout.composes_names):
        # Git looks for the folder in the index by its name on disk.
        tracked = [name[len(start) :] for name in checkout.index if name.startswith(start)]
    virtualenvs = tuple(
        path.removesuffix("pyvenv.cfg") for path in untracked if path.endswith("/pyvenv.cfg")
    )
    known = {path: (True, path) for path in tracked}
    for path in untracked:
        if not (path.startswith(virtualenvs) or _LITTER.search(path)):
            name = checkout.spelled(start + path)[len(start) :]
            if name != path and name in known and not is_one_file(root, name, path):
                name = path  # this disk tells them apart, whatever the settings say
            known.setdefault(name, (False, path))
    return known


def exists_as_spelled(root: Path, path: str) -> bool:
    """Whether there is something at `path`, in that very letter case and Unicode form."""
    plain = "/".join(part for part in path.split("/") if part not in ("", "."))
    return not plain or _is_spelled_so(plain, partial(_entries, root))


def is_one_file(root: Path, path: str, alike: str) -> bool:
    """Whether two paths that differ only in letter case or Unicode form are not two files."""
    return not (exists_as_spelled(root, path) and exists_as_spelled(root, alike))


def _twins(
    root: Path, known: dict[str, tuple[bool, str]], entries: Callable[[str], Collection[str]]
) -> dict[str, str]:
    """For each file that shares its entry on disk with a tracked file or folder, that one."""
    if len(set(map(folded, names := known.keys() | folders_of(known)))) == len(names):
        return {}
    tracked = {path for path, (is_tracked, _) in known.items() if is_tracked}
    tracked |= folders_of(tracked)
    alike: dict[str, list[str]] = {}
    for name in sorted(names):
        alike.setdefault(folded(name), []).append(name)
    twins: dict[str, str] = {}
    for group in alike.values():
        if len(group) > 1 and any(_is_alias(root, name, entries) for name in group):
            twins.update(_pairs(group, known, tracked))
    return twins


def _pairs(
    group: list[str], files: Collection[str], tracked: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the files that a group of names spoils. Two folders can share one without harm."""
    for name in group:
        for other in group:
            if other == name or other not in tracked:
                continue
            if name in files:
                yield name, other
            elif other in files and name in tracked:
                yield from ((path, other) for path in files if path.startswith(f"{name}/"))


def _is_alias(root: Path, path: str, entries: Callable[[str], Collection[str]]) -> bool:
    """Whether the disk answers to `path` with an entry that it spells otherwise."""
    return is_possible(path) and os.path.lexists(root / path) and not _is_spelled_so(path, entries)


def _is_spelled_so(path: str, entries: Callable[[str], Collection[str]]) -> bool:
    """It goes from the top, so that only folders that are there are listed."""
    reached = ""
    for name in path.split("/"):
        if name not in entries(reached):
            return False
        reached = f"{reached}/{name}" if reached else name
    return True


def _respelled(
    path: str, checkout: WorkTree, start: str, entries: Callable[[str], Collection[str]]
) -> str:
    """Find a tracked file on a disk that minds case or form, though Git's settings do not."""
    reached = ""
    for part in path.split("/"):
        if part not in (listed := entries(reached)):
            alike = (name for name in listed if checkout.key(name) == checkout.key(part))
            part = min(alike, default=part)
        reached = f"{reached}/{part}" if reached else part
    return path if start + reached in checkout.index else reached


def _entries(root: Path, folder: str) -> Collection[str]:
    try:
        return set(os.listdir(root / folder))
    except OSError:
        return ()


def _status(place: str) -> os.stat_result | None:
    try:
        return os.lstat(place)
    except (FileNotFoundError, NotADirectoryError):
        return None
