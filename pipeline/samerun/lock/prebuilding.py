"""Build a snapshot for its later Pythons while the lock waits for the build of an earlier one.

Such a build only fills the cache, and its failure is ignored. The lock still takes the Pythons in
turn, so what it chooses and reports does not depend on which build ends first.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

from samerun.core.formats.cells import Variant

_CACHED_SECONDS = 0.1  # a build that takes no longer came from the cache, as the others would

Builds = Mapping[Variant, Callable[[], object]]


class Prebuilder(AbstractContextManager["Prebuilder"]):
    """A runner of such builds, which takes up each variant once. Use it in a `with` block."""

    def __init__(self, count_jobs: Callable[[], int]) -> None:
        self._count_jobs = count_jobs
        self._threads: ThreadPoolExecutor | None = None
        self._started: set[Variant] = set()

    def __exit__(self, failure: object, *_: object) -> None:
        if self._threads:  # after a failure, closing the sandbox ends the builds that still run
            self._threads.shutdown(wait=failure is None, cancel_futures=True)

    @contextmanager
    def meanwhile(self, builds: Builds) -> Iterator[None]:
        """Start `builds` if the block takes long. They may go on after it."""
        if not builds:
            yield
            return
        timer = threading.Timer(_CACHED_SECONDS, self._start, [builds])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def _start(self, builds: Builds) -> None:
        if (jobs := self._count_jobs()) == 1:
            return
        self._threads = self._threads or ThreadPoolExecutor(jobs)
        for variant, build in builds.items():
            if variant not in self._started:
                self._started.add(variant)
                self._threads.submit(build)
