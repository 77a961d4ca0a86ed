"""How long stages say what they are doing, and run their parts side by side."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

Advance = Callable[[int], None]


class Progress:
    """Shows nothing. The command line has a subclass that draws bars."""

    @contextmanager
    def stage(self, title: str, total: int) -> Iterator[Advance]:
        yield lambda amount: None

    def note(self, text: str) -> None:
        pass


def in_parallel(work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Like map. The first error, or Ctrl-C, is raised at once and the waiting items are dropped."""
    pool = ThreadPoolExecutor(max(threads, 1))
    try:
        futures = [pool.submit(work, item) for item in items]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
