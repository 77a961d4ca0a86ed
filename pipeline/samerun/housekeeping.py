"""Measure and prune what samerun keeps: its cache, and the images that it loaded into Docker."""

import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.cache import housekeeping, sweep_scratch
from samerun.errors import SamerunError
from samerun.runtime.protocol import RuntimeName, RuntimeUnavailable

if TYPE_CHECKING:
    from samerun.runtime.docker import Docker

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
class Usage:
    what: str
    entries: int
    size: int


def usage(root: Path, runtime: RuntimeName | None) -> list[Usage]:
    parts = [
        Usage(what, len(entries), sum(map(_size, entries)))
        for folder, what in _PARTS.items()
        for entries in [[each for each in root.glob(f"{folder}/*") if each.suffix != ".stamp"]]
    ]
    if engine := _engine(root, runtime):
        images = engine.images()
        parts.append(
            Usage("images in Docker, which share layers", len(images), sum(images.values()))
        )
    return parts


def prune(root: Path, unused_days: float | None, runtime: RuntimeName | None) -> None:
    """Remove everything, or with `unused_days` the archives, layers and images not used since."""
    if root.exists():
        with housekeeping(root):
            if sweep_scratch(root):
                raise SamerunError(f"Another samerun is using {root}.", "Prune when it has ended.")
            for entry in list(_prunable(root, unused_days)):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    if engine := _engine(root, runtime):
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


def _engine(root: Path, runtime: RuntimeName | None) -> "Docker | None":
    if runtime == RuntimeName.BUBBLEWRAP:
        return None
    from samerun.runtime.docker import Docker

    try:
        return Docker(root)
    except RuntimeUnavailable:
        if runtime == RuntimeName.DOCKER:
            raise
        return None


def _size(entry: Path) -> int:
    inside = (f"{folder}/{name}" for folder, _, names in os.walk(entry) for name in names)
    return sum(os.lstat(path).st_size for path in (inside if entry.is_dir() else [entry]))
