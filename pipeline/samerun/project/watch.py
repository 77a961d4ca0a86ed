"""Detect whether the user's files changed after a run copied them.

Cells run on the copy, so an edit never changes a result. But after an edit, further paid model
requests would be wasted, and the result must not be reused. A full look costs one `lstat` for each
file and folder. Files are hashed again only when one of those has changed. Before a model request,
the look is skipped if the kernel reports that nothing was touched.
"""

import os
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

from samerun.core.formats.cells import Cell
from samerun.core.plan.model import Plan
from samerun.core.plan.requirements import standard_spelling
from samerun.errors import SamerunError
from samerun.host.files import has_inotify
from samerun.project.files import ProjectFiles, read_patches
from samerun.project.plan import Project
from samerun.sources.single_files import followed
from samerun.sources.snapshots import patched
from samerun.store.stamps import TICK_NS, SourceCheck, Stamp, stamp_at
from samerun.store.threads import Memo, lazily
from samerun.store.tree import Tree, differing_paths, folders_of

if TYPE_CHECKING:
    from samerun.project.notifications import Notifier, Subscription


class CopiedFiles(NamedTuple):
    """The files that a run copied from the project when it began."""

    check_inputs: dict[str, Tree]  # by check
    local_trees: dict[str, Tree]  # by snapshot
    patches: dict[str, bytes]  # by snapshot
    members: Callable[[Cell], dict[str, Tree]] = lambda _: {}  # outside the snapshot, by folder


class _Scope:
    """A group of files that are watched together. Once changed, it stays so for the whole run.

    `compare` reads the files and returns a changed path, if any. It is skipped while their stamps
    show no change. `subscribe` asks for notifications of edits, where those are available.
    """

    def __init__(
        self,
        paths: list[str],
        since: int,
        compare: Callable[[], str | None],
        subscribe: Callable[[], "Subscription | None"] = lambda: None,
    ) -> None:
        self._paths, self._since, self._compare = paths, since, compare
        self._subscription = lazily(subscribe)
        self._stamps: list[Stamp | None] | None = None
        self._last = SourceCheck("same")
        self._lock = threading.Lock()

    def check(self, before_request: bool) -> SourceCheck:
        with self._lock:
            if self._last.state == "different":
                return self._last
            subscription = self._subscription() if before_request else None
            if not (subscription and self._last.state == "same" and subscription.is_quiet()):
                with subscription.looking() if subscription else nullcontext():
                    self._look()
            return self._last

    def _is_from_before(self, stamp: Stamp | None) -> bool:
        return stamp is not None and stamp.is_older_than(self._since)

    def _look(self) -> None:
        stamps = [stamp_at(path) for path in self._paths]
        if self._stamps is None and all(map(self._is_from_before, stamps)):
            self._stamps = stamps
        if stamps != self._stamps or self._last.state == "unobserved":
            self._stamps = stamps
            try:
                changed = self._compare()
                self._last = SourceCheck("different" if changed else "same", changed)
            except (SamerunError, OSError):
                self._last = SourceCheck("unobserved")


