"""Containers that are started before their jobs come."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from samerun.runtime.head_start import HeadStart
from samerun.runtime.protocol import Container

_MOST_THREADS = 64


@dataclass(eq=False)
class WaitingContainer:
    """A container that is starting or has started, and that is then given its `head_start`."""

    key: object  # stands for all that it was started with
    head_start: HeadStart | None
    started: Future[Container]
    prepared: Future[None]


class WaitingContainers:
    """Containers started while the host is busy or waits for a save. Each serves at most a job."""

    def __init__(self) -> None:
        # bubblewrap dies with the thread that started it, so these threads live until `close`.
        self._starters = ThreadPoolExecutor(_MOST_THREADS)
        self._waiting: list[WaitingContainer] = []
        self._changing = threading.Lock()

    def add(
        self,
        key: object,
        head_start: HeadStart | None,
        start: Callable[[], Container],
        prepare: Callable[[Container], None],
    ) -> WaitingContainer:
        """Start a container and then `prepare` it, in the background."""
        with self._changing:
            started = self._starters.submit(start)
            prepared = self._starters.submit(lambda: prepare(started.result()))
            self._waiting.append(waiting := WaitingContainer(key, head_start, started, prepared))
        return waiting

    def take(self, key: object, wanted: HeadStart | None) -> WaitingContainer | None:
        """The container for `key` that suits a job with this head start best, if any suits it."""

        def drawback(waiting: WaitingContainer) -> int:
            if not waiting.head_start:
                return 1
            return 0 if wanted and waiting.head_start.is_same(wanted) else 2

        with self._changing:
            suiting = []
            for waiting in self._waiting:
                given = waiting.head_start
                if waiting.key == key and (
                    not given or (wanted and given.setting == wanted.setting)
                ):
                    suiting.append(waiting)
            if best := min(suiting, key=drawback, default=None):
                self._waiting.remove(best)
            return best

    def close(self) -> None:
        """Remove the containers that no job took. Call this once all jobs have ended."""
        with self._changing:
            unused, self._waiting = self._waiting, []
        containers = [left.started.result() for left in unused if not left.started.exception()]
        for container in containers:
            container.kill()
        for removal in [self._starters.submit(container.close) for container in containers]:
            removal.result()
        self._starters.shutdown()
