"""Copy a project's own files: the inputs of checks, `path` snapshots and patches."""

import glob
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from samerun.core.formats.checkout import Checkout, Revision
from samerun.core.patterns import matches_path, select_paths
from samerun.core.plan.locks import Locks
from samerun.errors import SamerunError
from samerun.host.paths import inside, relative_path
from samerun.models.consent import Consent
from samerun.project.in_use import InUse, find_in_use
from samerun.project.local_projects import LocalProjects
from samerun.project.outputs import own_file_test, own_logs
from samerun.project.pins import Pins, read_pins
from samerun.project.plan import Project
from samerun.project.references import References
from samerun.project.repositories import Repositories
from samerun.project.wheel_files import find_wheels
from samerun.sources.checkout import describe_head, folder_in_repository, uncommitted_files
from samerun.sources.copies import Copies
from samerun.sources.disk import files_on_disk
from samerun.sources.edits import (
    committed_files,
    committed_through_links,
    first_edit,
    hidden_from_git,
)
from samerun.sources.folder import Folder, visible_files
from samerun.sources.git import commit_id
from samerun.sources.patch import MAX_PATCH_BYTES, normalise_patch
from samerun.sources.single_files import followed, read_as_on_linux
from samerun.store.atomic import read_at_most
from samerun.store.threads import Memo
from samerun.store.tree import Spool, Tree, files_of


