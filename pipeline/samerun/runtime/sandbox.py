"""Run jobs in containers, a few at a time, and leave none behind."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from samerun.core.formats.document import Malformed
from samerun.core.formats.verdict import Limits
from samerun.core.judge.evidence import CellError, ErrorKind
from samerun.image.oci import Image
from samerun.runtime.choose import RuntimeChoice
from samerun.runtime.frames import Frame, file_frames, header, read_frame
from samerun.runtime.protocol import Container, Runtime, RuntimeUnavailable
from samerun.sources.shape import MAX_FILES
from samerun.store.threads import StopSwitch, interruptibly, lazily
from samerun.store.tree import File, Link, Spool, Tree, read_exactly

_MIB = 2**20
_SIGKILL = 9  # in the container, whatever the host has
# Time allowed for copying files in and out, on top of a job's timeout. Then the job is killed.
_TRANSFER_SECONDS = 600
_DEBUGGING_SECONDS = 24 * 3600
_LIMIT_WORDS = {
    "seconds": "it timed out after {} s (`timeout`)",
    "memory_mib": "it used more than {} MiB of memory (`memory_mib`)",
    "disk_mib": "its files grew past {} MiB (`disk_mib`)",
    "log_mib": "it printed more than {} MiB (`log_mib`)",
    "processes": "it ran more than {} processes and threads (`processes`)",
}

Send = Callable[[int, bytes], None]


class Conversation(Protocol):
    """A two-way exchange with a running job, on numbered channels. Empty bytes close a channel."""

    def begin(self, send: Send) -> None:
        """Called just before the command starts. `send(channel, data)` writes to the job."""

    def hear(self, channel: int | None, data: bytes) -> None:
        """Called with each piece of data from the job. `channel` is None for the job's log."""


@dataclass(frozen=True)
class Job:
    """One command to run in a container, with its image, files and limits."""

    image: Image
    files: Tree  # by path from the container's root
    command: list[str]
    environment: dict[str, str]
    limits: Limits
    collect: tuple[str, ...] = ("/out",)  # the folders whose files are returned
    options: dict[str, Any] = field(default_factory=dict)  # more for the launcher's start frame
    conversation: Conversation | None = None
    on_log: Callable[[bytes], bytes] = bytes  # gets the log as it grows, and returns what to keep
    on_lines: Callable[[bytes], object] = bytes  # gets what the files under `follow` have gained
    switch: StopSwitch = field(default_factory=StopSwitch)  # ends this job, and no other
    preload: Sequence[str] = ()  # modules of the image that the command is sure to import first


@dataclass(frozen=True)
class JobResult:
    """What a job produced: its collected files, its log and its exit status."""

    files: Tree
    log: File
    status: int | None  # negative for a signal; None if the container reported no status
    breakdown: CellError | None  # why the job did not end normally, such as a timeout or a crash
    unnameable: Sequence[str] = ()  # files not collected, because their paths are unusable
    runtime: str = ""  # the description of the runtime that ran it
    kernel: str = ""

    @property
    def was_killed(self) -> bool:
        """Whether it ended as Linux ends a process for which it has no memory."""
        kind = self.breakdown.kind if self.breakdown else None
        if kind in (ErrorKind.TIMED_OUT, ErrorKind.OVER_LIMIT):
            return False
        return self.status in (None, -_SIGKILL, 128 + _SIGKILL)

    def log_tail(self, most: int) -> str:
        """The last `most` bytes of the log, as text."""
        return self.log.tail(most).decode(errors="replace")


class Stopped(Exception):
    """The exception that `Sandbox.run` raises once the sandbox or the job has been stopped."""


class _PrestartedContainers:
    """Containers started while the host is busy with their jobs' files. Each serves one at most."""

    def __init__(self) -> None:
        # bubblewrap dies with the thread that started it, so these threads live until `close`.
        self._starters = ThreadPoolExecutor()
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
            keys = [waiting_key for waiting_key, _ in self._waiting]
            if key not in keys:
                return None
            _, starting = self._waiting.pop(keys.index(key))
        return starting.result()

    def close(self) -> None:
        """Remove the containers that no job took. Call this once all jobs have ended."""
        with self._changing:
            unused, self._waiting = self._waiting, []
        for _, starting in unused:
            if not starting.exception():
                starting.result().kill()
                starting.result().close()
        self._starters.shutdown()


