"""Learn from Linux's inotify that files are untouched, without looking at each of them.

The kernel queues an event before the system call that made the edit returns, so an empty queue
proves that no edit has been completed. The exceptions are a write through a memory mapping that is
still open, and a new mount below the root. Neither causes an event.

Each file has its own watch, and folders report only their entries. A write through a hard link in
another folder is therefore reported, and a growing log beside the files is not.
"""

import errno
import os
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from inotify_simple import INotify, flags

from samerun.host.file_systems import LOCAL_FILE_SYSTEMS, file_system

_SELF = flags.ATTRIB | flags.MOVE_SELF | flags.DELETE_SELF | flags.DONT_FOLLOW
_REMOVED = flags.DELETE | flags.MOVED_FROM
_ENTRIES = flags.CREATE | flags.MOVED_TO | _REMOVED
# A write through a memory mapping causes no MODIFY, so it shows only when the file is closed.
_WRITES = flags.MODIFY | flags.CLOSE_WRITE
# Files whose names start like this decide which other files are ignored.
_IGNORE_RULES = (".git", "pyvenv.cfg")


@dataclass
class _Watches:
    """The watches on one group of paths, and what they have reported since they were set."""

    root_inode: tuple[int, int] | None
    paths: dict[int, str] = field(default_factory=dict)  # by watch descriptor
    left_out: set[str] = field(default_factory=set)  # other files in the watched folders
    appeared: set[str] = field(default_factory=set)
    is_touched: bool = False
    is_looking: bool = True


class Notifier:
    """One inotify instance, which all groups of paths share so that a file needs only one watch.

    Creating it raises OSError if the user has no instance left.
    """

    def __init__(self) -> None:
        # The limit is shared with the user's other programs, such as an editor.
        self._most_watches = _watch_limit() // 2
        self._inotify = INotify()
        self._subscriptions: list[Subscription] = []
        self.lock = threading.RLock()

    def subscribe(self, paths: Sequence[str], hides_files: bool) -> "Subscription":
        """Return a new `Subscription` to these paths."""
        with self.lock:
            self._subscriptions.append(subscription := Subscription(self, paths, hides_files))
            return subscription

    def close(self) -> None:
        """Release the instance and its watches. From then on, no subscription is quiet."""
        with self.lock:
            self._inotify.close()

    def add_watch(self, path: str, mask: int) -> int:
        """Watch `path` and return the descriptor. Running out of watches closes the notifier."""
        try:
            descriptor: int = self._inotify.add_watch(path, mask | flags.MASK_ADD)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                self.close()
            raise
        if descriptor > self._most_watches:  # descriptors count up from 1
            self.close()
            raise OSError(errno.ENOSPC, "too many watches")
        return descriptor

    def deliver(self) -> bool:
        """Hand the queued events to the subscriptions. Return False if the notifier is closed."""
        if self._inotify.closed:
            return False
        for descriptor, mask, _, name in self._inotify.read(timeout=0):
            for subscription in self._subscriptions:
                subscription.note(descriptor, mask, name)
        return True


class Subscription:
    """A group of paths: a root folder first, then files below it and every folder between.

    `hides_files` says that files outside the group may matter too, such as one that a patch
    renames. Only one thread at a time may use a subscription.
    """

    def __init__(self, notifier: Notifier, paths: Sequence[str], hides_files: bool) -> None:
        self._notifier, self._hides_files = notifier, hides_files
        self._root, self._paths = paths[0], set(paths)
        self._watches: _Watches | None = None
        self._is_watchable = True

    def is_quiet(self) -> bool:
        """Whether it is certain that nothing was edited since the last `looking` began."""
        with self._notifier.lock:
            if not self._notifier.deliver() or not (watches := self._watches):
                return False
            appeared, watches.appeared = watches.appeared, set()
            watches.is_touched = (
                watches.is_touched
                # No event tells that a folder above the root was replaced.
                or _inode_at(self._root) != watches.root_inode
                or any(
                    os.path.isdir(path) if path in watches.left_out else os.path.lexists(path)
                    for path in appeared
                )
            )
            return not watches.is_touched

    @contextmanager
    def looking(self) -> Iterator[None]:
        """Surround a full look. Watching starts first, so no edit falls between the two."""
        with self._notifier.lock:
            self._watches = None
            if self._is_watchable and self._notifier.deliver():
                with suppress(OSError):
                    self._watches = self._watch_all()
                self._is_watchable = self._watches is not None
        try:
            yield
        except BaseException:
            with self._notifier.lock:
                self._watches = None
            raise
        with self._notifier.lock:
            if self._notifier.deliver() and self._watches:
                self._watches.is_looking = False

    def note(self, descriptor: int, mask: int, name: str) -> None:
        """Take in one event, which may be meant for another subscription."""
        if not (watches := self._watches) or watches.is_touched:
            return
        if mask & flags.Q_OVERFLOW or (descriptor in watches.paths and not name):
            watches.is_touched = True
        elif descriptor in watches.paths and mask & _ENTRIES:
            path = os.path.join(watches.paths[descriptor], name)
            if self._hides_files or path in self._paths or name.startswith(_IGNORE_RULES):
                watches.is_touched = True
            elif not mask & _REMOVED:
                watches.appeared.add(path)
            else:
                watches.appeared.discard(path)
                if watches.is_looking:  # the look may have missed it, and so not judged it
                    watches.left_out.discard(path)

    def _watch_all(self) -> _Watches | None:
        """Watch every path that exists. Return None if one of them might not report its edits."""
        watches, kinds = _Watches(_inode_at(self._root)), dict[int, str | None]()
        # Sorting puts a folder first, so it reports an entry that is replaced in the meantime.
        for path in sorted(self._paths):
            with suppress(FileNotFoundError, NotADirectoryError):
                status = os.lstat(path)
                is_folder = stat.S_ISDIR(status.st_mode)
                if status.st_dev not in kinds:
                    kinds[status.st_dev] = file_system(path)
                kind = kinds[status.st_dev]
                # An overlay gives a hard-linked file a new inode when it is first written.
                if kind not in LOCAL_FILE_SYSTEMS or (
                    kind == "overlay" and not is_folder and status.st_nlink > 1
                ):
                    return None
                mask = _SELF | (_ENTRIES if is_folder else _WRITES)
                watches.paths[self._notifier.add_watch(path, mask)] = path
                if is_folder:
                    with os.scandir(path) as entries:
                        watches.left_out.update(
                            each.path
                            for each in entries
                            if each.path not in self._paths and not each.is_dir()
                        )
        return watches


def _inode_at(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _watch_limit() -> int:
    return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
