"""Find the project's files that cells edited in their copies, and write those edits back."""

import os
import posixpath
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import sha256_of
from samerun.core.formats.document import check_path
from samerun.core.judge.expectations import COMMAND_TEST
from samerun.core.judge.logs import CRASH, suspects
from samerun.core.text import printable
from samerun.errors import SamerunError
from samerun.host.names import as_any_disk_reads, has_short_name, is_possible, unfit_names
from samerun.host.paths import relative_path
from samerun.host.permissions import replaceable, set_permissions
from samerun.project.files import ProjectFiles
from samerun.project.inputs import RunInputs
from samerun.project.outputs import own_file_test
from samerun.project.plan import LOCK_FOLDER, Project
from samerun.run.edits import Edit
from samerun.run.results import CellResult, ProjectEdits
from samerun.sources.folder import Folder, ignored_files, in_git
from samerun.sources.listing import behind_link
from samerun.sources.single_files import as_on_disk, locate, read_as_on_linux
from samerun.store.atomic import replacing
from samerun.store.tree import File, Tree, folders_of


class _Origin(NamedTuple):
    """One of the user's folders, with the files that a cell got from it."""

    root: Path
    tree: Tree


@dataclass(frozen=True)
class _Change:
    """A cell's edit, as it applies to the project."""

    origin: _Origin
    path: str  # from the origin's root
    edit: Edit
    file: File | None  # None if it is removed, is no regular file, or was not asked for

    @property
    def outcome(self) -> object:
        """What two cells must have in common to agree."""
        return self.edit.is_removed, self.file and (self.file.sha256, self.file.executable)


_Changes = dict[str, _Change]  # by path from the plan's folder


def require_own_snapshots(project: Project, cells: Sequence[Cell]) -> None:
    """Raise if a cell runs on other code than the project's own, whose files it must not get."""
    plan = project.plan
    own = []
    for name, snapshot in plan.snapshots.items():
        has_no_files = snapshot.is_local and not snapshot.base and snapshot.path is None
        if has_no_files or _own_root(project, name):
            own.append(name)
    for cell in cells:
        if cell.snapshot not in own:
            raise SamerunError(
                f"--write takes files only from cells of the project's own code, and the snapshot "
                f"{cell.snapshot!r} is other code. Nothing was run or written.",
                f"Add `--snapshot {own[0]}`." if own else 'Add a snapshot with `path = "."`.',
            )


def _own_root(project: Project, snapshot: str) -> Path | None:
    """The snapshot's folder, if that lies in the plan's, or is a part of its checkout above it."""
    if (path := project.plan.snapshots[snapshot].path) is None:
        return None
    top, root = project.folder.resolve(), (project.folder / path).resolve()
    is_above = top.is_relative_to(root) and in_git(root) and not project.is_unpacked
    return root if is_above or root.is_relative_to(top) else None


