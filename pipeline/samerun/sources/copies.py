"""Remember the copies of the user's files, so that one process reads no unchanged file twice."""

import os
from pathlib import Path

from samerun.store.stamps import TICK_NS, Stamp
from samerun.store.tree import File


class Copies:
    """The files that one reader copied into `scratch`, each with the stamp that it had before.

    It takes over those of an `earlier` reader as they are asked for. They are linked into
    `scratch`, so that the earlier reader's folder may be removed at any time.
    """

    def __init__(self, scratch: Path, earlier: "Copies | None" = None) -> None:
        self._scratch = scratch
        self._by_place: dict[str, tuple[Stamp, File]] = {}
        self._earlier = earlier._by_place if earlier else {}
        self._holders: dict[Path, Path | None] = {}  # by earlier holder: its link, if there is one

    def find(self, place: str, stamp: Stamp) -> File | None:
        """The earlier copy of the file at the whole path `place`, if that has the same stamp."""
        then, file = self._earlier.get(place, (None, None))
        if not file or then != stamp or not (holder := self._linked(file.holder)):
            return None
        file = File(file.sha256, file.size, file.executable, holder, file.offset)
        self._by_place[place] = stamp, file
        return file

    def keep(self, place: str, stamp: Stamp, copy: File, looked_ns: int) -> None:
        """Remember a copy. `looked_ns` is a time before `stamp` was taken.

        A file that had only just changed is left out: it could change again and keep its stamp.
        """
        if stamp.is_older_than(looked_ns - TICK_NS):
            self._by_place[place] = stamp, copy

    def _linked(self, holder: Path) -> Path | None:
        if holder not in self._holders:
            link = self._scratch / holder.name
            try:
                os.link(holder, link)
                self._holders[holder] = link
            except OSError:  # it is gone, or this disk has no hard links
                self._holders[holder] = None
        return self._holders[holder]
