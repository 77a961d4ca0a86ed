"""Containers that are started before their jobs come."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial

from samerun.core.formats.verdict import Limits
from samerun.image.oci import Image
from samerun.runtime.choose import RuntimeChoice
from samerun.runtime.earlier_jobs import EarlierJob, EarlierJobs
from samerun.runtime.frames import header, launch_fields, send_files, sending_to
from samerun.runtime.head_start import HeadStart
from samerun.runtime.protocol import Container, Runtime
from samerun.store.tree import File

_MOST_THREADS = 64
_SPARE_CONTAINERS = 4  # how many more may wait for a save than may run at once


@dataclass(eq=False)
class WaitingContainer:
    """A container that is starting or has started, and that is then given its `head_start`."""

    key: object  # stands for all that it was started with
    head_start: HeadStart | None
    started: Future[Container]
    prepared: Future[None]
    waits_for_save: bool = False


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


class ExpectedJobs:
    """The jobs that a sandbox expects. It decides which containers start ahead of them, and when.

    `start` starts one of the sandbox's containers, and `slots` says how many jobs run at once.
    """

    def __init__(
        self,
        runtime: RuntimeChoice,
        start: Callable[[Runtime, Image, Limits], Container],
        slots: Callable[[], int],
    ) -> None:
        self._runtime = runtime
        self._start = start
        self._slots = slots
        self._waiting = WaitingContainers()
        self._earlier: EarlierJobs | None = None
        self._waiting_program = ""
        self._started_ahead = Counter[object]()  # by `expect_earlier`, and not expected again yet
        self._postponed: list[tuple[object, Callable[[], object]]] = []  # by `expect`, with keys
        self._catching_up = threading.Lock()

    def give_head_starts(self, earlier: EarlierJobs, waiting_program: File) -> None:
        """From now on, note the jobs in `earlier`, and let its jobs tell what to expect.

        A container that waits then has its Python started, by the harness's `waiting_program`.
        """
        self._earlier, self._waiting_program = earlier, waiting_program.read().decode()

    def expect(self, image: Image, limits: Limits) -> None:
        """Start a container for a job with this image and these limits that will come soon.

        Where a start takes this process's time, the next job's own container goes first.
        """
        key = (self._runtime(), image.digest, limits)
        if self._started_ahead[key]:
            self._started_ahead[key] -= 1
            return
        head_start = self._earlier.claim(image.spec.digest(), limits) if self._earlier else None
        start = partial(self._start_waiting, image, limits, head_start)
        if self._runtime().is_engine:
            start()
        else:
            self._postponed.append((key, start))

    def expect_earlier(self, images: Mapping[str, Image]) -> None:
        """Start containers for the earlier jobs that had these images, by their specs' digests."""
        jobs = [job for job in self._earlier.jobs if job.image in images] if self._earlier else []
        for digest, limits, head_start in jobs[: self._slots() + _SPARE_CONTAINERS]:
            self._started_ahead[self._runtime(), images[digest].digest, limits] += 1
            self._start_waiting(images[digest], limits, head_start).waits_for_save = True

    def take(
        self,
        runtime: Runtime,
        image: Image,
        limits: Limits,
        find_head_start: Callable[[], HeadStart | None],
    ) -> WaitingContainer | None:
        """Note a job that has come, and return the container that waits for it, if one does."""
        head_start = None
        if self._earlier:
            head_start = find_head_start()
            self._earlier.note(EarlierJob(image.spec.digest(), limits, head_start))
        key = (runtime, image.digest, limits)
        self.start_postponed(only_if=key)
        return self._waiting.take(key, head_start)

    def start_postponed(self, only_if: object = None) -> None:
        """Start what `expect` has put off. With `only_if`, only if that key is among it."""
        with self._catching_up:
            if only_if is None or any(key == only_if for key, _ in self._postponed):
                while self._postponed:
                    self._postponed.pop(0)[1]()

    def close(self) -> None:
        """Remove the containers that no job took. Call this once all jobs have ended."""
        self._waiting.close()

    def _start_waiting(
        self, image: Image, limits: Limits, head_start: HeadStart | None
    ) -> WaitingContainer:
        runtime = self._runtime()

        def prepare(container: Container) -> None:
            if not head_start:
                return
            frame = {
                "source": self._waiting_program,
                "site_packages": f"/venv/{image.spec.site_packages}",
                "preload": head_start.preload,
                "cwd": head_start.cwd,
                "fixed": head_start.fixed,
                **launch_fields(head_start.command, head_start.environment, limits, runtime),
            }
            with sending_to(container):
                send_files(container, head_start.files, image)
                container.write(header(kind="wait", **frame))

        start = partial(self._start, runtime, image, limits)
        waiting = self._waiting.add((runtime, image.digest, limits), head_start, start, prepare)
        # Without an engine this process does the work, and a second thread would only slow it.
        if not runtime.is_engine:
            wait([waiting.started])
        return waiting
