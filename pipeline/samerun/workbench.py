"""The tools that every stage works with, set up only when a stage reaches for them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from samerun import harness
from samerun.cache import Cache, open_cache
from samerun.cluster.address import check_scheduler
from samerun.formats.locks import Package
from samerun.once import Memo, once
from samerun.progress import Progress, in_parallel
from samerun.runtime.choose import choose_runtime, host_platform
from samerun.runtime.protocol import RuntimeName
from samerun.runtime.sandbox import Sandbox
from samerun.tree import File

if TYPE_CHECKING:
    from samerun.fetch.mirrors import Mirrors

DOWNLOADS_AT_ONCE = 8


@dataclass(frozen=True)
class Options:
    runtime: RuntimeName | None = None
    jobs: int | None = None
    progress: Progress = field(default_factory=Progress)
    scheduler: str | None = None  # of a Dask cluster


class Workbench:
    def __init__(self, cache: Cache, options: Options, cell_code: harness.Harness) -> None:
        self.cache = cache
        self.scratch = cache.scratch
        self.progress = options.progress
        self.jobs = options.jobs or _usable_cores()
        self.runtime_name = options.runtime
        self.scheduler = options.scheduler
        self.platform = host_platform()
        self.harness = cell_code
        self.mirrors = once(self._mirrors)
        # By SHA-256: how to get archives that no mirror has, or that a bundle brings along.
        self.suppliers: dict[str, Callable[[], File]] = {}
        runtime = once(lambda: choose_runtime(options.runtime, cache, self.archive))
        self.sandbox = Sandbox(runtime, cell_code[harness.LAUNCHER], cache.scratch, self.jobs)
        self._archives = Memo[File]()

    def archive(self, package: Package) -> File:
        """The package's bytes, checked against its hash."""

        def obtain() -> File:
            with self.cache.lock(package.sha256):
                supplier = self.suppliers.get(package.sha256, lambda: self.mirrors().fetch(package))
                return self.cache.find(package.sha256) or supplier()

        return self._archives.get(package.sha256, obtain)

    def archives(self, packages: Sequence[Package]) -> list[File]:
        return in_parallel(self.archive, packages, DOWNLOADS_AT_ONCE)

    def _mirrors(self) -> "Mirrors":
        from samerun.fetch.mirrors import Mirrors

        return Mirrors(self.cache)


@contextmanager
def open_workbench(
    options: Options, rehash: bool = False, cell_code: Mapping[str, bytes] | None = None
) -> Iterator[Workbench]:
    """`cell_code` takes the place of this samerun's harness."""
    if options.scheduler is not None:
        check_scheduler(options.scheduler)
    with open_cache(rehash) as cache:
        bench = Workbench(
            cache, options, harness.spooled(cell_code or harness.current(), cache.scratch)
        )
        try:
            yield bench
        finally:
            bench.sandbox.stop()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