class WriteBack:
    """The way from the edits of a run's cells to the project's files."""

    def __init__(self, files: ProjectFiles, inputs: RunInputs) -> None:
        self._files = files
        self._project = files.project
        self._inputs = inputs
        self._top = files.project.folder.resolve()
        self._ignored: dict[tuple[Path, frozenset[str]], set[str]] = {}

    def has_changes(self, result: CellResult) -> bool:
        """Whether the cell edited anything that belongs in the project."""
        return bool(self._changes(result))

    def discard(self, results: Sequence[CellResult]) -> ProjectEdits:
        """Name what `write` would take from these cells."""
        names = {name for result in results for name in self._changes(result)}
        return ProjectEdits(discarded=sorted(names))

    def write(self, results: Sequence[CellResult], stopped: Collection[Cell] = ()) -> ProjectEdits:
        """Make the cells' edits in the project, as far as that is safe."""
        by_cell = {result.cell: self._changes(result) for result in results}
        changes: _Changes = {}
        for own in by_cell.values():
            changes |= own
        why = _crash(results) or _disagreement(by_cell, changes) or _unfit_name(changes)
        if stopped and not why:
            why = "--fail-fast stopped cells that might have left other contents"
        if why:
            return ProjectEdits(refused=dict.fromkeys(sorted(changes), why))

        roots = {change.origin.root for change in changes.values()}
        is_ours = {root: own_file_test(self._project, self._files.outputs, root) for root in roots}
        plan_file = self._project.plan_file.resolve()
        written, removed = [], []
        refused: dict[str, str] = {}
        removals: dict[str, Path] = {}
        for name, change in sorted(changes.items()):
            root, path = change.origin.root, change.path
            folder = self._files.folder(str(root))
            is_lock = LOCK_FOLDER in path.casefold().split("/")
            with _noting_refusal(name, refused):
                if is_lock or is_ours[root](path) or root / path == plan_file:
                    refused[name] = "the plan, the locks and samerun's own files are never written"
                elif why := _obstacle(change, folder):
                    refused[name] = why
                elif not change.file:
                    removals[name] = Path(folder.place(path))
                elif why := _replace(change, change.file, folder):
                    refused[name] = why
                else:
                    written.append(name)
        # A file that a check renamed must not go unless its new copy is there.
        if refused:
            refused |= dict.fromkeys(removals, "nothing is removed unless all else was written")
        elif any(self._ignored.values()):
            refused |= dict.fromkeys(removals, "it may have been moved to a path that Git ignores")
        for name, place in removals.items():
            if name not in refused:
                with _noting_refusal(name, refused), replaceable(place):
                    place.unlink(missing_ok=True)
                    removed.append(name)
        return ProjectEdits(written=written, removed=removed, refused=refused)

    def _changes(self, result: CellResult) -> _Changes:
        """The cell's edits, less those of downloads, build products and what Git ignores."""
        if not result.edits:
            return {}
        origins = [_Origin(self._top, self._inputs.check_inputs[result.cell.check])]
        if root := _own_root(self._project, result.cell.snapshot):
            origins.append(_Origin(root, self._inputs.local_trees[result.cell.snapshot]))
        homes = _homes(origins)
        found = []
        for path, edit in result.edits.items():
            if edit.before:
                owners = [origin for origin in origins if path in origin.tree]
            else:
                owners = [_home_of(path, homes)]
            if owners and ".git" not in as_any_disk_reads(path).split("/"):
                found.append(_Change(owners[0], path, edit, result.edited_files.get(path)))

        changes = {}
        for origin in origins:
            own = [change for change in found if change.origin is origin]
            new = frozenset(change.path for change in own if not change.edit.before)
            if (origin.root, new) not in self._ignored:
                inside = [path for path in new if _is_path(printable(path)) and is_possible(path)]
                self._ignored[origin.root, new] = ignored_files(origin.root, inside)
            ignored = self._ignored[origin.root, new]
            for change in own:
                if not is_possible(change.path):
                    changes[change.path] = change
                elif change.path not in ignored:
                    changes[relative_path(origin.root / change.path, self._top)] = change
        return changes


