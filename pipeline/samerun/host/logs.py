"""Find the files that samerun's own output goes to, as after `> run.log` or `| tee run.log`.

Only Linux shows the open files of other processes, so only there is a pipeline followed.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from samerun.host.windows_errors import as_os_errors

_PROCESSES = Path("/proc")
_LONGEST_PATH_ON_MACOS = 1024


def open_logs() -> set[Path]:
    """The files that standard output and error lead to, directly or through a pipeline."""
    if sys.platform == "linux":
        return _logs_in_proc()
    logs = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                logs.add(_path_of(descriptor))
    return logs


def _path_of(descriptor: int) -> Path:
    """The path of an open file, on Windows or macOS."""
    if sys.platform == "win32":
        import msvcrt  # noqa: PLC0415 (only there)

        import win32file  # noqa: PLC0415

        with as_os_errors():
            name = win32file.GetFinalPathNameByHandle(msvcrt.get_osfhandle(descriptor), 0)
        return Path(name.replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\"))
    if sys.platform == "darwin":
        import fcntl  # noqa: PLC0415 (not on Windows)

        name = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_LONGEST_PATH_ON_MACOS))
        return Path(os.fsdecode(name.partition(b"\0")[0]))
    raise OSError("the host does not tell")


def _logs_in_proc() -> set[Path]:
    logs: set[Path] = set()
    pipes: set[str] = set()
    ahead = [_PROCESSES / "self/fd/1", _PROCESSES / "self/fd/2"]
    while ahead:
        descriptor = ahead.pop()
        with suppress(OSError):
            if not descriptor.lstat().st_mode & stat.S_IWUSR:  # it is open only for reading
                continue
            target = os.readlink(descriptor)
            if descriptor.is_file():
                logs.add(Path(target))
            elif descriptor.is_fifo() and target not in pipes:
                pipes.add(target)
                ahead += _descriptors_of_readers(target)
    return logs


def _descriptors_of_readers(pipe: str) -> Iterator[Path]:
    """Yield the open files of each process that has this pipe as its standard input."""
    for process in os.listdir(_PROCESSES):
        with suppress(OSError):
            if process.isdigit() and os.readlink(f"{_PROCESSES}/{process}/fd/0") == pipe:
                yield from (_PROCESSES / process / "fd").iterdir()
