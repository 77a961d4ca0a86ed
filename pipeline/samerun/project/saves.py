"""Notice each save that changes what a run reads, in a thread that is idle until then.

The system's notifications only say when to look. What counts as a change is decided by comparing
two `Reading`s, so a save of the same bytes or of a file that no cell gets is none.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# watchfiles documents this import. Its `watch` could not take the pending events without a wait.
from watchfiles._rust_notify import RustNotify, WatchfilesRustInternalError

from samerun.host.file_systems import may_hide_edits, watches_whole_trees
from samerun.project.locks import LockFiles
from samerun.project.reading import Reading
from samerun.project.watched_folders import (
    TOOLS_FOLDERS,
    WatchedFolders,
    files_of_git,
    find_folders,
    folders_above,
)
from samerun.store.stamps import stamp_at

_TICK_MS = 250  # how often the few files outside the watched folders are looked at
_QUIET_MS = 4  # a save is taken to be complete after this long without an event
_DOZING_QUIET_MS = 40  # watchfiles wakes that often, so it is longer if the user is away
_AWAY_SECONDS = 120
_LONGEST_BURST_MS = 300
_MOST_LOOKS = 3  # for one save. Files that never come to rest are taken as they are
_RETRY_SECONDS, _RETRY_FACTOR = 1, 100  # after a failed look: the least pause, and that in looks
_MODIFIED = 2  # the kind of an event that is neither an addition nor a removal
# A file with such a name may count without being copied.
_SETTINGS_ENDINGS = (".gitattributes", ".toml", ".cfg", ".lock", ".in")
_THREAD = "samerun-saves"


def is_looking_for_saves() -> bool:
    """Whether this is the thread that looks in the background, and so must ask the user nothing."""
    return threading.current_thread().name == _THREAD


class Saves:
    """The states of a project that need a run, one after another.

    `read` takes a look, given an earlier one. `note` gets a message for the user.
    """

    def __init__(
        self, read: Callable[[Reading | None], Reading], note: Callable[[str], None]
    ) -> None:
        self._read: Callable[[], Reading] = lambda: read(self._due or self._current)
        self._changing = threading.Condition()
        self._current: Reading | None = None  # of the latest run
        self._due: Reading | None = None  # of the next
        self._drop_run: Callable[[], None] = lambda: None
        self._may_write_locks = False
        self._owes_look = True
        self._retry_at = math.inf
        self._looks_begun = self._looks_ended = 0
        self._closing = threading.Event()
        self._failure: BaseException | None = None
        self._events = _Events(note, self._closing)
        self._thread = threading.Thread(target=self._watch, name=_THREAD, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    @property
    def is_due(self) -> bool:
        """Whether the project is no longer as `next` last returned it."""
        return self._due is not None

    def catch_up(self) -> bool:
        """Wait until all edits so far have been seen, and return whether a run is due."""
        with self._changing:
            begun, self._owes_look = self._looks_begun, True
            self._wait_for(lambda: self._looks_ended > begun)
        return self.is_due

    def _wait_for(self, is_reached: Callable[[], object]) -> None:
        # On Windows, Ctrl-C needs the time limit.
        while not self._changing.wait_for(is_reached, _TICK_MS / 1000):
            if self._failure:
                raise self._failure

    def next(self, drop_run: Callable[[], None]) -> tuple[Reading, list[str]]:
        """Wait for a state that needs a run, and return it with the names of what has changed.

        Until `end_run`, another change calls `drop_run`, from another thread.
        """
        with self._changing:
            self._wait_for(lambda: self._due)
            reading = self._due
            assert reading
            earlier, self._current, self._due = self._current, reading, None
            self._drop_run, self._may_write_locks = drop_run, True
        if not earlier:
            return reading, []
        earlier.close()
        return reading, reading.differences(earlier)

    @contextmanager
    def keeping(self, locks: LockFiles) -> Iterator[None]:
        """Within this context the run goes by `locks`, so any edit of theirs is the user's."""
        with self._changing:
            assert self._current
            self._owes_look |= self._current.use_locks(locks)
            self._may_write_locks = False
        try:
            yield
        finally:
            with self._changing:
                self._may_write_locks = True

    def end_run(self, error: BaseException | None = None) -> None:
        with self._changing:
            self._drop_run, self._may_write_locks = lambda: None, False
            self._owes_look |= bool(self._current and self._current.note_run(error))

    def _watch(self) -> None:
        try:
            while not self._closing.is_set():
                owes_look = self._owes_look or time.monotonic() > self._retry_at
                if (owes_look and not self._may_write_locks) or self._events.wait():
                    self._look()
        except BaseException as error:
            self._failure = error
        finally:
            self._events.close()

    def _look(self) -> None:
        with self._changing:
            self._owes_look = False
            self._looks_begun += 1
        began = time.monotonic()
        reading = self._settled_reading()
        # A look that failed may not have got as far as the file that is to be mended.
        pause = max(_RETRY_SECONDS, _RETRY_FACTOR * (time.monotonic() - began))
        self._retry_at = time.monotonic() + pause if reading.error else math.inf
        with self._changing:
            self._looks_ended += 1
            self._changing.notify()
            latest = self._due or self._current
            is_new = not latest or bool(reading.differences(latest))
            if is_new and latest and not self._due and self._may_write_locks:
                # Whether the run has written the locks shows only once it says which it goes by.
                is_new = bool(reading.differences(latest, with_locks=False))
                self._owes_look = True
            unused: Reading | None = reading
            self._events.take_in(reading, is_new)
            if is_new:
                unused, self._due = self._due, reading
                self._drop_run()
        if unused:
            unused.close()

    def _settled_reading(self) -> Reading:
        """A look during which nothing was saved, since editors and Git save in several steps."""
        for _ in range(_MOST_LOOKS):
            self._events.prepare_for_look()
            reading = self._read()
            if self._events.covers(reading) and not self._events.wait(briefly=True):
                return reading
            reading.close()
        self._events.prepare_for_look()
        reading = self._read()
        self._owes_look |= not self._events.covers(reading)
        return reading


