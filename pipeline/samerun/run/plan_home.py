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
    """The place of a plan's results in the cache.

    Attributes:
        owner: The path that they are filed under, which is where the plan first ran.
    """

    def __init__(self, cache: Cache, project: Project) -> None:
        self._notes = cache.root / "results" / "homes"
        self._project = project
        self._plan_file = project.plan_file.resolve()
        self._id_file = project.results.relative_to(project.folder) / "id"
        self._is_copy = False
        self.owner = self._find_owner()

    def remember(self) -> None:
        """Mark the plan's folder, and note in the cache that the plan is here now."""
        folder = self._project.folder
        is_behind_link = self._project.results.resolve() != folder.resolve() / self._id_file.parent
        if (self._is_copy or not self._read_id(folder)) and not is_behind_link:
            write_text(folder / self._id_file.with_name(".gitignore"), "*\n")
            write_text(folder / self._id_file, secrets.token_hex(_ID_BYTES))
        places = [self._plan_file, folder.resolve(), self.owner]
        note = json.dumps([os.fsdecode(path) for path in places])
        for mark in self._marks(self._plan_file, folder):
            if read_if_exists(self._notes / mark) != note and not self._is_elsewhere(mark):
                write_text(self._notes / mark, note)

    def _find_owner(self) -> Path:
        marks = self._marks(self._plan_file, self._project.folder)
        for mark in marks:
            if self._is_elsewhere(mark):  # a copy starts with no results, and then has its own
                self._is_copy = True
                note = self._read_note(marks[-1])
                return note[2] if note else self._plan_file
            if note := self._read_note(mark):
                return note[2]
        return self._plan_file

    def _is_elsewhere(self, mark: str) -> bool:
        """Whether another plan, at which this mark was last seen, still has it."""
        if not (note := self._read_note(mark)):
            return False
        plan_file, folder, _ = note
        return plan_file != self._plan_file and mark in self._marks(plan_file, folder)

    def _marks(self, plan_file: Path, folder: Path) -> list[str]:
        """What a plan is known by: its folder's id, its file's time and bytes, and its path."""
        marks: list[object] = []
        with suppress(OSError):
            status = plan_file.stat()
            if folder_id := self._read_id(folder):
                marks.append([folder_id, plan_file.name])
            content = read_at_most(plan_file, status.st_size)
            marks.append([status.st_mtime_ns, sha256_of(content)])
        marks.append(os.fsdecode(plan_file))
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
