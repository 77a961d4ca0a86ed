"""A plan on disk, and the files beside it."""

import copy
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from samerun.atomic import replacing
from samerun.errors import SamerunError
from samerun.experiment import Locks
from samerun.formats import layout, sealing
from samerun.formats.document import M, Malformed, NewerFormat, parse
from samerun.formats.locks import ImageLock, SnapshotLock
from samerun.plan.model import Plan
from samerun.plan.parse import MAX_PLAN_BYTES, parse_plan
from samerun.sources import git
from samerun.sources.folder import Folder, visible_files
from samerun.tree import Tree
from samerun.written import Written

RESULTS_FOLDER = ".samerun"
MAX_LOCK_BYTES = 64 * 2**20


@dataclass(frozen=True)
class LockFiles:
    locks: Locks
    contents: dict[str, bytes]  # by path from the plan's folder


class Project:
    def __init__(self, plan_file: Path, written: Sequence[Path] = ()) -> None:
        """`written` are further files that this command writes, which are no one's input."""
        self.plan_file = plan_file
        self.folder = plan_file.parent
        try:
            self.plan_bytes = _read(plan_file, MAX_PLAN_BYTES)
        except (FileNotFoundError, IsADirectoryError):
            raise SamerunError(
                f"There is no plan at {plan_file}.",
                "Write one with `samerun init`, or name one with `--plan FILE`.",
            ) from None
        self.plan: Plan = parse_plan(self.plan_bytes, str(plan_file))
        self.results = self.folder / RESULTS_FOLDER / self.plan.name
        self.default_bundle = self.folder / "dist" / f"{self.plan.name}.zip"
        self._lock_paths = layout.image_lock(self.plan.name), layout.snapshot_lock(self.plan.name)
        self.written = Written(self.folder)
        self._own_files = [plan_file, *written, self.folder / "dist" / sealing.SUMS]
        self._folders: dict[Path, Folder] = {}

    def looked_at_again(self) -> "Project":
        """The same plan, with the files beside it not yet read."""
        again = copy.copy(self)
        again._folders = {}
        return again

    def read_locks(self) -> LockFiles | None:
        images, snapshots = self._lock_paths
        contents = {
            path: _read(self.folder / path, MAX_LOCK_BYTES)
            for path in self._lock_paths
            if (self.folder / path).exists()
        }
        if not contents:
            return None
        locks = Locks(
            self._parse(ImageLock, images, contents), self._parse(SnapshotLock, snapshots, contents)
        )
        return LockFiles(locks, contents)

    def write_locks(self, locks: Locks) -> LockFiles:
        images, snapshots = self._lock_paths
        contents = {images: locks.images.encode(), snapshots: locks.snapshots.encode()}
        with replacing(self.folder / images) as first, replacing(self.folder / snapshots) as second:
            for stream, content in zip((first, second), contents.values(), strict=True):
                stream.write(content)
                stream.flush()
        return LockFiles(locks, contents)

    def stale_lock(self, why: str) -> SamerunError:
        files = " and ".join(str(self.folder / path) for path in self._lock_paths)
        return SamerunError(
            f"The locks {files} are stale: {why}.", f"Run `{self.command('lock')}`."
        )

    def command(self, words: str) -> str:
        default = self.plan_file == Path(layout.PLAN)
        return (
            f"samerun {words}"
            if default
            else f"samerun {words} --plan {shlex.quote(str(self.plan_file))}"
        )

    def read_patches(self) -> dict[str, bytes]:
        patches = {name: each.patch for name, each in self.plan.snapshots.items() if each.patch}
        if not patches:
            return {}
        from samerun.sources.patch import MAX_PATCH_BYTES, normalise_patch

        for name, path in patches.items():
            file = self.folder / path
            if not (file.is_file() and file.resolve().is_relative_to(self.folder.resolve())):
                raise SamerunError(
                    f"The snapshot {name!r} names the patch {path}, which is not a file in "
                    f"{self.folder.resolve()}.",
                    "Check its spelling. Paths start at the plan's folder.",
                )
        if ignored := set(patches.values()) - set(visible_files(self.folder, [*patches.values()])):
            raise SamerunError(
                f"Git ignores the patch {min(ignored)}, and such files never enter a cell.",
                "Stop ignoring it.",
            )
        return {
            name: normalise_patch(path, _read(self.folder / path, MAX_PATCH_BYTES))
            for name, path in patches.items()
        }

    def files(self, below: str, scratch: Path) -> Folder:
        """The user's files in a folder given relative to the plan."""
        root = (self.folder / below).resolve()
        if root not in self._folders:
            self._folders[root] = Folder(root, self._is_ours(root), scratch)
        return self._folders[root]

    def local_tree(self, name: str, scratch: Path) -> Tree:
        """The files of the `path` that a snapshot rests on, as they are now."""
        snapshot, origin = self.plan.origin(name), f"The snapshot {name!r}"
        assert snapshot.path is not None
        if not (self.folder / snapshot.path).is_dir():
            raise SamerunError(f"{origin}: {snapshot.path} is not a folder.", "Check its `path`.")
        folder = self.files(snapshot.path, scratch)
        if not (folder.in_git or snapshot.include):
            raise SamerunError(
                f"{origin}: {folder.root} is not in a Git repository, so nothing says which "
                "files are private.",
                "List the snapshot's files in `include`, or run `git init`.",
            )
        return folder.copy(snapshot.include or ["."], origin, snapshot.exclude or [])

    def local_version(self, name: str, scratch: Path) -> str | None:
        snapshot = self.plan.origin(name)
        folder = self.files(snapshot.path or ".", scratch)
        if snapshot.version or not folder.in_git:
            return snapshot.version
        edited = not all(map(self._is_ours(folder.root), git.edited_files(folder.root)))
        return git.version_of(folder.root, "HEAD", self.local_tree(name, scratch), edited)

    def _is_ours(self, root: Path) -> Callable[[str], bool]:
        def from_root(path: Path) -> str:
            return os.path.relpath(path.parent.resolve() / path.name, root)

        names = {self.plan.name, *self._locked_names()}
        written = [
            self.folder / path
            for name in names
            for path in (layout.image_lock(name), layout.snapshot_lock(name), f"dist/{name}.zip")
        ]
        own = set(map(from_root, self._own_files + written + self.written.paths()))
        reruns = tuple(from_root(self.folder / "dist" / f"{name}-rerun-") for name in names)
        return lambda path: (
            path in own or path.startswith(reruns) or f"/{RESULTS_FOLDER}/" in f"/{path}"
        )

    def _locked_names(self) -> list[str]:
        """Of every plan in this folder that has its pair of locks."""
        pattern = layout.image_lock("*")
        suffix = pattern.partition("*")[2]
        names = (path.name.removesuffix(suffix) for path in self.folder.glob(pattern))
        return [name for name in names if (self.folder / layout.snapshot_lock(name)).is_file()]

    def _parse(self, model: type[M], path: str, contents: dict[str, bytes]) -> M:
        again = f"Restore it, or lock afresh with `{self.command('lock --update')}`."
        if path not in contents:
            raise SamerunError(f"{self.folder / path} is missing.", again)
        try:
            if len(contents[path]) > MAX_LOCK_BYTES:
                raise Malformed("it is larger than 64 MiB")
            return parse(model, contents[path])
        except Malformed as error:
            next_step = "Upgrade samerun." if isinstance(error, NewerFormat) else again
            raise SamerunError(
                f"{self.folder / path} cannot be read: {error}.", next_step
            ) from None


def _read(path: Path, most: int) -> bytes:
    """One byte more than `most`, if there is one, so that the caller can refuse the file."""
    with open(path, "rb") as stream:
        return stream.read(most + 1)
