"""Run jobs in containers, a few at a time, and leave none behind."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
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
from samerun.runtime.frames import (
    Frame,
    breakdown_of,
    header,
    launch_fields,
    read_frame,
    send_files,
    sending_to,
)
from samerun.runtime.head_start import HeadStart, safe_part
from samerun.runtime.protocol import Container, Runtime, RuntimeUnavailable
from samerun.runtime.waiting import ExpectedJobs, WaitingContainer
from samerun.sources.shape import MAX_FILES
from samerun.store.threads import StopSwitch, interruptibly, lazily
from samerun.store.tree import File, Link, Spool, Tree, read_exactly

_MIB = 2**20
_SIGKILL = 9  # in the container, whatever the host has
# Time allowed for copying files in and out, on top of a job's timeout. Then the job is killed.
_TRANSFER_SECONDS = 600
_DEBUGGING_SECONDS = 24 * 3600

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

    @property
    def may_repeat(self) -> bool:
        """A job that may have sent model requests is never run twice."""
        return not self.conversation or "keyboard" in self.options

    def head_start(self) -> HeadStart | None:
        """What a container can do for this job before it has any file of the project."""
        fixed, cwd = self.options.get("fixed", []), self.options.get("cwd", "/src")
        whole = HeadStart(self.files, self.command, self.environment, fixed, cwd, [*self.preload])
        return safe_part(whole, self.options)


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
        self.expected = ExpectedJobs(runtime, self._start, self._jobs)
        self._stopped = False

    @property
    def jobs(self) -> int:
        """How many jobs run at once. Unless the user gave the number, the runtime is asked."""
        return self._jobs()

    def with_own_slots(self, jobs: int) -> "Sandbox":
        """Another sandbox on the same runtime, whose jobs wait for none of this one's. Stop it."""
        return Sandbox(self.runtime, self._launcher, self.scratch, jobs)

    def run(self, job: Job) -> JobResult:
        """Run the job and wait for its result. Blocks first while all slots are taken."""
        runtime = self.runtime()
        try:
            result = self._run_on(runtime, job)
            if result.status is None and job.may_repeat and self.runtime.is_on_trial(runtime):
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
        with self._slot():
            if self._stopped or job.switch.is_thrown:
                raise Stopped
            if waiting := self.expected.take(runtime, job.image, job.limits, job.head_start):
                may_be_lost = waiting.waits_for_save and job.may_repeat  # which may take hours
                if not (may_be_lost and waiting.started.exception()):
                    result = self._run_in(waiting.started.result(), runtime, job, waiting)
                    if not (may_be_lost and result.status is None and not result.log.size):
                        return result
            return self._run_in(self._start(runtime, job.image, job.limits), runtime, job)

    def _run_in(
        self,
        container: Container,
        runtime: Runtime,
        job: Job,
        waiting: WaitingContainer | None = None,
    ) -> JobResult:
        with self._in_use(container), job.switch.calling(container.kill):
            feed = partial(_feed, container, job, runtime, waiting)
            feeder = threading.Thread(target=feed, daemon=True)
            spare = _DEBUGGING_SECONDS if "keyboard" in job.options else _TRANSFER_SECONDS
            watchdog = threading.Timer(job.limits.seconds + spare, container.kill)
            watchdog.daemon = True
            feeder.start()
            watchdog.start()
            try:
                self.expected.start_postponed()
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

    def interrupt(self) -> None:
        """End every job and refuse further ones, without waiting. Any thread may call this."""
        self._stopped = True
        for container in list(self._running):
            container.kill()

    def stop(self) -> None:
        """End every job, and wait until its container is gone."""
        self.interrupt()
        with self._slot_freed:
            self._slot_freed.wait_for(lambda: not self._taken_slots)
        self.expected.close()
        for removal in self._removals:
            removal.join()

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
    def _in_use(self, container: Container) -> Iterator[None]:
        self._running.add(container)
        try:
            if self._stopped:
                container.kill()
            yield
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
        return JobResult(files, log, ending.status, breakdown_of(ending, job.limits), unnameable)


def _feed(
    container: Container, job: Job, runtime: Runtime, waiting: WaitingContainer | None
) -> None:
    """Send the job's files to the launcher, and then the frame that starts the command."""
    sending = threading.Lock()

    def send(channel: int, data: bytes) -> None:
        with sending, suppress(OSError):
            container.write(header(kind="data", channel=channel, size=len(data)) + data)

    start = launch_fields(job.command, job.environment, job.limits, runtime) | {
        "collect": job.collect
    }
    with sending_to(container):
        if waiting and waiting.head_start:
            wait([waiting.prepared])
            given = waiting.head_start.files
            rest = {path: node for path, node in job.files.items() if path not in given}
            send_files(container, rest, None)
        else:
            send_files(container, job.files, job.image)
        with sending:
            if job.conversation:
                job.conversation.begin(send)
            container.write(header(kind="start", **start, **job.options))