@contextmanager
def _noting_refusal(name: str, refused: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        refused[name] = error.strerror or str(error)


def _homes(origins: list[_Origin]) -> dict[str, _Origin]:
    """Where each folder of a cell comes from. A new file beside an input goes to the inputs."""
    inputs, last = origins[0], origins[-1]
    homes = dict.fromkeys(["", *folders_of(last.tree)], last)
    homes |= dict.fromkeys(folders_of(inputs.tree) - homes.keys(), inputs)
    return homes | dict.fromkeys(map(posixpath.dirname, inputs.tree), inputs)


def _home_of(path: str, homes: dict[str, _Origin]) -> _Origin:
    folder = path.rpartition("/")[0]
    while folder not in homes:
        folder = folder.rpartition("/")[0]
    return homes[folder]


def _is_path(path: str) -> bool:
    try:
        return bool(check_path(path))
    except ValueError:
        return False


def _crash(results: Sequence[CellResult]) -> str | None:
    """Say which cell may have left its work half done. Status 1 is a tool's usual "not yet"."""
    for result in results:
        if result.status == "error":
            return f"{result.cell} is in error"
        if result.record.exit_status not in (0, 1):
            return f"{result.cell} ended with the status {result.record.exit_status}"
        if COMMAND_TEST in result.tracebacks:
            return f"{result.cell} ended with a traceback"
        for test, message in result.record.messages.items():
            if any(suspect.what == CRASH for suspect in suspects(message)):
                return f"{test} crashed in {result.cell}"
    return None


def _disagreement(by_cell: dict[Cell, _Changes], merged: _Changes) -> str | None:
    """Cells of one check must make the same edits. Other checks must not make contrary ones."""
    first_of_check: dict[str, Cell] = {}
    for cell, changes in by_cell.items():
        first = first_of_check.setdefault(cell.check, cell)
        differing = changes.keys() ^ by_cell[first].keys()
        for name, change in changes.items():
            if change.outcome != merged[name].outcome:
                differing.add(name)
        if differing:
            return (
                f"the cells disagree about {min(differing)}. Choose one with --python, --snapshot "
                "or --check"
            )
    return None


def _unfit_name(changes: _Changes) -> str | None:
    """Say which new file its disk cannot hold, beside the others. Then no edit is made."""
    by_root: dict[Path, dict[str, None]] = {}  # the paths, with those that are there already first
    origins = {id(change.origin): change.origin for change in changes.values()}
    for root, tree in origins.values():  # several may have one root
        by_root.setdefault(root, {}).update(dict.fromkeys(tree))
    for change in changes.values():
        if _is_path(change.path):
            by_root[change.origin.root][change.path] = None
    unfit = {root: unfit_names(root, paths) for root, paths in by_root.items()}
    for name, change in sorted(changes.items()):
        if not change.edit.before and (why := unfit[change.origin.root].get(change.path)):
            return f"the project's disk cannot hold {name}: {why}"
    return None


def _obstacle(change: _Change, folder: Folder) -> str | None:
    """Say why this change must not be made, if there is a reason."""
    root, path, edit = change.origin.root, change.path, change.edit
    if not _is_path(path):
        return "its name has a control character, or is not UTF-8"
    if edit.before == "link" or not (change.file or edit.is_removed):
        return "only regular files are written"
    if behind_link(root, posixpath.dirname(path)):
        return "its folder is a link"
    if has_short_name(root, path):
        return "this disk takes its name for the short form of another"
    place = Path(folder.place(path))
    try:
        is_regular = stat.S_ISREG(os.lstat(place).st_mode)
    except FileNotFoundError:
        return "it was removed meanwhile" if edit.before and change.file else None
    if not is_regular or path in folder.followed:
        return "the project has a link or folder there"
    harmless = (edit.before, change.file and change.file.sha256)
    with open(place, "rb") as stream:
        if file_digest(stream, "sha256").hexdigest() in harmless:
            return None
    if sha256_of(read_as_on_linux(place)) in harmless:
        return None
    given = change.origin.tree.get(path)
    if not isinstance(given, File):
        return "the project has such a file, which the cell did not get"
    return "it was edited meanwhile" if given.sha256 == edit.before else "the build changed it"


def _replace(change: _Change, file: File, folder: Folder) -> str | None:
    """Write the file at one stroke, and say what of it the checkout could not take.

    It keeps its line ends. It also keeps its permissions, unless the cell changed them.
    """
    target, given = Path(folder.place(change.path)), change.origin.tree.get(change.path)
    was_executable = isinstance(given, File) and given.executable
    chunks = file.chunks()
    if folder.converts_line_ends:
        chunks = iter([as_on_disk(target, file.read())])
    with replaceable(target), replacing(target) as stream:
        stream.writelines(chunks)
        mode = stat.S_IMODE(os.stat(target if target.exists() else stream.fileno()).st_mode)
        if file.executable != was_executable:
            mode = mode | (mode & 0o444) >> 2 if file.executable else mode & ~0o111
        set_permissions(stream.fileno(), mode)
    if file.executable != was_executable and (found := locate(target)) and not found[0].has_modes:
        return (
            "its content was written, but here only Git keeps the executable bit. Set that with "
            f"`git add --chmod={'+' if file.executable else '-'}x`"
        )
    return None
