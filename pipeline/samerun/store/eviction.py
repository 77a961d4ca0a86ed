"""List the cache's entries with their sizes and last use, and choose and remove those to evict."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from samerun.core.formats.digests import SHA256_PATTERN
from samerun.host.files import remove, size_on_disk
from samerun.store.cache import read_pointer

PAID = "paid"  # this file marks the folder of a cell whose results cost money

# SAMERUN_CACHE may name a folder that holds other things too, so only these names count as ours.
_HASHED_NAME = re.compile(rf"([a-z]+-)?{SHA256_PATTERN}")
_PARTS = ("blobs", "roots", "repodata")
_BOOKKEEPING = ("trees", "results", "locks", "written")
# Eviction goes on down to this share of the limit, so that the next runs need not measure again.
_LOW_WATER = 0.9


@dataclass(frozen=True)
class Entry:
    """One thing that can be evicted: a stored file, an unpacked layer, or an image in an engine."""

    name: str  # as a run holds it, such as "blobs/<hash>"
    used: float  # the time of its last use
    sizes: Mapping[str, int]  # bytes by piece. A piece that several entries share counts once
    remove: Callable[[], bool]  # returns False if it has to stay

    @property
    def part(self) -> str:
        return self.name.partition("/")[0]


def total_size(entries: Iterable[Entry]) -> int:
    return sum({piece: size for each in entries for piece, size in each.sizes.items()}.values())


def stored_entries(root: Path, trash: Path | None = None) -> Iterator[Entry]:
    """The entries in the cache's own folder. Each has a stamp beside it, which goes with it.

    With `trash`, removing an entry only moves it into that folder, which is quick.
    """
    for part in _PARTS:
        for name in {path.name.removesuffix(".stamp") for path in root.glob(f"{part}/*")}:
            if _HASHED_NAME.fullmatch(name):
                paths = [root / part / name, root / part / f"{name}.stamp"]
                used = max((status.st_mtime for status in _statuses(paths)), default=0)
                sizes = {f"{part}/{name}": sum(map(disk_usage, paths))}
                yield Entry(f"{part}/{name}", used, sizes, partial(_remove_all, paths, trash))


def evict_until_fits(
    entries: Collection[Entry], room: int, protected: Collection[str], just_used: Collection[str]
) -> list[Entry]:
    """Remove the longest unused of `entries` until they fit into `room` bytes, and return those.

    If they must shrink at all, they shrink by a tenth more, but not at the cost of `just_used`.
    """
    size, gone = total_size(entries), []
    if size <= room:
        return []
    sharers = Counter(piece for each in entries for piece in each.sizes)
    for entry in sorted(entries, key=lambda each: (each.name in just_used, each.used)):
        if size <= (room if entry.name in just_used else room * _LOW_WATER):
            break
        if entry.name not in protected and entry.remove():
            gone.append(entry)
            sharers.subtract(entry.sizes.keys())
            size -= sum(amount for piece, amount in entry.sizes.items() if not sharers[piece])
    return gone


def paid_entries(root: Path) -> set[str]:
    """The names of the entries that hold the results of cells with model routes."""
    return {
        f"blobs/{sha256}"
        for mark in root.glob(f"results/*/{PAID}")
        for pointer in _ours(mark.parent)
        for sha256 in read_pointer(pointer)
    }


def bookkeeping_size(root: Path) -> int:
    """The bytes that pointers, journals and the cache's folders themselves take."""
    folders = _statuses([root, *(root / name for name in (*_PARTS, *_BOOKKEEPING))])
    inside = (path for name in _BOOKKEEPING for path in _ours(root / name))
    return sum(status.st_size for status in folders) + sum(map(disk_usage, inside))


def tidy_bookkeeping(root: Path, alone: bool) -> None:
    """Remove the pointers to evicted entries. If no other run is alive, remove idle locks too."""
    unpaid = [cell for cell in _ours(root / "results") if not (cell / PAID).exists()]
    for pointer in (each for folder in (root / "trees", *unpaid) for each in _ours(folder)):
        hashes = read_pointer(pointer)
        if not (hashes and all((root / "blobs" / sha256).exists() for sha256 in hashes)):
            remove(pointer)
    if alone:
        for lock in _ours(root / "locks"):
            lock.unlink(missing_ok=True)
        for cell in unpaid:
            if not _ours(cell):
                (cell / "latest").unlink(missing_ok=True)
                with suppress(OSError):  # it has the journal of an interrupted execution
                    cell.rmdir()


def disk_usage(path: Path) -> int:
    """The bytes that a file or a whole folder takes on disk, or 0 if it is not there."""
    below = (
        f"{folder}/{name}" for folder, subs, files in os.walk(path) for name in (*subs, *files)
    )
    return sum(map(size_on_disk, _statuses([path, *below])))


def _ours(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if _HASHED_NAME.fullmatch(path.name)]


def _statuses(paths: Iterable[str | Path]) -> Iterator[os.stat_result]:
    for path in paths:
        with suppress(FileNotFoundError):
            yield os.lstat(path)


def _remove_all(paths: list[Path], trash: Path | None) -> bool:
    for path in paths:
        if trash:
            with suppress(OSError):  # it is gone already, or the disk is full
                path.rename(trash / f"{path.parent.name}-{path.name}")
        remove(path)
    return not any(map(os.path.lexists, paths))
