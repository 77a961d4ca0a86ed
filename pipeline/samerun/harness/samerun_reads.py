"""Note which of the project's files a build reads.

The kernel does the watching, so it covers every process and every name of a file. Each file gets an
inotify watch that ends at its first event. A file counts as unread only if Linux still lists its
watch. So no event can be lost in a full queue, and whatever could not be watched counts as read.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

# Opened, written, given another mode or link, renamed or removed.
_EVENTS = 0x20 | 0x2 | 0x4 | 0x800 | 0x400
_ONCE, _NOT_THROUGH_LINKS = 0x80000000, 0x2000000
_CANARY = "/run/samerun/interface.json"
# The kernel does not report a look at a file's size. So a build may have used any size, unless it
# started only programs that we know. These put no unopened file's size into what they make:
_PLAIN_TOOLS = (
    r"(.*-)?(gcc|g\+\+|cc|c\+\+|clang(\+\+)?|gfortran|ar|ranlib|ld|strip)"
    r"|git|pkg-config|patchelf|ldconfig|uname|uv-build"
)
# These do only if the project's scripts ask for it, in such words or with such a program.
_SCRIPTED_TOOLS = r"cmake|meson|ninja|make|maturin|cargo|rustc"
_ASKS_FOR_SIZE = (
    rb"(?i)file\s*\(\s*size\b|fs\.size\b|getsize\b|\bst_size\b|fs::\w*metadata\b|\.metadata\(\)"
)
_MEASURING_PROGRAMS = ("/usr/bin/stat", "/usr/bin/du", "/usr/bin/ls", "/usr/bin/find")
_LONGEST_SCRIPT = 2**20


class FileWatch:
    """A watch on files, which begins when it is made."""

    def __init__(self, paths: list[str]) -> None:
        self._numbers: dict[str, int] = {}
        self._descriptor = -1
        try:
            self._begin([_CANARY, *paths])
        except (ImportError, OSError):
            self._numbers.clear()
        self._at_first = self._listed()
        os.close(os.open(_CANARY, os.O_RDONLY))

    def _begin(self, paths: list[str]) -> None:
        import ctypes

        libc = ctypes.CDLL(None)
        self._descriptor = libc.inotify_init1(os.O_CLOEXEC)
        mask = ctypes.c_uint32(_EVENTS | _ONCE | _NOT_THROUGH_LINKS)
        # The user's other programs draw on the same allowance.
        with open("/proc/sys/fs/inotify/max_user_watches", "rb") as limit:
            most = int(limit.read()) // 4
        for path in paths[:most]:
            self._numbers[path] = libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask)

    def _listed(self) -> dict[int, bytes]:
        """By number, Linux's line about each watch that has had no event. It names the inode."""
        try:
            with open(f"/proc/self/fdinfo/{self._descriptor}", "rb") as file:
                lines = file.readlines()
        except OSError:
            return {}
        watches = {}
        for line in lines:
            if line.startswith(b"inotify wd:"):
                watches[int(line.split()[1][3:], 16)] = line
        return watches

    def unread(self) -> set[str]:
        """The files that no process has opened, changed or renamed so far."""
        listed, found = self._listed(), set()
        for path, number in self._numbers.items():
            if number in listed and listed[number] == self._at_first.get(number):
                found.add(path)
        return set() if _CANARY in found else found


def note_asked_sizes() -> set[tuple[int, int]]:
    """From now on, the result gains the device and inode of each file whose size is looked at.

    No kernel can tell whether a size is used. Back ends `stat` every file, just to learn its kind.
    """
    asked: set[tuple[int, int]] = set()

    def item(status: os.stat_result, index: int | slice) -> object:
        if index == stat.ST_SIZE or isinstance(index, slice):
            asked.add((status.st_dev, status.st_ino))
        return tuple.__getitem__(status, index)

    def items(status: os.stat_result) -> Iterator[object]:
        return iter(status[:])

    setattr(os.stat_result, "__getitem__", item)  # noqa: B010
    setattr(os.stat_result, "__iter__", items)  # noqa: B010
    setattr(os.stat_result, "st_size", property(lambda status: status[stat.ST_SIZE]))  # noqa: B010
    return asked


class BuildWatch:
    """A watch on a build's files, by their paths from /src.

    `copies` has, by path, the file in which Git keeps the same contents.
    """

    def __init__(self, paths: list[str], copies: dict[str, str]) -> None:
        self._paths = paths
        self._copies = copies
        self._programs = set(filter(os.path.exists, map(os.path.realpath, _MEASURING_PROGRAMS)))
        files = [f"/src/{path}" for path in paths]
        self._files = FileWatch([*self._programs, *files, *copies.values()])
        try:
            self._sized = note_asked_sizes()
        except TypeError:  # a Python whose types cannot be changed
            self._paths, self._sized = [], set()
        self._started: set[str] = set()
        self._notes_programs = True
        sys.addaudithook(self._note_program)

    def _note_program(self, event: str, arguments: tuple[str, ...]) -> None:
        if event in ("subprocess.Popen", "os.posix_spawn") and self._notes_programs:
            self._started.add(os.path.basename(os.fsdecode(arguments[0])))
        elif event in ("os.system", "os.fork", "os.forkpty"):
            self._started.add(event)

    def stop_noting_programs(self) -> None:
        """Call this when the back end is done. What the harness then starts uses no sizes."""
        self._notes_programs = False

    def unread(self) -> list[str]:
        """The files of which the build has learned neither the contents nor the size."""
        unread, found = self._files.unread(), []
        if self._programs - unread or self._other_process_may_use_sizes(unread):
            return []
        for path in self._paths:
            file = f"/src/{path}"
            if file not in unread or self._copies.get(path, file) not in unread:
                continue
            try:
                status = os.lstat(file)
            except OSError:  # its folder was renamed
                continue
            if (status.st_dev, status.st_ino) not in self._sized:
                found.append(path)
        return found

    def _other_process_may_use_sizes(self, unread: set[str]) -> bool:
        others = [name for name in self._started if not re.fullmatch(_PLAIN_TOOLS, name)]
        if not others:
            return False
        if not all(re.fullmatch(_SCRIPTED_TOOLS, name) for name in others):
            return True
        for path in self._paths:
            if f"/src/{path}" not in unread:
                with suppress(OSError), open(f"/src/{path}", "rb") as file:
                    if re.search(_ASKS_FOR_SIZE, file.read(_LONGEST_SCRIPT)):
                        return True
        return False
