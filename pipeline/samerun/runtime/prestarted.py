"""Start containers ahead of their jobs, while the host is still busy with the jobs' files."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from samerun.runtime.protocol import Container


class PrestartedContainers:
    """Containers that have been started and have got no file yet. Each serves one job at most."""

    def __init__(self, most: int) -> None:
        # bubblewrap dies with the thread that started it, so these threads live until `close`.
        self._starters = ThreadPoolExecutor(most)
        self._waiting: list[tuple[object, Future[Container]]] = []
        self._changing = threading.Lock()

    def add(self, key: object, start: Callable[[], Container]) -> Future[Container]:
        """Start a container in the background. `key` stands for all that it was started with."""
        with self._changing:
            self._waiting.append((key, starting := self._starters.submit(start)))
        return starting

    def take(self, key: object) -> Container | None:
        """A container for `key`, if one waits. Raises the error with which it failed to start."""
        with self._changing:
            found = next((each for each in self._waiting if each[0] == key), None)
            if found:
                self._waiting.remove(found)
        return found[1].result() if found else None

    def close(self) -> None:
        """Remove the containers that no job took. Call this once all jobs have ended."""
        with self._changing:
            unused, self._waiting = self._waiting, []
        for _, starting in unused:
            if not starting.exception():
                starting.result().kill()
                starting.result().close()
        self._starters.shutdown()