class _Events:
    """The watches on a project's folders, and the stamps of the files that no watch covers."""

    def __init__(self, note: Callable[[str], None], closing: threading.Event) -> None:
        self._note, self._closing = note, closing
        self._notifier: RustNotify | None = None
        self._folders = WatchedFolders()
        self._reading: Reading | None = None  # it says what to watch
        self._needs: tuple[object, ...] = ()
        self._in_use: set[str] = set()
        self._are_watches_stale = False
        self._polls_all = False
        self._has_warned = False
        self._polled: set[str] = set()
        self._stamps: dict[object, object] = {}
        self._suspects: set[str] = set()  # files that were not copied, and caused the next look
        self._harmless: set[str] = set()  # and those that a look has shown not to count
        self._changed_at = time.monotonic()

    def close(self) -> None:
        if self._notifier:
            self._notifier.close()
        self._notifier = None

    def wait(self, briefly: bool = False) -> bool:
        """Wait a moment. Returns whether anything happened that calls for a look."""
        events = self._take_events(briefly)
        matters = False
        for kind, path in events or ():
            matters |= self._matters(kind, os.path.normpath(path))
        if events is None:
            self._are_watches_stale = matters = True
        return matters or self._stamps != self._take_stamps()

    def _take_events(self, briefly: bool) -> set[tuple[int, str]] | None:
        """The next burst of events. None if some were lost."""
        if not self._notifier:
            self._closing.wait(0 if briefly else _TICK_MS / 1000)
            return set()
        is_away = time.monotonic() - self._changed_at > _AWAY_SECONDS
        quiet, timeout = _DOZING_QUIET_MS if is_away else _QUIET_MS, _TICK_MS
        if briefly:
            quiet = timeout = 1
        try:
            events = self._notifier.watch(_LONGEST_BURST_MS, quiet, timeout, self._closing)
        except (OSError, WatchfilesRustInternalError):  # as for a name that is not UTF-8
            self.close()
            return None
        return set() if isinstance(events, str) else events

    def _matters(self, kind: int, path: str) -> bool:
        reading, folders = self._reading, self._folders
        if not reading or folders.is_passed(path):
            return False
        if os.path.basename(path) in TOOLS_FOLDERS and path not in folders.entered:
            return False
        if path in folders.entered or path in folders.passed or os.path.isdir(path):
            if kind == _MODIFIED and (path in folders.entered or path in folders.passed):
                return False  # Windows says that of the folder of each edited file
            self._are_watches_stale = True
            return True
        if path.endswith((".gitignore", "pyvenv.cfg")):
            self._are_watches_stale = True
        elif path in self._harmless:
            if not os.path.lexists(path):
                self._harmless.remove(path)
            return False
        elif path in reading.paths:
            return True
        elif not (reading.asks_git or path.endswith(_SETTINGS_ENDINGS) or path in self._polled):
            self._suspects.add(path)
        return True

    def prepare_for_look(self) -> None:
        """Renew the watches if need be. No edit from now on is then missed."""
        # A look shows a file to be harmless only if the file was there throughout.
        self._suspects = set(filter(os.path.isfile, self._suspects))
        stamps = self._take_stamps()
        if self._reading and (self._are_watches_stale or stamps != self._stamps):
            self._harmless = set()
            self._renew(self._reading)
            # What decided on the watches may have changed meanwhile, so the older stamps stay.
            stamps = {name: stamps.get(name, now) for name, now in self._take_stamps().items()}
        self._stamps = stamps

    def covers(self, reading: Reading) -> bool:
        """Whether all that the look has read was being watched. From the next look on, it is."""
        earlier, self._reading = self._reading, reading
        if earlier and reading.error:  # it may not have got as far as the file that is to be mended
            reading.trees |= earlier.trees
            reading.settings |= earlier.settings
            reading.paths |= earlier.paths
        needs = (set(reading.trees), set(reading.settings), set(reading.ignored_wanted))
        self._in_use = folders_above(reading.paths)
        is_covered = needs == self._needs and self._in_use.isdisjoint(self._folders.passed)
        if self._polls_all:
            is_covered = is_covered and reading.paths <= self._polled
        self._needs = needs
        self._are_watches_stale |= not is_covered
        return is_covered

    def take_in(self, reading: Reading, is_new: bool) -> None:
        """Learn from the outcome of a look, so that a growing log causes no further ones."""
        suspects, self._suspects = self._suspects, set()
        if is_new or reading.error or reading.asks_git:
            self._harmless = set()
        else:
            self._harmless.update(filter(os.path.isfile, suspects - reading.paths))
        if is_new:
            self._changed_at = time.monotonic()

    def _renew(self, reading: Reading) -> None:
        self._are_watches_stale = False
        roots = sorted(reading.trees)
        folders = find_folders(roots, self._in_use, reading.ignored_wanted)
        for _ in range(_MOST_LOOKS):
            self._folders = folders
            self._set_watches([str(root) for root in roots if str(root) in folders.entered])
            # A folder that was made before its parent was watched causes no event.
            folders = find_folders(roots, self._in_use, reading.ignored_wanted)
            if folders.entered <= self._folders.entered:
                break
        else:
            self._are_watches_stale = True
        self._polled = set()
        for file in reading.settings | files_of_git(roots):
            self._polled |= {os.path.abspath(file), os.path.realpath(file)}
        if self._polls_all:
            self._polled |= reading.paths | folders.entered

    def _set_watches(self, roots: list[str]) -> None:
        self.close()
        self._polls_all = any(map(may_hide_edits, roots))
        is_recursive = watches_whole_trees()
        if not (paths := roots if is_recursive else sorted(self._folders.entered)):
            return
        try:
            self._notifier = RustNotify(paths, False, False, 0, is_recursive, False)
        except (OSError, ValueError, WatchfilesRustInternalError) as error:
            self._polls_all = True
            if not (self._has_warned or isinstance(error, FileNotFoundError)):
                self._has_warned = True
                self._note(f"The system reports no saves ({error}), so they are noticed later.")

    def _take_stamps(self) -> dict[object, object]:
        stamps: dict[object, object] = {path: stamp_at(path) for path in self._polled}
        for root in self._reading.trees if self._reading else ():
            with suppress(OSError):  # no event tells that a folder above it was replaced
                stamps[root] = os.stat(root).st_ino
        return stamps
