"""Measure and prune what samerun keeps: its cache, and the images that it loaded into Docker."""

import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from samerun.errors import SamerunError
from samerun.runtime.choose import docker_engine
from samerun.runtime.protocol import RuntimeName
from samerun.store.cache import housekeeping_lock, sweep_scratch

# Only these folders are ours: SAMERUN_CACHE may name a folder that holds other things too.
_PARTS = {
    "blobs": "archives, layers and outputs",
    "roots": "unpacked images",
    "repodata": "conda indexes",
    "results": "results for reuse",
}
_BOOKKEEPING = ("trees", "locks", "written")
_DAY = 24 * 3600


@dataclass(frozen=True)
class CachePart:
    """One kind of thing that samerun keeps, with its size. `samerun cache` lists these.

    Attributes:
        what: A description for people, such as "unpacked images".
        entries: How many files, folders or Docker images there are of this kind.
        size: Their total size in bytes. A layer that Docker images share counts once for each.
    """

    what: str
    entries: int
    size: int


def measure_cache(root: Path, runtime: RuntimeName | None) -> list[CachePart]:
    """Measure each part of the cache at `root`, and its images in Docker if that is in use."""
    parts = [
        CachePart(what, len(entries), sum(map(_size, entries)))
        for folder, what in _PARTS.items()
        for entries in [[each for each in root.glob(f"{folder}/*") if each.suffix != ".stamp"]]
    ]
    if engine := docker_engine(runtime, root):
        images = engine.images()
        parts.append(
            CachePart("images in Docker, which share layers", len(images), sum(images.values()))
        )
    return parts


def prune_cache(root: Path, unused_days: float | None, runtime: RuntimeName | None) -> None:
    """Empty the cache, and remove its images from Docker.

    With `unused_days`, remove only the stored files and images that were not used for that many
    days. Raises `SamerunError` if another samerun process is using the cache.
    """
    if root.exists():
        with housekeeping_lock(root):
            if sweep_scratch(root):
                raise SamerunError(f"Another samerun is using {root}.", "Prune when it has ended.")
            for entry in list(_prunable(root, unused_days)):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    if engine := docker_engine(runtime, root):
        for image_id in engine.images():
            if unused_days is None or _unused(engine.stamp_of(image_id), unused_days):
                engine.remove_image(image_id)


def _prunable(root: Path, unused_days: float | None) -> Iterator[Path]:
    if unused_days is None:
        yield from (
            root / folder for folder in (*_PARTS, *_BOOKKEEPING) if (root / folder).exists()
        )
        return
    for stamp in (*root.glob("blobs/*.stamp"), *root.glob("roots/*.stamp")):
        if _unused(stamp, unused_days):
            yield from (each for each in (stamp.with_suffix(""), stamp) if each.exists())


def _unused(stamp: Path, days: float) -> bool:
    return stamp.stat().st_mtime < time.time() - days * _DAY


def _size(entry: Path) -> int:
    inside = (f"{folder}/{name}" for folder, _, names in os.walk(entry) for name in names)
    # Unpacked images share files as hard links, and each counts its share.
    found = map(os.lstat, inside if entry.is_dir() else [str(entry)])
    return sum(each.st_size // each.st_nlink for each in found)
