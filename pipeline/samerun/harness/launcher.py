"""Process 1 of every container: take files, run one command under limits, send files back.

Standard input and output carry frames: a line of JSON, then `size` bytes. Nothing of the host is
mounted. When standard input closes, the host is gone, and so the container ends.

A `wait` frame among the files has the command's Python start early: see samerun_waiting.py.
"""

from __future__ import annotations

import itertools
import json
import os
import resource
import signal
import stat
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

MIB = 2**20
FILE_TIME = 946684800
POLL_SECONDS = 0.05
GATHER_SECONDS, FLOOD_BYTES = 0.02, 2048  # a log is gathered that long, unless it comes faster
# A Python process that holds this file open writes its stacks there on this signal.
STACKS, STACK_SIGNAL = "/run/stacks.txt", 61
STACK_SECONDS = 1  # for all processes together. One takes about a millisecond
# What tools make for themselves in /src: names, their endings, and files that mark such a folder.
CACHES = {"__pycache__", ".pytest_cache", ".hypothesis", ".coverage", ".git", "node_modules"}
CACHE_ENDINGS = (".pyc", ".egg-info")
CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")

Frame = dict[str, Any]

inbox = open(0, "rb", buffering=MIB, closefd=False)  # noqa: SIM115
outbox = open(1, "wb", buffering=MIB, closefd=False)  # noqa: SIM115
sending = threading.RLock()


def receive() -> Frame:
    line = inbox.readline()
    if not line:
        os._exit(1)
    frame: Frame = json.loads(line)
    return frame


def send(frame: Frame, data: bytes = b"", flush: bool = True) -> None:
    with sending:
        outbox.write(json.dumps({"size": len(data), **frame}).encode() + b"\n" + data)
        if flush:
            outbox.flush()


def copy(source: Any, target: Any, size: int) -> None:
    while size:
        chunk = source.read(min(size, MIB))
        if not chunk:
            os._exit(1)
        target.write(chunk)
        size -= len(chunk)


def make_virtualenv(scripts: str) -> None:
    """Create /venv. The host sends its packages: the snapshot, and links to those of the image."""
    os.mkdir("/venv/bin")
    os.symlink("lib", "/venv/lib64")
    with open("/venv/pyvenv.cfg", "w") as config:
        config.write(f"home = {os.path.dirname(sys.executable)}\n")
        config.write("include-system-site-packages = false\n")
        config.write(f"version = {sys.version.split()[0]}\n")
    # No folder, such as `__pycache__`: the host sends its files, and could not put them in a link.
    links = {each.name: each.path for each in os.scandir(scripts) if not each.is_dir()}
    minor = f"python3.{sys.version_info[1]}"
    links |= dict.fromkeys(["python", "python3", minor, minor + sys.abiflags], sys.executable)
    for name, target in links.items():
        os.symlink(target, f"/venv/bin/{name}")


def take_files(given: dict[str, Frame]) -> Frame:
    """Write files until a frame says what to run. `given` gets the frames of /src."""
    folders = set()
    while (frame := receive())["kind"] not in ("start", "wait"):
        path = "/" + frame["path"]
        if path.startswith("/src/"):
            given[path] = frame
        if (folder := os.path.dirname(path)) not in folders:
            os.makedirs(folder, exist_ok=True)
            folders.add(folder)
        if path.startswith("/venv/bin/") and os.path.lexists(path):
            os.unlink(path)
        if frame["kind"] == "link":
            os.symlink(frame["target"], path)
            continue
        mode = 0o755 if frame["executable"] else 0o644
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            copy(inbox, file, frame["size"])
        os.utime(path, (FILE_TIME, FILE_TIME))
    return frame


def settle(folder: str) -> None:
    """Give `folder` and all below it a fixed time, and have them list their entries by name.

    A file system in memory lists entries by age: newest first or last, depending on the kernel.
    Renaming an entry makes it the newest.
    """
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    for attempt in (entries[::-1], entries):
        if os.listdir(folder) == [entry.name for entry in entries]:
            break
        for entry in attempt:
            os.rename(entry.path, f"{folder}/.samerun-settling")
            os.rename(f"{folder}/.samerun-settling", entry.path)
    for entry in entries:
        if entry.is_symlink():
            os.utime(entry.path, (FILE_TIME, FILE_TIME), follow_symlinks=False)
        elif entry.is_dir():
            settle(entry.path)
    os.utime(folder, (FILE_TIME, FILE_TIME))


