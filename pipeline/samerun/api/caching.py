"""Measure and prune the cache."""

from dataclasses import dataclass
from pathlib import Path

from samerun.api.options import Options
from samerun.errors import SamerunError
from samerun.runtime.pruning import CachePart, measure_cache, prune_cache
from samerun.store.cache import cache_folder


@dataclass(frozen=True)
class CacheReport:
    """Where the cache is, and how much each part of it holds."""

    folder: Path
    parts: list[CachePart]


def cache(
    *, prune: bool = False, unused_days: float | None = None, options: Options = Options()
) -> CacheReport:
    """Measure what samerun keeps on this machine, including the images that it gave to Docker.

    With `prune`, first remove all of it, or only what was not used for `unused_days`.
    """
    root = cache_folder()
    if prune:
        prune_cache(root, unused_days, options.runtime)
    elif unused_days is not None:
        raise SamerunError("--unused-days goes with --prune.", "Add --prune.")
    return CacheReport(root, measure_cache(root, options.runtime))
