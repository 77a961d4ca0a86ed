"""Keep the cache within its limit, together with the images that it loaded into engines."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from samerun.errors import SamerunError
from samerun.host.files import remove
from samerun.runtime.choose import open_engine
from samerun.runtime.protocol import ENGINES, RuntimeName, RuntimeUnavailable
from samerun.store.atomic import read_if_exists, write_text
from samerun.store.cache import (
    ESTIMATE,
    LIMIT_VARIABLE,
    Cache,
    cache_limit,
    housekeeping,
    open_cache,
    sweep_scratch,
)
from samerun.store.eviction import (
    Entry,
    bookkeeping_size,
    evict_until_fits,
    paid_entries,
    stored_entries,
    tidy_bookkeeping,
    total_size,
)

_PAID = "results of model requests, which are always kept"
_PARTS = {
    "blobs": "archives, layers and results",
    "roots": "unpacked layers",
    "repodata": "conda indexes",
}
_DAY = 24 * 3600


@dataclass(frozen=True)
class CachePart:
    """One kind of thing that samerun keeps, with its size. `samerun cache` lists these.

    Attributes:
        what: A description for people, such as "unpacked layers".
        entries: How many files, folders or images there are of this kind.
        size: The bytes that they take on disk. A layer that images share counts once.
    """

    what: str
    entries: int
    size: int


@contextmanager
def open_limited_cache(rehash: bool, note: Callable[[str], None]) -> Iterator[Cache]:
    """Open the cache for one command, and afterwards evict what exceeds its limit."""
    limit, cache, interrupted = cache_limit(), None, False
    try:
        with open_cache(rehash) as cache:
            yield cache
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        # The command's own outcome matters more than a failure to tidy up after it.
        with suppress(OSError, RuntimeUnavailable):
            if cache and interrupted:
                (cache.root / ESTIMATE).unlink()
            elif cache:
                _trim(cache, limit, note)


def measure_cache(root: Path, engines: Iterable[RuntimeName]) -> list[CachePart]:
    """Measure each part of the cache, and its images in those of `engines` that answer."""
    groups: dict[str, list[Entry]] = {what: [] for what in (*_PARTS.values(), _PAID)}
    paid = paid_entries(root)
    with _images(root, engines) as images:
        groups |= {f"images in {name.capitalize()}": found for name, found in images.items()}
    for each in stored_entries(root):
        groups[_PAID if each.name in paid else _PARTS[each.part]].append(each)
    return [CachePart(what, len(found), total_size(found)) for what, found in groups.items()]


def prune_cache(root: Path, unused_days: float | None, engines: Iterable[RuntimeName]) -> None:
    """Evict all that no model was paid for, or only what was not used for `unused_days`."""
    before = time.time() - unused_days * _DAY if unused_days else float("inf")

    def evict_old(entries: Iterable[Entry]) -> None:
        with _protected(root) as kept:
            for entry in entries:
                if entry.used < before and entry.name not in kept:
                    entry.remove()

    with housekeeping(root):
        if sweep_scratch(root):
            raise SamerunError(f"Another samerun is using {root}.", "Prune when it has ended.")
    remove(root / ESTIMATE)
    evict_old(stored_entries(root))  # first, since reaching an engine needs room on the disk
    with _images(root, engines) as images:
        evict_old(chain(*images.values()))
    _tidy(root)


def _trim(ended: Cache, limit: int, note: Callable[[str], None]) -> None:
    """Evict what exceeds `limit`, after the run that used `ended`. Mostly a sum is enough."""
    root, estimate = ended.root, ended.root / ESTIMATE
    known = read_if_exists(estimate) or ""
    if not ended.growth and not (known.isdecimal() and int(known) > limit):
        return  # a run that added nothing neither measures the cache nor waits for one that does
    with ended.lock("trimming"):
        known = read_if_exists(estimate) or ""
        if known.isdecimal() and (size := int(known) + sum(ended.growth)) <= limit:
            write_text(estimate, str(size))
            return
        remove(estimate)
        # No run can start while entries are protected, so they are deleted only afterwards.
        with _images(root, ENGINES) as images, _trash() as trash:
            entries = [*stored_entries(root, trash), *chain(*images.values())]
            room = limit - bookkeeping_size(root)
            with _protected(root) as kept:
                gone = {each.name for each in evict_until_fits(entries, room, kept, ended.held)}
        _tidy(root)
        left = [each for each in entries if each.name not in gone]
        write_text(estimate, str(total_size(left) + bookkeeping_size(root)))
    if (needed := total_size(each for each in entries if each.name in ended.held)) > limit:
        note(
            f"This command used {needed / 2**20:,.0f} MiB of cache, and the limit is "
            f"{limit / 2**20:,.0f} MiB, so the next may have to build again. {LIMIT_VARIABLE} "
            "sets the limit."
        )


@contextmanager
def _images(root: Path, engines: Iterable[RuntimeName]) -> Iterator[dict[str, list[Entry]]]:
    """Yield the cache's images by engine. One that never got an image is not contacted."""
    images: dict[str, list[Entry]] = {}
    with ExitStack() as stack:
        for name in (name for name in engines if (root / name).is_dir()):
            with suppress(RuntimeUnavailable, OSError):
                cache = stack.enter_context(open_cache(rehash=False))
                if (engine := stack.enter_context(open_engine(name, cache))).name == name:
                    images[name] = engine.images.entries()
        yield images


@contextmanager
def _trash() -> Iterator[Path | None]:
    """Yield a folder that is deleted after the block, or None if the disk has no room for one."""
    with ExitStack() as stack:
        folder = None
        with suppress(OSError):
            folder = stack.enter_context(open_cache(rehash=False)).scratch
        yield folder


@contextmanager
def _protected(root: Path) -> Iterator[set[str]]:
    """Yield the names of the entries that must stay. No run can hold another during the block."""
    with housekeeping(root):
        yield paid_entries(root).union(*sweep_scratch(root))


def _tidy(root: Path) -> None:
    with housekeeping(root):
        tidy_bookkeeping(root, alone=not sweep_scratch(root))