class Sandbox:
    """A runner of jobs, which gives each its own container and runs at most `jobs` at once.

    Each container runs the harness's `launcher`, which receives the files, runs the command under
    its limits and sends the results back.
    """

    def __init__(
        self, runtime: RuntimeChoice, launcher: File, scratch: Path, jobs: int | None
    ) -> None:
        self.runtime = runtime
        self._launcher = launcher
        self.scratch = scratch
        self._jobs = lazily(lambda: jobs or runtime.default_jobs())
        self._taken_slots = 0
        self._slot_freed = threading.Condition()
        self._running: set[Container] = set()
        self._removals: list[threading.Thread] = []
        self._waiting = _PrestartedContainers()
        self._stopped = False

    @property
    def jobs(self) -> int:
        """How many jobs run at once. Unless the user gave the number, the runtime is asked."""
        return self._jobs()

    def expect(self, image: Image, limits: Limits) -> None:
        """Start a container now, for a job with this image and these limits that will come soon."""
        runtime = self.runtime()
        start = partial(self._start, runtime, image, limits)
        starting = self._waiting.add((runtime, image.digest, limits), start)
        # Without an engine this process does the work, and a second thread would only slow it.
        if not runtime.is_engine:
            wait([starting])

    def run(self, job: Job) -> JobResult:
        """Run the job and wait for its result. Blocks first while all slots are taken."""
        runtime = self.runtime()
        try:
            result = self._run_on(runtime, job)
            # A job that may have sent model requests is never run twice.
            may_repeat = not job.conversation or "keyboard" in job.options
            if result.status is None and may_repeat and self.runtime.is_on_trial(runtime):
                self._check(runtime, job)
        except RuntimeUnavailable as error:
            if not self.runtime.is_on_trial(runtime):
                raise
            self.runtime.replace(runtime, error)
            return self.run(job)
        self.runtime.keep(runtime)
        if result.was_killed:
            self.runtime.explain_kill(runtime, job.limits, self.jobs)
        return replace(result, runtime=runtime.description, kernel=runtime.kernel)

    def _check(self, runtime: Runtime, job: Job) -> None:
        """Raise if the runtime cannot run even an empty job, so `job` was not at fault."""
        empty = Job(job.image, {}, ["true"], job.image.spec.recipe.environment, job.limits)
        if (result := self._run_on(runtime, empty)).status is None:
            problem = f"{runtime.description.capitalize()} could not run a container"
            raise RuntimeUnavailable(f"{problem}: {result.breakdown}.", "Use another runtime.")

    def _run_on(self, runtime: Runtime, job: Job) -> JobResult:
        with self._container(runtime, job) as container, job.switch.calling(container.kill):
            feeder = threading.Thread(target=_feed, args=(container, job, runtime), daemon=True)
            spare = _DEBUGGING_SECONDS if "keyboard" in job.options else _TRANSFER_SECONDS
            watchdog = threading.Timer(job.limits.seconds + spare, container.kill)
            watchdog.daemon = True
            feeder.start()
            watchdog.start()
            try:
                result = interruptibly(partial(self._gather, container, job))
            except BaseException:
                container.kill()
                container.close()
                raise
            finally:
                watchdog.cancel()
            if result.status is None:
                said = [str(result.breakdown or ""), container.close().strip()]
                kind = result.breakdown.kind if result.breakdown else ErrorKind.CONTAINER_LOST
                result = replace(result, breakdown=CellError(kind, ": ".join(filter(None, said))))
            else:
                # Remove it in the background: on Docker, that takes as long as starting the next.
                self._removals.append(removal := threading.Thread(target=container.close))
                removal.start()
        if self._stopped or (job.switch.is_thrown and result.status is None):
            raise Stopped
        return result

    def stop(self) -> None:
        """End every job, and wait until its container is gone."""
        self._stopped = True
        for container in list(self._running):
            container.kill()
        with self._slot_freed:
            self._slot_freed.wait_for(lambda: not self._taken_slots)
        for removal in self._removals:
            removal.join()
        self._waiting.close()

    def _start(self, runtime: Runtime, image: Image, limits: Limits) -> Container:
        python = f"/{image.spec.recipe.prefix}/bin/python3"
        launcher = self._launcher.read().decode(errors="replace").replace("\0", "")
        return runtime.start(image, [python, "-I", "-S", "-c", launcher], limits)

    @contextmanager
    def _slot(self) -> Iterator[None]:
        slots = self.jobs
        with self._slot_freed:
            self._slot_freed.wait_for(lambda: self._taken_slots < slots)
            self._taken_slots += 1
        try:
            yield
        finally:
            with self._slot_freed:
                self._taken_slots -= 1
                self._slot_freed.notify_all()

    @contextmanager
    def _container(self, runtime: Runtime, job: Job) -> Iterator[Container]:
        with self._slot():
            if self._stopped or job.switch.is_thrown:
                raise Stopped
            waiting = self._waiting.take((runtime, job.image.digest, job.limits))
            container = waiting or self._start(runtime, job.image, job.limits)
            self._running.add(container)
            try:
                if self._stopped:
                    container.kill()
                yield container
            finally:
                self._running.remove(container)

    def _gather(self, container: Container, job: Job) -> JobResult:
        """Read the container's frames until it ends, and store its log and files."""
        files: Tree = {}
        unnameable: list[str] = []
        ending: Frame | str = "the container ended early"

        def log_chunks(spool: Spool) -> Iterator[bytes]:
            nonlocal ending
            room = (job.limits.disk_mib + job.limits.log_mib) * _MIB
            try:
                while (frame := read_frame(container.output)).kind != "end":
                    room -= 0 if frame.kind in ("data", "lines") else frame.size
                    if room < 0 or len(files) + len(unnameable) >= MAX_FILES:
                        raise Malformed(f"more than {MAX_FILES:,} files, or too many bytes")
                    content = read_exactly(container.output, frame.size)
                    if frame.kind == "lines":
                        for chunk in content:
                            job.on_lines(chunk)
                        continue
                    if frame.path is not None:
                        target, is_executable = frame.target, frame.executable
                        node = Link(target) if target else spool.add(content, is_executable)
                        if frame.has_usable_path:
                            files[frame.path] = node
                        else:
                            unnameable.append(frame.path[:2048])
                        continue
                    closes = frame.kind == "data" and not frame.size
                    for chunk in [b""] if closes else content:
                        if job.conversation:
                            job.conversation.hear(frame.channel, chunk)
                        if frame.kind == "log":
                            yield job.on_log(chunk)
                ending = frame
            except EOFError:
                pass
            except Malformed as error:
                ending = f"its files cannot be collected ({error})"

        with Spool(self.scratch) as file_spool, Spool(self.scratch) as log_spool:
            log = log_spool.add(log_chunks(file_spool))
        if isinstance(ending, str):
            return JobResult({}, log, None, CellError(ErrorKind.CONTAINER_LOST, ending))
        return JobResult(files, log, ending.status, _breakdown(ending, job.limits), unnameable)