@dataclass(eq=False)
class ProjectFiles:
    """A reader of the files beside a plan, which copies each at most once, into `scratch`.

    `outputs` are files that the current command writes. They are never copied. `inputs` are the
    checks' files, if those do not come from the plan's folder. `consent` says what else the plan
    and its project may reach. With the `copies` of an `earlier` reader, which had another scratch
    folder, it reads only the files that have changed since.
    """

    project: Project
    scratch: Path
    outputs: Sequence[Path] = ()
    inputs: Mapping[str, Tree] | None = None
    consent: Consent = field(default_factory=Consent)
    local_projects: LocalProjects = field(default_factory=LocalProjects)
    earlier: Copies | None = None
    _folders: dict[Path, Folder] = field(default_factory=dict)
    _references: Memo[References] = field(default_factory=Memo, init=False)
    _in_use: dict[str, tuple[Locks, InUse]] = field(default_factory=dict, init=False)
    _artifacts: dict[str, set[str]] = field(default_factory=dict, init=False)
    _wheel_paths: dict[str, dict[str, str]] = field(default_factory=dict, init=False)

    @cached_property
    def copies(self) -> Copies:
        return Copies(self.scratch, self.earlier)

    @cached_property
    def pins(self) -> dict[str, Pins]:
        """Each file that the plan names in `pins`."""
        return read_pins(self.project)

    @cached_property
    def repositories(self) -> Repositories:
        return Repositories(self.consent, self.scratch)

    def references(self, snapshot: str) -> References:
        """What a snapshot takes from the project's files. A commit's own are not among them."""
        path = self.project.plan.origin(snapshot).path
        top = None if path is None else self.project.folder / path
        return self._references.get(snapshot, lambda: self.references_at(snapshot, top))

    def references_at(self, snapshot: str, top: Path | None) -> References:
        return References(self.project, snapshot, top, self.pins, self.local_projects, self.consent)

    def in_use(self, snapshot: str, locks: Locks) -> InUse:
        """The part of the snapshot's references that these locks use."""
        known = self._in_use.get(snapshot)
        if not known or known[0] is not locks:
            known = self._in_use[snapshot] = locks, find_in_use(self.references(snapshot), locks)
        return known[1]

    def folder(self, below: str) -> Folder:
        """The user's files in the folder `below`, which is relative to the plan's folder."""
        root = (self.project.folder / below).resolve()
        if root not in self._folders:
            is_ours = own_file_test(self.project, self.outputs, root)
            logs = own_logs(self.project, root)
            self._folders[root] = Folder(root, is_ours, self.scratch, logs, self.copies)
        return self._folders[root]

    def left_out_logs(self) -> list[str]:
        """The files that were taken for other programs' logs, by path from the plan's folder."""
        logs = set()
        for root, folder in self._folders.items():
            logs |= {self.shown(root / path) for path in folder.left_out_logs()}
        return sorted(logs)

    def hidden(self, public: Collection[str] | None = None) -> dict[str, str]:
        """The files read so far whose content Git does not hold, each with the reason.

        `public` is the `publish` of the user's own plan, in which only a whole path counts.
        """
        hidden = self.hidden_plan_and_patches()
        for root, folder in self._folders.items():
            for path, reason in folder.hidden().items():
                shown = self.shown(root / path)
                hidden[path if shown.startswith("../") else shown] = reason
        return {
            path: why for path, why in hidden.items() if glob.escape(path) not in (public or ())
        }

    def hidden_plan_and_patches(self) -> dict[str, str]:
        """Those of the plan and its patches whose content Git does not hold, with the reason."""
        project = self.project
        patches = [snapshot.patch for snapshot in project.plan.snapshots.values() if snapshot.patch]
        with Spool(self.scratch) as spool:
            copy: Tree = {project.plan_file.name: spool.add(project.plan_bytes)}
            for path in patches:
                copy[path] = spool.add(read_as_on_linux(inside(project.folder, path, "A patch")))
        try:
            return hidden_from_git(project.folder, copy)
        except SamerunError:
            if patches:
                raise
            return {}  # a plan that reads no local file works without Git

    def shown(self, file: Path) -> str:
        """The path from the plan's folder."""
        return relative_path(file, self.project.folder.resolve())

    def with_plan(self, project: Project) -> Self:
        """A reader of the same copies, for another plan in the same folder."""
        return replace(self, project=project)

    def input_folder(self) -> Folder | None:
        """The folder that the checks' files come from, if they come from one."""
        return self.folder(".") if self.inputs is None else None

    def check_tree(self, name: str) -> Tree:
        """The files of the project among a check's `inputs`. A download is not among them."""
        if self.inputs is not None:
            return self.inputs[name]
        check, downloads = self.project.plan.checks[name], self.project.plan.downloads or {}
        patterns = [
            pattern
            for pattern in check.inputs
            if not any(matches_path(pattern, path) for path in downloads)
            or visible_files(self.project.folder, [pattern])
        ]
        if not patterns:
            return {}
        exclude = [*(check.exclude or ()), *map(glob.escape, downloads)]
        return self.folder(".").copy(patterns, f"The check {name!r}", exclude)

    def snapshot_tree(self, name: str) -> Tree:
        """The files of the `path` that a snapshot comes from, before any patch, or its `wheels`."""
        snapshot, origin = self.project.plan.origin(name), f"The snapshot {name!r}"
        if snapshot.wheels:
            return self._wheels(name, origin)
        if snapshot.path is None:
            return {}
        if not (self.project.folder / snapshot.path).is_dir():
            raise SamerunError(f"{origin}: {snapshot.path} is not a folder.", "Check its `path`.")
        folder = self.folder(snapshot.path)
        if not (folder.in_git or snapshot.include):
            raise SamerunError(
                f"{origin}: {folder.root} is not in a Git repository, so samerun cannot tell "
                "which files are private.",
                "List the snapshot's files in `include`, or run `git init`.",
            )
        include, exclude = self.snapshot_patterns(name)
        paths = folder.select(include, origin, exclude)
        paths -= {path for path in folder.untracked(paths) if self.is_given_wheel(folder, path)}
        return folder.copy_paths(paths | self.artifacts(name), origin)

    def artifacts(self, name: str) -> set[str]:
        """The files that Git ignores, and that a snapshot has because of its `artifacts`."""
        snapshot = self.project.plan.origin(name)
        if not snapshot.artifacts:
            return set()
        if name not in self._artifacts:
            folder, found = self.folder(snapshot.path or "."), set()
            for pattern in snapshot.artifacts:
                if not (ignored := folder.ignored(files_on_disk(folder.root, pattern))):
                    raise SamerunError(
                        f"The snapshot {name!r}: {pattern} in `artifacts` matches no file that Git "
                        f"ignores in {folder.root}.",
                        "Build those files first, or correct the pattern. It starts at the top of "
                        "the snapshot, and does not lead through links.",
                    )
                found.update(ignored)
            for pattern in self.snapshot_patterns(name)[1]:
                found.difference_update(select_paths(pattern, found))
            self._artifacts[name] = found
        return self._artifacts[name]

    def is_given_wheel(self, folder: Folder, path: str) -> bool:
        """Whether the `wheels` of any snapshot name this file of `folder`."""
        if not path.endswith(".whl"):
            return False
        shown = self.shown(folder.root / path)
        for snapshot in self.project.plan.snapshots.values():
            if any(matches_path(pattern, shown) for pattern in snapshot.wheels or ()):
                return True
        return False

    def _wheels(self, name: str, origin: str) -> Tree:
        paths = self.wheel_paths(name)
        files = files_of(self.folder(".").copy_paths(paths.values(), origin))
        # Whether a wheel is executable depends on how it was downloaded.
        return {file: replace(files[path], executable=False) for file, path in paths.items()}

    def wheel_paths(self, name: str) -> dict[str, str]:
        """The path from the plan's folder of each of a snapshot's `wheels`, by its file name."""
        if name not in self._wheel_paths:
            patterns = self.project.plan.origin(name).wheels or ()
            top = self.project.folder.resolve()
            self._wheel_paths[name] = find_wheels(top, patterns, f"The snapshot {name!r}")
        return self._wheel_paths[name]

    def snapshot_patterns(self, name: str) -> tuple[list[str], list[str]]:
        """The patterns for what a `path` snapshot includes, and for what it then leaves out."""
        snapshot = self.project.plan.origin(name)
        root = self.folder(snapshot.path or ".").root
        top = self.project.folder.resolve()
        downloads = (top / path for path in self.project.plan.downloads or ())
        copies = [glob.escape(relative_path(download, root)) for download in downloads]
        return snapshot.include or ["."], [*(snapshot.exclude or ()), *copies]

    def member_tree(self, root: Path) -> Tree:
        """The files of a member that lies outside its snapshot."""
        folder, origin = self.folder(str(root)), f"The member in {self.shown(root)}"
        if not folder.in_git:
            raise SamerunError(
                f"{origin} is not in a Git repository, so samerun cannot tell which files are "
                "private.",
                "Run `git init`, or make it a part of the snapshot with `include`.",
            )
        return folder.copy(["."], origin)

    def member_checkout(self, root: Path, asks_git: bool) -> Checkout:
        """What the build of such a member learns of Git."""
        return self._checkout(self.folder(str(root)), self.member_tree(root), asks_git)

    def snapshot_checkout(self, name: str, asks_git: bool) -> Checkout | None:
        """What a `path` snapshot's build learns of Git. None outside Git, or with `version`."""
        snapshot = self.project.plan.origin(name)
        if snapshot.path is None or snapshot.version:
            return None
        if not (folder := self.folder(snapshot.path)).in_git:
            return None
        return self._checkout(folder, self.snapshot_tree(name) if asks_git else {}, asks_git)

    def _checkout(self, folder: Folder, tree: Tree, asks_git: bool) -> Checkout:
        below = folder_in_repository(folder.root)
        if not asks_git:
            # The depth lets a build find where a repository would be. The names stay private.
            return Checkout(folder=re.sub("[^/]+", "project", below))
        top = folder.root.parents[below.count("/")] if below else folder.root
        is_ours = own_file_test(self.project, self.outputs, top)
        changes = {path: how for path, how in uncommitted_files(top).items() if not is_ours(path)}
        return Checkout(
            folder=below,
            head=describe_head(top, "HEAD", edited=bool(changes)),
            added=[path for path in tree if changes.get(posixpath.join(below, path)) == "A"],
            untracked=folder.untracked(tree),
        )

    def snapshot_revision(
        self, name: str, members: Iterable[str] = (), note: Callable[[str], None] | None = None
    ) -> Revision:
        """The revision of the run's copy of a snapshot. Files that it leaves out do not count.

        It is edited too unless the commit has the `members` outside it as they are.
        `note` gets a sentence that names an edit.
        """
        snapshot = self.project.plan.origin(name)
        assert snapshot.path is not None
        folder = self.folder(snapshot.path)
        if not (folder.in_git and (commit := commit_id(folder.root, "HEAD"))):
            return Revision()
        tree, artifacts = self.snapshot_tree(name), self.artifacts(name)
        is_patched, edit = bool(self.project.plan.snapshots[name].base), None
        if not is_patched:
            sources = {path: node for path, node in tree.items() if path not in artifacts}
            edit = self._first_edit(commit, folder, sources, *self.snapshot_patterns(name))
            edit = edit or self._first_edited_member(commit, members)
        if edit and note:
            note(f"The snapshot {name!r} has uncommitted edits, as in {edit}. The bundle says so.")
        edited = is_patched or bool(edit)
        return Revision(commit=commit, edited=edited, artifacts=True if artifacts else None)

    def _first_edited_member(self, commit: str, members: Iterable[str]) -> str | None:
        for place in members:
            member = self.folder(place)
            if commit_id(member.root, "HEAD") != commit:
                return place
            if self._first_edit(commit, member, self.member_tree(member.root)):
                return place
        return None

    def _first_edit(
        self,
        commit: str,
        folder: Folder,
        tree: Tree,
        include: Sequence[str] = (".",),
        exclude: Sequence[str] = (),
    ) -> str | None:
        is_ours = own_file_test(self.project, self.outputs, folder.root)
        committed = {}
        listing = committed_through_links if folder.followed else committed_files
        for path, blob in listing(folder.root, commit).items():
            is_excluded = any(matches_path(pattern, path) for pattern in exclude)
            is_left_out = is_excluded or is_ours(folder.followed.get(path, path))
            if not is_left_out and any(matches_path(pattern, path) for pattern in include):
                committed[path] = blob
        return first_edit(tree, committed)


def read_patches(project: Project) -> dict[str, bytes]:
    """The patch of each patched snapshot, by the snapshot's name."""
    folder = project.folder
    patches = {name: each.patch for name, each in project.plan.snapshots.items() if each.patch}
    if not patches:
        return {}
    for name, path in patches.items():
        file = followed(inside(folder, path, f"The patch of the snapshot {name!r}"))
        if not (file.is_file() and file.resolve().is_relative_to(folder.resolve())):
            raise SamerunError(
                f"The snapshot {name!r} names the patch {path}, which is not a file in "
                f"{folder.resolve()}.",
                "Check its spelling. Paths start at the plan's folder.",
            )
    if ignored := set(patches.values()) - set(visible_files(folder, [*patches.values()])):
        raise SamerunError(
            f"Git ignores the patch {min(ignored)}, and samerun does not use ignored files.",
            "Stop ignoring it.",
        )
    return {
        name: normalise_patch(path, read_at_most(followed(folder / path), MAX_PATCH_BYTES + 1))
        for name, path in patches.items()
    }
