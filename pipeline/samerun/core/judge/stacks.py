"""Read the stacks that Python's faulthandler writes when a process crashes, or is asked to."""

import re
from typing import NamedTuple

_NEXT_PROCESS = "\n--- at the time limit ---\n"  # the launcher writes this before each one's stacks
_FATAL = "Fatal Python error: "
_THREAD = re.compile(r"^(Current thread|Thread|Stack) .*first\):\n((?:  .*\n?)*)", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?+) in (.*)', re.MULTILINE)
_ESCAPE = re.compile(r"\\x([a-f][0-9a-f])|\\u([0-9a-ce-f][0-9a-f]{3})")
_RUNNER = re.compile(r"<frozen |.*/(runpy\.py$|site-packages/(_?pytest|pluggy|xdist|execnet)/)")
_STANDARD_LIBRARY = re.compile(r"/usr/lib/python[^/]+/(?!site-packages/)|<")
_MOST_THREADS = 8
_MOST_FRAMES = 30


class Frame(NamedTuple):
    """One call in a stack that faulthandler has written."""

    file: str
    line: str
    function: str


class Stacks(NamedTuple):
    """Where some Python threads were. The most telling thread comes last."""

    threads: list[list[Frame]]

    @property
    def function(self) -> str | None:
        """The last thread's innermost function, outside the standard library if possible.

        Code at the top of a module goes by its file's name.
        """
        frames = self.threads[-1] if self.threads else []
        telling = _outside_standard_library(frames) or frames
        if not telling:
            return None
        file, _, function = telling[-1]
        return file.rpartition("/")[2] if function == "<module>" else function

    def __str__(self) -> str:
        lines = []
        for frames in self.threads[-_MOST_THREADS:]:
            lines.append("Stack (most recent call last):")
            for frame in frames[-_MOST_FRAMES:]:
                lines.append(f'  File "{frame.file}", line {frame.line}, in {frame.function}')
        return "\n".join(lines)


def stacks_of_hang(dumps: str) -> Stacks:
    """All threads at the time limit. A parent comes before the child that it may be waiting for."""
    threads = []
    for dump in dumps.split(_NEXT_PROCESS)[1:]:
        threads += [frames for _, frames in _threads(dump)]
    # Idle helpers, such as a pool's threads, run only the standard library's code.
    busy = [frames for frames in threads if _outside_standard_library(frames)]
    return Stacks(busy or threads)


def stacks_of_crash(dumps: str) -> Stacks:
    """The thread that crashed last. `dumps` may also be a log."""
    _, found, dump = dumps.rpartition(_FATAL)
    threads = _threads(dump) if found else []
    return Stacks([frames for kind, frames in threads if kind != "Thread"][:1])


def _threads(dump: str) -> list[tuple[str, list[Frame]]]:
    """The frames of each thread, without those of Python's and pytest's own machinery."""
    threads = []
    for kind, lines in _THREAD.findall(dump):
        lines = _ESCAPE.sub(lambda found: chr(int(found[1] or found[2], 16)), lines)
        frames = [Frame(*fields) for fields in reversed(_FRAME.findall(lines))]
        if kept := [frame for frame in frames if not _RUNNER.match(frame.file)]:
            threads.append((kind, kept))
    return threads


def _outside_standard_library(frames: list[Frame]) -> list[Frame]:
    return [frame for frame in frames if not _STANDARD_LIBRARY.match(frame.file)]
