"""Find the files that samerun's own output goes to, as after `> run.log` or `| tee run.log`.

Linux shows each process's open files in /proc. Without it, none are found.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROCESSES = Path("/proc")


def open_logs() -> set[Path]:
    """The files that standard output and error lead to, directly or through a pipeline."""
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
