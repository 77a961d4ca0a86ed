"""Remember the copies of the user's files, so that one process reads no unchanged file twice."""

from typing import Self

from samerun.store.stamps import TICK_NS, Stamp
from samerun.store.tree import File


class Copies:
    """The copy of each file that was read, with the stamp that the file had just before.

    It is of use only while the scratch folders that hold the copies exist.
    """

    def __init__(self) -> None:
        self._by_place: dict[str, tuple[Stamp, File]] = {}

    def find(self, place: str, stamp: Stamp) -> File | None:
        """The copy of the file at the whole path `place`, if that still has the same stamp."""
        known = self._by_place.get(place)
        if known and known[0] == stamp:
            return known[1]
        return None

    def keep(self, place: str, stamp: Stamp, copy: File, looked_ns: int) -> None:
        """Remember a copy. `looked_ns` is a time before `stamp` was taken.

        A file that had only just changed is left out: it could change again and keep its stamp.
        """
        if stamp.is_older_than(looked_ns - TICK_NS):
            self._by_place[place] = stamp, copy

    def fork(self) -> Self:
        """The same copies, for a reader whose own scratch folder will soon be removed."""
        fork = type(self)()
        fork._by_place = self._by_place.copy()
        return fork
