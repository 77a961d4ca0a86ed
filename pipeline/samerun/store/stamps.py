"""Tell whether a file has changed without reading it, and when a cache entry was last used."""

import os
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

from samerun.core.formats.routes import SourceState
from samerun.host.change_times import changed_ns
from samerun.host.files import when_free

TICK_NS = 2 * 10**9  # the coarsest file systems round a change time down by this much

# The fields of a `Stamp`, taken from the result of `os.stat` on Linux.
stamp_numbers = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


class Stamp(NamedTuple):
    """The parts of a file's `stat` that show an edit, since programs cannot set the ctime back."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: str | Path, follow_links: bool = True) -> Self:
        """Take the stamp of the file or folder at `path`."""
        return cls.of_status(path, os.stat(path, follow_symlinks=follow_links))

    @classmethod
    def of_status(cls, path: str | Path, status: os.stat_result) -> Self:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, changed_ns(path, status))

    def is_older_than(self, time_ns: int) -> bool:
        # On exFAT, only the time of modification shows an edit.
        return self.changed_ns < time_ns and self.modified_ns < time_ns

    def __str__(self) -> str:
        return " ".join(map(str, self))


def stamp_at(path: str | Path) -> Stamp | None:
    """The stamp of the file, folder or link at `path`, or None if there is none."""
    try:
        return Stamp.of(path, follow_links=False)
    except OSError:
        return None


def mark_used(stamp_file: Path) -> None:
    """Record that a cache entry is in use now. Eviction goes by this time."""
    stamp_file.parent.mkdir(exist_ok=True)
    when_free(stamp_file.touch)


class SourceCheck(NamedTuple):
    """The result of comparing the files on disk with a run's copy of them."""

    state: SourceState
    changed: str | None = None  # the path of one changed file, if the state is "different"
