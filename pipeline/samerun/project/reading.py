"""Copy what a run would take from the project now, to tell whether a save has changed any of it."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from samerun.core.formats.cells import Cell
from samerun.core.plan.locks import Locks
from samerun.core.plan.model import Plan
from samerun.errors import BadFile, SamerunError, as_error
from samerun.host.files import remove
from samerun.project.files import ProjectFiles, read_patches
from samerun.project.freshness import why_stale
from samerun.project.local_projects import PROJECT_FILES
from samerun.project.locks import LockFiles, lock_paths, read_locks
from samerun.project.plan import Project
from samerun.project.requirement_files import lines_of
from samerun.sources.git import repository_top
from samerun.store.atomic import read_at_most
from samerun.store.tree import File, Tree

State = dict[str, object]  # by a name for the user, mostly a path from the plan's folder

_FAULT = "the project's settings"  # the name of an error, and of the reason for stale locks
_GIT = "Git's state"
_MOST_SETTINGS_BYTES = 2**26
_SETTINGS_OF_A_PROJECT = (*PROJECT_FILES, "uv.toml")


class Reading:
    """One look at a project, with the copies that a run of it uses. It never raises.

    Attributes:
        files: The copies. None if the plan cannot be read.
        error: Why the look is incomplete.
        trees: The folders below which a new file may count.
        paths: The files that were copied.
        settings: The files that count wherever they lie, and whether or not Git ignores them.
        ignored_wanted: Patterns for ignored files that count, each with the folder it starts at.
        asks_git: Whether a build learns of Git's state, which any file of the repository affects.
    """

    def __init__(
        self,
        plan_file: Path,
        select: Callable[[Plan], Sequence[Cell]],
        open_files: Callable[[Project, Path], ProjectFiles],
        scratch: Path,
        earlier: "Reading | None",
    ) -> None:
        self.files: ProjectFiles | None = None
        self.error: SamerunError | None = None
        self.trees: set[Path] = set()
        self.paths: set[str] = set()
        self.settings: set[Path] = {plan_file}
        self.ignored_wanted: set[tuple[Path, str]] = set()
        self.asks_git = False
        self._scratch = Path(tempfile.mkdtemp(dir=scratch))
        self._plan_name = plan_file.name
        self._cells: Sequence[Cell] = ()
        self._state: State = {}
        self._locks: LockFiles | None = None
        self._locked_state: State = {}  # the part that changes when samerun updates the locks
        self._referred: State = {}  # the files that the locks are made from
        self._once_read: set[Path] = set(earlier._once_read if earlier else ())  # by any run
        self._members: State | None = None  # None while the locks, which name them, are stale
        try:
            with suppress(OSError):  # so that each edit of a broken plan is a change
                self._state[plan_file.name] = read_at_most(plan_file, _MOST_SETTINGS_BYTES)
            self.files = files = open_files(project := Project(plan_file), self._scratch)
            files.earlier = earlier.files.copies if earlier and earlier.files else None
            self._state[plan_file.name] = project.plan_bytes
            self._cells = select(project.plan)
            self._read_own_files(files)
        except (SamerunError, OSError) as error:
            self.error = as_error(error)
            self._state[_FAULT] = self.error.problem
        if self.files:
            self._read_locked_files(self.files, None)

    def close(self) -> None:
        """Remove the copies."""
        remove(self._scratch)

    def differences(self, other: "Reading", with_locks: bool = True) -> list[str]:
        """The names of all that is not the same in the `other` look."""
        pairs = [(self._state, other._state)]
        if with_locks:
            pairs.append((self._locked_state, other._locked_state))
            if self._members is None or other._members is None:
                pairs.append((self._referred, other._referred))
            else:  # while the locks fit the referred files, cells get nothing else from them
                pairs.append((self._members, other._members))
        changed = set()
        for ours, theirs in pairs:
            changed |= {name for name in ours | theirs if ours.get(name) != theirs.get(name)}
        if self._plan_name in changed and not (self.files and other.files):
            return [self._plan_name]  # without a plan, a look has seen no other file
        return sorted(changed - {_FAULT, _GIT} or changed)

    def use_locks(self, locks: LockFiles) -> bool:
        """Take in the locks that the run of this look goes by. Returns whether they are new."""
        is_known = self._locks and self._locks.contents == locks.contents and not self.error
        if not self.files or is_known:
            return False
        self._read_locked_files(self.files, locks)
        return True

    def note_run(self, error: BaseException | None) -> bool:
        """Take in the settings that the run has read. Returns whether any file of them is new.

        If it could not lock, the fault may lie in a member that no lock names yet.
        """
        known = self.settings
        if isinstance(error, BadFile) and isinstance(error.file, Path):
            self._once_read = self._once_read | {error.file}
        if self.files and error:
            self._read_referred(self.files, set())
        return self.settings != known

    def _read_own_files(self, files: ProjectFiles) -> None:
        project, plan, top = files.project, files.project.plan, files.project.folder.resolve()
        patches = {name: snapshot.patch for name, snapshot in plan.snapshots.items()}
        self.settings |= {top / patch for patch in patches.values() if patch}
        checks = [name for name, check in plan.checks.items() if check.inputs]
        checks = [name for name in checks if any(cell.check == name for cell in self._cells)]
        snapshots = list(dict.fromkeys(cell.snapshot for cell in self._cells))
        if checks:
            self.trees.add(top)
        for origin in map(plan.origin, snapshots):
            root = (top / (origin.path or ".")).resolve()
            if origin.is_local:
                self.trees.add(root)
            for pattern in [*(origin.artifacts or ()), *(origin.wheels or ())]:
                self.ignored_wanted.add((root, pattern))

        for name, patch in read_patches(project).items():
            self._state[patches[name] or ""] = patch
        for name in checks:
            self._note(self._state, files, ".", files.check_tree(name), name)
        for name in snapshots:
            origin, tree = plan.origin(name), files.snapshot_tree(name)
            if origin.wheels:
                tree = {path: tree[file] for file, path in files.wheel_paths(name).items()}
            self._note(self._state, files, origin.path or ".", tree, None)

    def _note(
        self, state: State, files: ProjectFiles, below: str, tree: Tree, check: str | None
    ) -> None:
        """Add a copied tree to `state`. It also counts which of the copies has a file."""
        if not tree:
            return
        folder = files.folder(below)
        start = f"{files.shown(folder.root)}/".removeprefix("./")
        for path, node in tree.items():
            content = (node.sha256, node.executable) if isinstance(node, File) else node.target
            state[start + path] = (state.get(start + path), check, content)
            self.paths.add(os.path.normpath(folder.place(path)))
        self.settings = self.settings | set(map(Path, folder.deciding_paths()))

    def _read_locked_files(self, files: ProjectFiles, locks: LockFiles | None) -> None:
        project, state = files.project, State()
        on_disk = lock_paths(project.folder, project.plan.name)
        members = None
        try:
            self._locks = locks = locks or read_locks(project)
            for path, content in locks.contents.items() if locks else ():
                state[files.shown(on_disk[path].resolve())] = content
            state[_FAULT] = why_stale(files, locks.locks) if locks else None
            if locks and not state[_FAULT]:
                self._read_members(files, locks.locks, members := State())
        except (SamerunError, OSError) as error:
            self.error = self.error or as_error(error)
            state[_FAULT] = as_error(error).problem
        self._locked_state, self._members = state, members
        # Not in place, since another thread may be reading it.
        self.settings = self.settings | set(on_disk.values())
        self._read_referred(files, _referred_files(files))

    def _read_referred(self, files: ProjectFiles, referred: set[Path]) -> None:
        """Read these files, and the settings of each local project that has been looked at."""
        for folder in files.local_projects.folders():
            self._once_read = self._once_read | {folder / file for file in _SETTINGS_OF_A_PROJECT}
        referred |= self._once_read
        for file in referred:
            with suppress(OSError):
                # The run goes by what was read first, so a later edit must show as one.
                if (name := files.shown(file.resolve())) not in self._referred and file.is_file():
                    self._referred[name] = read_at_most(file, _MOST_SETTINGS_BYTES)
        self.settings = self.settings | referred

    def _read_members(self, files: ProjectFiles, locks: Locks, state: State) -> None:
        """Read the members outside their snapshots, and what builds learn of Git."""
        plan, checkouts = files.project.plan, []
        cells = [c for c in self._cells if c.variant in locks.variants(plan, c.snapshot)]
        for name in dict.fromkeys(cell.snapshot for cell in cells):
            variants = locks.variants(plan, name)
            asks_git = any(locks.source(variant).needs_repository for variant in variants)
            if asks_git and (checkout := files.snapshot_checkout(name, True)):
                checkouts.append(checkout)
                self._note_repository(files.folder(plan.origin(name).path or ".").root)
        members = {}
        for cell in cells:
            for name, member in locks.members(cell).items():
                local = files.in_use(cell.snapshot, locks).members.get(name)
                if member.folder is None and local:
                    members[local.folder] = bool(member.asks_git)
        for root, asks_git in members.items():
            self.trees = self.trees | {root}
            self._note(state, files, str(root), files.member_tree(root), None)
            if asks_git:
                checkouts.append(files.member_checkout(root, True))
                self._note_repository(root)
        state[_GIT] = checkouts or None

    def _note_repository(self, folder: Path) -> None:
        self.asks_git = True
        self.trees = self.trees | {repository_top(folder) or folder}


def _referred_files(files: ProjectFiles) -> set[Path]:
    """The files from which the locks are made. What is wrong with one is for the run to say."""
    plan, top = files.project.plan, files.project.folder
    found, listed = set(), []
    for name in plan.snapshots:
        listed += plan.resolving(name).requirement_files
        if pins := plan.resolving(name).pins:
            found.add(top / pins)
            if pins.endswith(".txt"):
                listed.append(pins)
        with suppress(SamerunError):
            files.references(name).asked(None)  # it reads the settings of the local projects
    for check in plan.checks.values():
        listed += check.requirement_files or ()
    for file in dict.fromkeys(listed):
        with suppress(SamerunError, OSError):
            list(lines_of(top / file, lambda _, cause: SamerunError(cause, ""), found.add))
    return found