def is_changed(path: str, given: Frame, since_ns: int) -> bool:
    """Whether the file or link at `path` is no longer what the host sent."""
    try:
        status = os.lstat(path)
        if given["kind"] == "link":
            return bool(os.readlink(path) != given["target"])
        if status.st_ctime_ns < since_ns and status.st_mtime == FILE_TIME:
            return False
        if not stat.S_ISREG(status.st_mode) or status.st_size != given["size"]:
            return True
        import hashlib

        digest = hashlib.sha256()
        with open(path, "rb") as file:
            while chunk := file.read(MIB):
                digest.update(chunk)
        found = digest.hexdigest(), bool(status.st_mode & 0o100)
        return found != (given["sha256"], given["executable"])
    except OSError:
        return True


def is_cache(entry: os.DirEntry[str], given: dict[str, Frame]) -> bool:
    """Whether a tool made this file or folder for its own use, or tells Git to ignore all in it."""
    name = entry.name
    if name in CACHES or name.endswith(CACHE_ENDINGS) or name.startswith(".coverage."):
        return True
    if not entry.is_dir(follow_symlinks=False):
        return False
    marks = [f"{entry.path}/{mark}" for mark in (*CACHE_MARKS, ".gitignore")]
    for mark in marks:
        if mark not in given and os.path.isfile(mark):
            with open(mark, "rb") as file:
                if mark.endswith(CACHE_MARKS) or b"*" in file.read(MIB).splitlines():
                    return True
    return False


def new_files(given: dict[str, Frame]) -> list[str]:
    """All in /src that the host did not send, but for folders and caches."""
    found, ahead = [], ["/src"]
    while ahead:
        with suppress(OSError):  # a test may have made a folder unreadable
            for entry in list(os.scandir(ahead.pop())):
                if entry.path in given or is_cache(entry, given):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    ahead.append(entry.path)
                else:
                    found.append(entry.path)
    return sorted(found)


def send_edits(paths: list[str], room: int | None) -> None:
    """List these paths of /src, each with whether it is gone.

    With `room`, the regular files among them follow, each named by its place in the list.
    """
    listing = []
    for number, path in enumerate(paths):
        is_gone = False
        try:
            status = os.lstat(path)
            if room is not None and stat.S_ISREG(status.st_mode) and status.st_size <= room:
                room -= status.st_size
                about = {"size": status.st_size, "executable": bool(status.st_mode & 0o100)}
                with open(path, "rb") as file, sending:
                    send({"kind": "file", "path": f"edits/{number}", **about}, flush=False)
                    copy(file, outbox, status.st_size)
        except OSError as error:
            is_gone = isinstance(error, FileNotFoundError)
        listing.append([spelled(path[5:]), is_gone])
    send({"kind": "file", "path": "edits/list.json"}, json.dumps(listing).encode())


def activated(job: Frame) -> dict[str, str]:
    """The job's variables, with those that the image's conda packages set on activation.

    The variables that the job names under `fixed` keep their values.
    """
    environment: dict[str, str] = dict(job["environment"])

    def listed(folder: str, suffix: str) -> list[str]:
        names = os.listdir(path) if os.path.isdir(path := f"/usr/etc/conda/{folder}") else []
        return [f"{path}/{name}" for name in sorted(names) if name.endswith(suffix)]

    for path in listed("env_vars.d", ".json"):
        with open(path) as file:
            environment |= json.load(file)
    if scripts := listed("activate.d", ".sh"):
        import subprocess

        shell = ["/usr/bin/bash", "-c", 'for s; do . "$s"; done >&2; /usr/bin/env -0', "bash"]
        before = environment | {"CONDA_PREFIX": "/usr"}
        printed = subprocess.run([*shell, *scripts], env=before, stdout=subprocess.PIPE).stdout
        pairs = (entry.partition("=")[::2] for entry in os.fsdecode(printed).split("\0")[:-1])
        of_the_shell = {"CONDA_PREFIX", "OLDPWD", "PWD", "SHLVL", "_"}
        environment |= {name: value for name, value in pairs if name not in of_the_shell}
    return environment | {name: job["environment"][name] for name in job.get("fixed", [])}


def cap(kind: int, most: int) -> None:
    hard = resource.getrlimit(kind)[1]
    most = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(kind, (most, most))


def prepare(commands: list[list[str]], environment: dict[str, str]) -> Frame:
    """Run the job's `before` commands in turn. If one fails, returns fields for the end frame."""
    import shlex
    import subprocess

    for command in commands:
        os.write(1, os.fsencode(f"$ {shlex.join(command)}\n"))
        try:
            # In a session of its own, a server outlives Ctrl-C in a shell.
            status = subprocess.call(
                command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True
            )
        except OSError as error:
            return {"complaint": f"its `before` could not start {command[0]!r}: {error.strerror}"}
        if status:
            complaint = f"its `before` command {command[0]!r} failed with the status {status}"
            return {"complaint": complaint, "status_of_before": status}
    os.write(1, b"--- end of `before` ---\n")
    return {}


