"""Whether the user's files still are what a run copied from them.

What runs is the copy, so an edit never changes a result. But it makes a paid request useless, and
a result from a tree that was being edited is not kept for reuse. A look costs one `lstat` for
each file and folder. Files are hashed again only when one of those has changed.
"""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from samerun.errors import SamerunError
from samerun.formats.routes import SourceState
from samerun.formats.verdict import Cell
from samerun.once import Memo
from samerun.plan.model import Plan
from samerun.plan.requirements import standard_spelling
from samerun.project import Project
from samerun.snapshot import patched
from samerun.tree import Tree, folders_of, manifest_of

# The coarsest file systems round a change time down by this much.
_TICK_NS = 2 * 10**9

Stamp = tuple[int, int, int] | None


class Look(NamedTuple):
    state: SourceState
    changed: str | None = None


class Copied(NamedTuple):
    """What the run took from the disk."""

    inputs: dict[str, Tree]  # by check
    local_trees: dict[str, Tree]  # by snapshot
    patches: dict[str, bytes]  # by snapshot


class _Scope:
    """Some files. Once they are known to have changed, they stay so for this run."""

    def __init__(self, paths: list[str], since: int, compare: Callable[[], str | None]) -> None:
        self._paths, self._since, self._compare = paths, since, compare
        self._stamps: list[Stamp] | None = None
        self._last = Look("same")
        self._lock = threading.Lock()

    def look(self) -> Look:
        with self._lock:
            if self._last.state == "different":
                return self._last
            stamps = [_stamp(path) for path in self._paths]
            if self._stamps is None and all(each and each[0] < self._since for each in stamps):
                self._stamps = stamps
            if stamps != self._stamps or self._last.state == "unobserved":
                self._stamps = stamps
                try:
                    changed = self._compare()
                    self._last = Look("different" if changed else "same", changed)
                except (SamerunError, OSError):
                    self._last = Look("unobserved")
            return self._last


class Watch:
    """Make it before the run reads any file. `open_project` reads the plan anew each time."""

    def __init__(self, open_project: Callable[[], Project]) -> None:
        self._since = time.time_ns() - _TICK_NS
        self._open_project = open_project
        self.project = open_project()
        self._scopes = Memo[_Scope]()

    def look(self, cell: Cell, copied: Copied, scratch: Path) -> Look:
        """Only at what decides this cell: its part of the plan, its inputs and its snapshot."""
        plan, check, snapshot = self.project.plan, cell.check, cell.snapshot

        def inputs(now: Project, spool: Path) -> Tree:
            return now.files(".", spool).copy(plan.checks[check].inputs, check)

        def source(now: Project, spool: Path) -> Tree:
            return patched(plan, snapshot, now.local_tree(snapshot, spool), copied.patches, spool)

        makers: dict[object, Callable[[], _Scope]] = {
            ("plan", check, snapshot): partial(self._plan, cell, copied.patches)
        }
        if plan.checks[check].inputs:
            before = copied.inputs[check]
            makers["inputs", check] = partial(self._files, ".", before, inputs, scratch)
        if (path := plan.origin(snapshot).path) is not None:
            before = copied.local_trees[snapshot]
            makers["source", snapshot] = partial(self._files, path, before, source, scratch)
        looks = [self._scopes.get(key, make).look() for key, make in makers.items()]
        return min(looks, key=lambda each: ("different", "unobserved", "same").index(each.state))

    def _plan(self, cell: Cell, patches: dict[str, bytes]) -> _Scope:
        project = self.project
        lineage = project.plan.lineage(cell.snapshot)
        patch_files = {name: project.plan.snapshots[name].patch or "" for name in lineage[1:]}

        def deciding(plan: Plan) -> object:
            check = plan.checks.get(cell.check)
            return (
                check and check.model_dump(exclude={"show"}),
                [plan.snapshots.get(name) for name in lineage],
                {standard_spelling(each) for each in plan.requirements},
                (plan.programs, plan.from_source),
            )

        def compare() -> str | None:
            try:
                now = self._open_project()
                current = now.read_patches()
            except SamerunError:  # it could be read when the run began
                return str(project.plan_file)
            if deciding(now.plan) != deciding(project.plan):
                return str(project.plan_file)
            return next(
                (f for name, f in patch_files.items() if current[name] != patches[name]), None
            )

        files = [project.plan_file, *(project.folder / each for each in patch_files.values())]
        paths = {str(form) for each in files for form in (each, each.resolve())}
        return _Scope(sorted(paths), self._since, compare)

    def _files(
        self, below: str, before: Tree, copy: Callable[[Project, Path], Tree], scratch: Path
    ) -> _Scope:
        root = (self.project.folder / below).resolve()

        def compare() -> str | None:
            try:
                now = self.project.looked_at_again()
                with tempfile.TemporaryDirectory(dir=scratch) as spool:
                    old, new = manifest_of(before).files, manifest_of(copy(now, Path(spool))).files
            except SamerunError:
                if gone := _first(path for path in before if not os.path.lexists(root / path)):
                    return gone
                raise
            return _first(path for path in old | new if old.get(path) != new.get(path))

        # A folder's stamp changes when a file is added to it.
        paths = [f"{root}/{path}" for path in ("", *folders_of(before), *before)]
        return _Scope(paths, self._since, compare)


def _first(paths: Iterable[str]) -> str | None:
    return min(paths, default=None)


def _stamp(path: str) -> Stamp:
    """No program can set a change time back."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_ino, status.st_size
