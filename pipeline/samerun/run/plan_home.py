"""Recognise a plan whose folder was moved, so that it finds the results that were paid for.

The cache notes where it last saw each of a plan's marks. A mark only leads to that note, so a
project cannot supply a result or an answer.
"""

import json
import os
import secrets
from contextlib import suppress
from pathlib import Path

from samerun.core.formats.digests import sha256_of
from samerun.core.formats.document import canonical
from samerun.project.plan import Project
from samerun.store.atomic import read_at_most, read_if_exists, write_text
from samerun.store.cache import Cache

_ID_BYTES = 16


class PlanHome:
    """The place of a plan's results in the cache. A plan that `is_new` gets an empty one.

    Attributes:
        owner: The name that they are filed under, which starts with where the plan first ran.
    """

    def __init__(self, cache: Cache, project: Project, is_new: bool = False) -> None:
        self._notes = cache.root / "results" / "homes"
        self._project = project
        self._plan_file = project.plan_file.resolve()
        self._id_file = project.results.relative_to(project.folder) / "id"
        self._is_copy = False
        self.owner = (not is_new and self._find_owner()) or self._unused_owner()

    def remember(self) -> None:
        """Mark the plan's folder, and note in the cache that the plan is here now."""
        folder = self._project.folder
        is_behind_link = self._project.results.resolve() != folder.resolve() / self._id_file.parent
        if (self._is_copy or not self._read_id(folder)) and not is_behind_link:
            write_text(folder / self._id_file.with_name(".gitignore"), "*\n")
            write_text(folder / self._id_file, secrets.token_hex(_ID_BYTES))
        places = [self._plan_file, folder.resolve(), self.owner]
        note = json.dumps([os.fsdecode(path) for path in places])
        marks = [*self._marks(self._plan_file, folder), *self._path_marks(), _of_owner(self.owner)]
        for mark in marks:
            if read_if_exists(self._notes / mark) != note and not self._is_elsewhere(mark):
                write_text(self._notes / mark, note)

    def _find_owner(self) -> Path | None:
        for mark in self._marks(self._plan_file, self._project.folder):
            if self._is_elsewhere(mark):  # a copy starts with no results, and then has its own
                self._is_copy = True
                break
            if note := self._read_note(mark):
                return note[2]
        for mark in self._path_marks():
            note = self._read_note(mark)
            last = note and self._read_note(_of_owner(note[2]))
            if last and last[0] == self._plan_file:  # otherwise that plan has moved away
                return last[2]
        return None

    def _unused_owner(self) -> Path:
        """The plan's path, with a number if the results of a plan that was here have that name."""
        owner, number = self._plan_file, 1
        while self._read_note(_of_owner(owner)):
            number += 1
            owner = self._plan_file / str(number)
        return owner

    def _path_marks(self) -> list[str]:
        """What a plan is known by at its path: the same folder, or as in a new clone, its bytes."""
        path, project = os.fsdecode(self._plan_file), self._project
        marks = [str(project.folder.stat().st_ino), sha256_of(project.plan_bytes)]
        return [sha256_of(canonical(["path", path, mark])) for mark in marks]

    def _is_elsewhere(self, mark: str) -> bool:
        """Whether another plan, at which this mark was last seen, still has it."""
        if not (note := self._read_note(mark)):
            return False
        plan_file, folder, _ = note
        return plan_file != self._plan_file and mark in self._marks(plan_file, folder)

    def _marks(self, plan_file: Path, folder: Path) -> list[str]:
        """What a plan is known by anywhere: its folder's id, and its file's time and bytes."""
        marks: list[object] = []
        with suppress(OSError):
            status = plan_file.stat()
            if folder_id := self._read_id(folder):
                marks.append([folder_id, plan_file.name])
            content = read_at_most(plan_file, status.st_size)
            marks.append([status.st_mtime_ns, sha256_of(content)])
        return [sha256_of(canonical(mark)) for mark in marks]

    def _read_id(self, folder: Path) -> str | None:
        file = folder / self._id_file
        if file.is_symlink() or not file.is_file():
            return None
        return read_at_most(file, 2 * _ID_BYTES).hex()

    def _read_note(self, mark: str) -> tuple[Path, Path, Path] | None:
        """The plan's file, its folder and its `owner` when the mark was last seen."""
        try:
            plan_file, folder, owner = json.loads(read_if_exists(self._notes / mark) or "")
            return Path(plan_file), Path(folder), Path(owner)
        except (ValueError, TypeError):
            return None


def _of_owner(owner: Path) -> str:
    """The mark whose note says which plan last used the results of `owner`."""
    return sha256_of(canonical(["owner", os.fsdecode(owner)]))