def _feed(container: Container, job: Job, runtime: Runtime) -> None:
    """Send the job's files to the launcher, and then the frame that starts the command."""
    sending = threading.Lock()

    def send(channel: int, data: bytes) -> None:
        with sending, suppress(OSError):
            container.write(header(kind="data", channel=channel, size=len(data)) + data)

    start = {
        "command": job.command,
        "environment": dict(sorted(job.environment.items())),
        "limits": job.limits.data(),
        "writable": runtime.watched,
        "collect": job.collect,
    }
    try:
        container.write(header(kind="begin", scripts=f"/{job.image.spec.recipe.scripts}"))
        for piece in file_frames(job.files):
            container.write(piece)
        with sending:
            if job.conversation:
                job.conversation.begin(send)
            container.write(header(kind="start", **start, **job.options))
    except (BrokenPipeError, ConnectionError):
        pass  # the container has ended, and its output says why
    except (OSError, EOFError):
        container.kill()  # a file has gone from the cache, and the launcher would wait for it


def _breakdown(ending: Frame, limits: Limits) -> CellError | None:
    """Why the command did not end normally, or None if it did."""
    if ending.limit:
        kind = ErrorKind.TIMED_OUT if ending.limit == "seconds" else ErrorKind.OVER_LIMIT
        return CellError(kind, _LIMIT_WORDS[ending.limit].format(getattr(limits, ending.limit)))
    if ending.status is not None and ending.status < 0:
        return CellError(ErrorKind.CRASHED, f"it crashed with signal {-ending.status}")
    if not ending.complaint:
        return None
    if (status := ending.status_of_before) is not None:
        return CellError(ErrorKind.BEFORE_FAILED, ending.complaint, status)
    return CellError(ErrorKind.NOT_STARTED, ending.complaint)
