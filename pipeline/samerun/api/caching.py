"""Measure and prune the cache."""

from dataclasses import dataclass
from pathlib import Path

from samerun.api.options import Options
from samerun.errors import SamerunError
from samerun.runtime.choose import asked_runtime
from samerun.runtime.protocol import ENGINES
from samerun.runtime.pruning import CachePart, measure_cache, prune_cache
from samerun.store.cache import cache_folder, cache_limit


@dataclass(frozen=True)
class CacheReport:
    """Where the cache is, how much each part of it holds, and its limit in bytes."""

    folder: Path
    parts: list[CachePart]
    limit: int


def cache(
    *, prune: bool = False, unused_days: float | None = None, options: Options = Options()
) -> CacheReport:
    """Measure what samerun keeps on this machine, including the images that it gave to engines.

    With `prune`, first remove all of it, or only what was not used for `unused_days`. The results
    of cells with model routes stay.
    """
    if unused_days is not None and not prune:
        raise SamerunError("--unused-days goes with --prune.", "Add --prune.")
    root, limit, asked = cache_folder(), cache_limit(), asked_runtime(options.runtime)
    engines = [name for name in ENGINES if asked in (None, name)]
    if prune and root.exists():
        prune_cache(root, unused_days, engines)
    return CacheReport(root, measure_cache(root, engines), limit)
