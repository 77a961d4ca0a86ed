"""Run work in parallel, and compute a value only once however many threads ask for it."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

from samerun.host.process import notices_ctrl_c_while_waiting

T = TypeVar("T")
R = TypeVar("R")

_QUICK_SECONDS = 0.025
_INTERRUPT_SECONDS = 0.25  # on Windows, Ctrl-C takes effect only between two waits

_dropped: set[Future[Any]] = set()  # work that `in_parallel` has left running


class Memo(Generic[R]):
    """A thread-safe table of values that are each computed once. A failure is not remembered."""

    def __init__(self) -> None:
        self.made: dict[Hashable, R] = {}
        self._making: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def get(self, key: Hashable, make: Callable[[], R]) -> R:
        """Return the value for `key`, calling `make` if needed while other threads wait."""
        with self._making[key]:
            if key not in self.made:
                self.made[key] = make()
            return self.made[key]


class StopSwitch:
    """A switch with which any thread can end some work, before or after it has begun."""

    def __init__(self) -> None:
        self.is_thrown = False
        self._stops: list[Callable[[], None]] = []
        self._changing = threading.Lock()

    def throw(self) -> None:
        with self._changing:
            self.is_thrown = True
            stops = [*self._stops]
        for stop in stops:
            stop()

    @contextmanager
    def calling(self, stop: Callable[[], None]) -> Iterator[None]:
        """Within this context, throwing the switch calls `stop`. So does having thrown it."""
        with self._changing:
            self._stops.append(stop)
            was_thrown = self.is_thrown
        try:
            if was_thrown:
                stop()
            yield
        finally:
            with self._changing:
                self._stops.remove(stop)


def lazily(make: Callable[[], R]) -> Callable[[], R]:
    """Return a function that calls `make` on its first use, and then reuses the result."""
    return partial(Memo[R]().get, None, make)


def interruptibly(work: Callable[[], R]) -> R:
    """Return `work()`, which may wait for long. After Ctrl-C the caller must end that wait."""
    if notices_ctrl_c_while_waiting() or threading.current_thread() is not threading.main_thread():
        return work()
    return in_parallel(lambda run: run(), [work], 1)[0]


def in_parallel(
    work: Callable[[T], R], items: Sequence[T], threads: int, often_cached: bool = False
) -> list[R]:
    """Return `work(item)` for each item in order, computed on up to `threads` threads.

    The first error, or Ctrl-C, is raised at once, and items that have not started are dropped.
    With `often_cached`, items run one at a time until one takes long. Threads that make many
    small system calls spend more time handing over Python's lock than working.
    """
    pool, futures, is_quick = ThreadPoolExecutor(max(threads, 1)), [], often_cached
    try:
        for item in items:
            futures.append(future := pool.submit(work, item))
            if is_quick := is_quick and bool(wait([future], _QUICK_SECONDS).done):
                future.result()
        unfinished = set(futures)
        while unfinished:
            done, unfinished = wait(unfinished, _INTERRUPT_SECONDS, FIRST_EXCEPTION)
            for future in done:
                future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for future in futures:
            if not future.done():
                _dropped.add(future)
                future.add_done_callback(_dropped.discard)


def wait_for_dropped_work(seconds: float) -> None:
    """Wait at most this long for the items that still ran when an `in_parallel` raised."""
    deadline = time.monotonic() + seconds
    while (running := _dropped.copy()) and (left := deadline - time.monotonic()) > 0:
        wait(running, left)  # each may drop work of its own as it ends