class Watch:
    """A detector of edits, which compares the files on disk with the copies that a run made."""

    def __init__(self, files: ProjectFiles, copied: CopiedFiles) -> None:
        self._files = files
        self._project = files.project
        self._copied = copied
        self._since = files.project.opened_ns - TICK_NS
        self._scopes = Memo[_Scope]()
        self._notifier = Memo["Notifier | None"]()

    def close(self) -> None:
        """Release the kernel's watches, if there are any. Later checks are all full looks."""
        if notifier := self._notifier.get(None, lambda: None):
            notifier.close()

    def check(self, cell: Cell, *, before_request: bool = False) -> SourceCheck:
        """Check only the files that affect `cell`: its part of the plan, inputs and snapshot.

        With `before_request`, the kernel's notifications replace the look where they can. The
        watch must then be closed after use.
        """
        plan, check, snapshot, copied = self._project.plan, cell.check, cell.snapshot, self._copied

        def inputs(now: ProjectFiles) -> Tree:
            return now.check_tree(check)

        def source(now: ProjectFiles) -> Tree:
            return patched(plan, snapshot, now.snapshot_tree(snapshot), copied.patches, now.scratch)

        makers: dict[object, Callable[[], _Scope]] = {
            ("plan", check, snapshot): partial(self._plan_scope, cell)
        }
        if plan.checks[check].inputs:
            before = copied.check_inputs[check]
            makers["inputs", check] = partial(self._tree_scope, ".", before, inputs)
        if (path := plan.origin(snapshot).path) is not None:
            before = copied.local_trees[snapshot]
            hides = len(plan.lineage(snapshot)) > 1 or bool(plan.origin(snapshot).artifacts)
            makers["source", snapshot] = partial(self._tree_scope, path, before, source, hides)
        if plan.origin(snapshot).wheels:
            makers["source", snapshot] = partial(self._wheels_scope, snapshot)
        for folder, before in copied.members(cell).items():
            root = (self._project.folder / folder).resolve()
            copy = partial(ProjectFiles.member_tree, root=root)
            makers["member", folder] = partial(self._tree_scope, folder, before, copy)
        found = [self._scopes.get(key, make).check(before_request) for key, make in makers.items()]
        return min(found, key=lambda each: ("different", "unobserved", "same").index(each.state))

    def _plan_scope(self, cell: Cell) -> _Scope:
        project, patches = self._project, self._copied.patches
        lineage = project.plan.lineage(cell.snapshot)
        patch_files = {name: project.plan.snapshots[name].patch or "" for name in lineage[1:]}

        def deciding(plan: Plan) -> object:
            check = plan.checks.get(cell.check)
            return (
                check and check.model_dump(exclude={"show"}),
                [plan.snapshots.get(name) for name in lineage],
                {standard_spelling(each) for each in plan.requirements},
                check and plan.downloads_of(cell.check),
                (plan.groups, plan.requirement_files),
                (plan.programs, plan.from_source, plan.pins, plan.exclude_newer, plan.resolution),
            )

        def compare() -> str | None:
            try:
                now = Project(project.plan_file)
                current = read_patches(now)
            except SamerunError:  # it was readable when the run began, so it has changed
                return str(project.plan_file)
            if deciding(now.plan) != deciding(project.plan):
                return str(project.plan_file)
            return next(
                (f for name, f in patch_files.items() if current[name] != patches[name]), None
            )

        files = [project.plan_file, *(project.folder / each for each in patch_files.values())]
        paths = {str(form) for file in files for form in (file, followed(file).resolve())}
        # These few are always looked at, which also covers links to other folders.
        return _Scope(sorted(paths), self._since, compare)

    def _wheels_scope(self, snapshot: str) -> _Scope:
        def at_their_paths(files: ProjectFiles) -> Tree:
            paths = files.wheel_paths(snapshot)
            return {paths[name]: file for name, file in files.snapshot_tree(snapshot).items()}

        return self._tree_scope(".", at_their_paths(self._files), at_their_paths, hides_files=True)

    def _tree_scope(
        self,
        below: str,
        before: Tree,
        copy: Callable[[ProjectFiles], Tree],
        hides_files: bool = False,
    ) -> _Scope:
        root = (self._project.folder / below).resolve()

        def compare() -> str | None:
            try:
                # On Windows, a virus scanner may still hold a copy.
                with TemporaryDirectory(
                    dir=self._files.scratch, ignore_cleanup_errors=True
                ) as scratch:
                    outputs, copies = self._files.outputs, self._files.copies
                    now = ProjectFiles(self._project, Path(scratch), outputs, earlier=copies)
                    changed = differing_paths(before, copy(now))
            except SamerunError:
                if gone := [path for path in before if not os.path.lexists(root / path)]:
                    return min(gone)
                raise
            return min(changed, default=None)

        # A folder's stamp changes when a file is added to it.
        folder = self._files.folder(below)
        paths = [f"{root}/{path}" for path in ("", *folders_of(before))]
        paths += [*map(folder.place, before), *folder.deciding_paths()]

        def subscribe() -> "Subscription | None":
            notifier = self._notifier.get(None, _open_notifier)
            return notifier.subscribe(paths, hides_files) if notifier else None

        return _Scope(paths, self._since, compare, subscribe)


def _open_notifier() -> "Notifier | None":
    """A new notifier, or None without Linux, the `gateway` extra or a free inotify instance."""
    if has_inotify():
        with suppress(ImportError, OSError):
            from samerun.project.notifications import Notifier  # noqa: PLC0415 (an extra)

            return Notifier()
    return None