def make_repository(arguments: list[str]) -> Frame:
    """Run the script that commits /src. If it fails, returns fields for the end frame."""
    import subprocess

    environment = {"PATH": "/usr/bin", "LANG": "C.UTF-8"}  # the check's own could redirect Git
    if subprocess.call([sys.executable, *arguments], env=environment, stdin=subprocess.DEVNULL):
        return {"complaint": "Git could not make a repository of its files"}
    return {}


def start(job: Frame, streams: tuple[int, int]) -> tuple[int, int]:
    """The command's process id, and a pipe that says why it could not start, if it could not."""
    complaints, complain = os.pipe()
    if child := os.fork():
        os.close(complain)
        return child, complaints
    try:
        os.setsid()
        os.chdir(job.get("cwd", "/src"))
        for number, stream in enumerate((*streams, streams[1])):
            os.dup2(stream, number)
        if os.isatty(0):
            os.close(os.open(os.ttyname(0), os.O_RDWR))  # makes it the controlling terminal
        for ignorable in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(ignorable, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        cap(resource.RLIMIT_CORE, 0)
        cap(resource.RLIMIT_NOFILE, 4096)
        if "--cap-processes" in sys.argv:
            cap(resource.RLIMIT_NPROC, job["limits"]["processes"] + 64)
        environment = activated(job)
        failure = make_repository(job["repository"]) if "repository" in job else {}
        if "before" in job and not failure:
            failure = prepare(job["before"], environment)
        if failure:
            os.write(complain, json.dumps(failure).encode())
        else:
            if "command_start" in job:
                with open(job["command_start"]["script"]) as script:
                    exec(script.read(), names := {"__name__": "command_start"})
                names["main"](job["command_start"]["watches_exits"])  # type: ignore[operator]
            os.execvpe(job["command"][0], job["command"], environment)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        failure = {"complaint": f"could not start {job['command'][0]!r}: {cause}"}
        os.write(complain, json.dumps(failure).encode())
    finally:
        os._exit(127)


def proc_sum(file: str, fields: tuple[str, ...], pids: list[str]) -> list[int]:
    totals = dict.fromkeys(fields, 0)
    for pid in pids:
        try:
            with open(f"/proc/{pid}/{file}", errors="replace") as lines:
                for line in lines:
                    if line.startswith(fields):
                        field, amount = line.split()[:2]
                        totals[field] += int(amount)
        except OSError:
            continue
    return list(totals.values())


def broken_limit(job: Frame) -> str | None:
    """Watched here, so that both runtimes stop a cell for the same reason."""
    limits = job["limits"]
    pids = [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    if len(pids) > limits["processes"]:
        return "processes"
    threads, *resident = proc_sum("status", ("Threads:", "RssAnon:", "RssShmem:"), pids)
    if threads > limits["processes"]:
        return "processes"
    most = limits["memory_mib"] * 1024
    # Forked processes share pages, which only the slower count divides among them.
    if sum(resident) > most and sum(proc_sum("smaps_rollup", ("Pss:",), pids)) > most:
        return "memory_mib"
    used = sum(
        (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * 1024
        for disk in map(os.statvfs, job["writable"])
    )
    return "disk_mib" if used - job.get("lent_bytes", 0) > limits["disk_mib"] * MIB else None


def ask_for_stacks() -> None:
    """Have each Python process write its stacks, one after the other and the oldest first."""
    deadline = time.monotonic() + STACK_SECONDS
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
        if time.monotonic() > deadline:
            return
        with suppress(OSError):  # it has ended meanwhile
            if not holds_stacks(pid):
                continue
            with open(os.open(STACKS, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK), "w") as file:
                file.write("\n--- at the time limit ---\n")
            size = os.path.getsize(STACKS)
            os.kill(pid, STACK_SIGNAL)
            while os.path.getsize(STACKS) == size or is_writing_stacks(pid):
                if time.monotonic() > deadline:
                    return
                time.sleep(0.001)


def holds_stacks(pid: int) -> bool:
    for entry in os.scandir(f"/proc/{pid}/fd"):
        with suppress(OSError):
            if os.readlink(entry.path) == STACKS:
                return True
    return False


def is_writing_stacks(pid: int) -> bool:
    """The kernel blocks a signal for as long as its handler runs."""
    with open(f"/proc/{pid}/status", "rb") as file:
        blocked = file.read().partition(b"\nSigBlk:")[2].split()[:1] or [b"0"]
    return bool(int(blocked[0], 16) & 1 << (STACK_SIGNAL - 1))


def send_new_lines(followed: list[str], sent: dict[str, int]) -> None:
    """Send the whole lines that these files, and those in these folders, have gained."""
    paths = []
    for path in followed:
        try:
            paths += sorted(entry.path for entry in os.scandir(path))
        except OSError:
            paths.append(path)
    for path in paths:
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            file.seek(sent.get(path, 0))
            gained = file.read(MIB)
            # Of a longer line the host gets pieces, which it ignores.
            if lines := gained[: gained.rfind(b"\n") + 1] or gained[: len(gained) // MIB * MIB]:
                sent[path] = sent.get(path, 0) + len(lines)
                send({"kind": "lines"}, lines)


def in_background(work: Any, *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def listen(port: int) -> Any:
    import socket

    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


class Run:
    """One run of the job's command, with its log, its limits and its channels to the host."""

    def __init__(self, job: Frame) -> None:
        self.job = job
        self.status: int | None = None
        self.limit: str | None = None
        self.ended = threading.Event()
        self.channels: dict[int, SimpleQueue[bytes]] = {}  # by number: the host's bytes
        self.waiting: Any = None  # a `WaitingPython`
        self.ends = self.open_streams()

    def start_waiting(self) -> None:
        """Start the Python that a `wait` frame describes."""
        exec(self.job["source"], names := {"__name__": "samerun_waiting"})
        waiting = names["WaitingPython"](self.job)  # type: ignore[operator]
        if waiting.start(lambda: start(self.job, self.ends[2])):
            self.waiting = waiting
        else:
            for stream in (self.ends[0], *self.ends[2]):
                os.close(stream)
            self.ends = self.open_streams()

    def reap(self, child: int) -> None:
        while True:
            try:
                pid, status = os.wait()
            except ChildProcessError:
                return
            if pid == child:
                self.status = os.waitstatus_to_exitcode(status)
                self.ended.set()

    def forward_log(self, source: int) -> None:
        room, flood_ends = self.job["limits"]["log_mib"] * MIB, 0.0
        while room >= 0:
            try:
                chunk = os.read(source, 65536)
            except OSError:  # how a terminal ends
                return
            if not chunk:
                return
            send({"kind": "log"}, chunk[:room])
            room -= len(chunk)
            if len(chunk) >= FLOOD_BYTES:
                flood_ends = time.monotonic() + 1
            elif time.monotonic() > flood_ends and room >= 0:
                self.ended.wait(GATHER_SECONDS)  # a frame for each of pytest's dots costs much
        self.limit = "log_mib"
        self.ended.set()

    def obey_host(self) -> None:
        while True:
            frame = receive()
            data = inbox.read(frame["size"])
            if channel := self.channels.get(frame["channel"]):
                channel.put(data)

    def open_channel(self, number: int) -> SimpleQueue[bytes]:
        self.channels[number] = SimpleQueue()
        return self.channels[number]

    def type_into(self, target: int, typed: SimpleQueue[bytes]) -> None:
        with suppress(OSError), open(target, "wb") as stream:
            while data := typed.get():
                stream.write(data)
                stream.flush()

    def serve(self, listener: Any) -> None:
        """Carry each connection to the host, on a channel of its own."""
        for number in itertools.count(1):
            connection = listener.accept()[0]
            in_background(self.carry, number, connection, self.open_channel(number))

    def carry(self, number: int, connection: Any, answers: SimpleQueue[bytes]) -> None:
        def deliver() -> None:
            with suppress(OSError):
                while data := answers.get():
                    connection.sendall(data)
                connection.shutdown(2)  # both directions

        with connection:
            delivery = in_background(deliver)
            with suppress(OSError):
                while data := connection.recv(65536):
                    send({"kind": "data", "channel": number}, data)
            send({"kind": "data", "channel": number})
            delivery.join()
            del self.channels[number]

    def open_streams(self) -> tuple[int, int | None, tuple[int, int]]:
        """Our ends of the command's output and input, and its own input and output."""
        if size := self.job.get("terminal"):
            import fcntl
            import struct
            import termios

            ours, theirs = os.openpty()
            fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
            return ours, os.dup(ours), (theirs, os.dup(theirs))
        ours, theirs = os.pipe()
        if not self.job.get("interactive"):
            return ours, None, (os.open(os.devnull, os.O_RDONLY), theirs)
        typed, keyboard = os.pipe()
        return ours, keyboard, (typed, theirs)

    def supervise(self) -> Frame:
        """Run the command until it ends or breaks a limit. Returns why it could not start."""
        log, keyboard, streams = self.ends
        listener = listen(self.job["listen"]) if "listen" in self.job else None
        if "keyboard" in self.job:  # a named pipe, from which only a debugger reads
            os.mkfifo(self.job["keyboard"])
        if self.waiting:
            self.waiting.release(self.job["command"], log)
            child, complaints = self.waiting.process, self.waiting.complaints
        else:
            child, complaints = start(self.job, streams)
        for stream in streams:
            os.close(stream)
        if pipe := self.job.get("keyboard"):
            keyboard = os.open(pipe, os.O_RDWR)
        if keyboard:
            in_background(self.type_into, keyboard, self.open_channel(0))
        if listener:
            in_background(self.serve, listener)
        in_background(self.obey_host)
        reaper = in_background(self.reap, child)
        forwarder = in_background(self.forward_log, log)
        deadline = time.monotonic() + self.job["limits"]["seconds"]
        limit = None
        sent: dict[str, int] = {}
        while not limit and not self.ended.wait(POLL_SECONDS):
            send_new_lines(self.job.get("follow", []), sent)
            is_late = time.monotonic() > deadline
            is_late = is_late and not (pipe and os.path.exists(f"{pipe}-in-use"))
            limit = "seconds" if is_late else broken_limit(self.job)
        if limit == "seconds":
            ask_for_stacks()
        limit = limit or broken_limit(self.job)
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)  # as process 1 of its own namespace: this container only
        reaper.join()
        forwarder.join()
        self.limit = self.limit or limit
        with open(complaints) as reader:
            failure: Frame = json.loads(reader.read() or "{}")
        return failure


def spelled(name: str) -> str:
    """Bytes that are not UTF-8 become a control character, for which the host leaves a file out."""
    return "".join("\x1a" if "\ud800" <= each <= "\udfff" else each for each in name)


def send_files(folder: str, room: int) -> int:
    """Returns the room that is left, which is negative if the files did not fit."""
    os.chmod(folder, 0o700)
    for name in sorted(os.listdir(folder)):
        path = f"{folder}/{name}"
        status = os.lstat(path)
        frame = {"path": spelled(path[1:])}
        if stat.S_ISDIR(status.st_mode):
            room = send_files(path, room)
        elif stat.S_ISLNK(status.st_mode):
            send({"kind": "link", "target": spelled(os.readlink(path)), **frame}, flush=False)
        elif stat.S_ISREG(status.st_mode) and (room := room - status.st_size) >= 0:
            os.chmod(path, 0o600)
            with open(path, "rb") as file, sending:
                send({"kind": "file", "size": status.st_size, **frame}, flush=False)
                copy(file, outbox, status.st_size)
    return room


def main() -> None:
    if os.getpid() != 1:
        sys.exit("the launcher runs only as process 1 of a container")
    os.umask(0o022)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the kernel shields process 1 from such signals
    make_virtualenv(receive()["scripts"])
    given: dict[str, Frame] = {}
    run = Run(take_files(given))
    if run.job["kind"] == "wait":
        run.start_waiting()
        run.job = take_files(given)
    if "repository" in run.job:
        os.makedirs("/src/.git", exist_ok=True)  # now, so that /src keeps its order and time
    for folder in run.job["writable"]:
        settle(folder)
    lent = run.job.get("lent")  # a file in /run that is no part of the job, and counts for nothing
    if lent and "/run" in run.job["writable"]:
        run.job["lent_bytes"] = os.stat(lent).st_size
    os.mkdir("/run/started")  # for the time, by the clock that stamps files
    started_ns = os.stat("/run/started").st_ctime_ns
    failure = run.supervise()
    if lent:
        with suppress(OSError):
            os.unlink(lent)
    room = run.job["limits"]["disk_mib"] * MIB
    for folder in run.job["collect"]:
        if not run.limit or (run.limit, folder) == ("seconds", "/run"):  # it shows where it hung
            room = send_files(folder, room)
    if run.job.get("watch") and not run.limit:
        changed = [path[5:] for path in given if is_changed(path, given[path], started_ns)]
        send({"kind": "file", "path": "run/changed.json"}, json.dumps(changed).encode())
        if "edits" in run.job and room >= 0:
            paths = [f"/src/{path}" for path in changed] + new_files(given)
            send_edits(paths, room if run.job["edits"] == "contents" else None)
    limit = "disk_mib" if room < 0 else run.limit
    send({"kind": "end", "status": run.status, "limit": limit, **failure})
    os._exit(0)


if __name__ == "__main__":
    main()
