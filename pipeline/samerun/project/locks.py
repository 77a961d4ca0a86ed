"""Read and write the two lock files beside a plan."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from samerun.core.formats import bundle_paths
from samerun.core.formats.document import M, Malformed, NewerFormat, parse
from samerun.core.formats.locks import ImageLock, SnapshotLock
from samerun.core.plan.locks import Locks
from samerun.core.text import command_line
from samerun.errors import SamerunError
from samerun.project.plan import LOCK_FOLDER, LOCK_HOMES, Project
from samerun.sources.folder import ignored_files, in_git, visible_files
from samerun.sources.single_files import as_on_disk, read_as_on_linux
from samerun.store.atomic import replacing
from samerun.store.destinations import check_lock_destination

MAX_LOCK_BYTES = 64 * 2**20


class StaleLocks(SamerunError):
    """The error for locks that locking again would bring up to date."""


@dataclass(frozen=True)
class LockFiles:
    """A plan's locks, with the exact bytes that a bundle must carry."""

    locks: Locks
    contents: dict[str, bytes]  # by path in a bundle


def lock_paths(folder: Path, name: str) -> dict[str, Path]:
    """Where the locks of the plan `name` in `folder` are, or else will go, by path in a bundle."""
    paths = bundle_paths.locks(name)
    for home in LOCK_HOMES:
        if any(os.path.lexists(folder / home / path) for path in paths):
            return {path: folder / home / path for path in paths}
    return {path: folder / LOCK_FOLDER / path for path in paths}


def read_locks(project: Project) -> LockFiles | None:
    """The locks on disk, or None if the plan has never been locked."""
    images, snapshots = bundle_paths.locks(project.plan.name)
    contents = {
        path: read_as_on_linux(file, MAX_LOCK_BYTES + 1)
        for path, file in lock_paths(project.folder, project.plan.name).items()
        if file.exists()
    }
    if not contents:
        return None
    locks = Locks(
        _parse(project, ImageLock, images, contents),
        _parse(project, SnapshotLock, snapshots, contents),
    )
    return LockFiles(locks, contents)


def lock_files(name: str, locks: Locks) -> LockFiles:
    """The files that hold `locks` for a plan of this name."""
    images, snapshots = bundle_paths.locks(name)
    return LockFiles(locks, {images: locks.images.encode(), snapshots: locks.snapshots.encode()})


def write_locks(project: Project, locks: Locks) -> LockFiles:
    """Save both lock files. Neither is replaced until both are written, in case the disk fills."""
    contents = lock_files(project.plan.name, locks).contents
    files = lock_paths(project.folder, project.plan.name)
    for file in files.values():
        check_lock_destination(file)
    with ExitStack() as stack:
        for path, content in contents.items():
            file = files[path]
            stream = stack.enter_context(replacing(file))
            # A new lock has the same bytes on every host. An old one keeps its line ends.
            stream.write(as_on_disk(file, content) if file.exists() else content)
            stream.flush()
    return LockFiles(locks, contents)


def lines_to_unignore(project: Project) -> list[str]:
    """What the .gitignore beside a plan needs, if Git would take the plan and not its locks."""
    folder, plan = project.folder, project.plan_file.name
    locks = [
        file.relative_to(folder).as_posix()
        for file in lock_paths(folder, project.plan.name).values()
    ]
    tops = {path: path.partition("/")[0] for path in locks}
    ignored = ignored_files(folder, [plan, *locks, *tops.values()]) if in_git(folder) else set()
    if not ignored or plan in ignored:
        return []
    with suppress(SamerunError):  # a plan that reads no local file works without Git
        ignored -= set(visible_files(folder, locks))  # Git tracks them all the same
    lacking = {tops[path] for path in locks if path in ignored}
    return [f"!{top}/" if top in ignored else f"!{top}/**" for top in sorted(lacking)]


def stale_lock(project: Project, why: str) -> StaleLocks:
    """The error for locks that no longer match the plan or its sources."""
    paths = lock_paths(project.folder, project.plan.name).values()
    return StaleLocks(
        f"The locks {' and '.join(map(str, paths))} are stale: {why}.",
        f"Run `{command_line('lock', project.plan_file)}`.",
    )


def _parse(project: Project, model: type[M], path: str, contents: dict[str, bytes]) -> M:
    file = lock_paths(project.folder, project.plan.name)[path]
    again = f"Restore it, or lock afresh with `{command_line('lock --update', project.plan_file)}`."
    if path not in contents:
        raise SamerunError(f"{file} is missing.", again)
    try:
        if len(contents[path]) > MAX_LOCK_BYTES:
            raise Malformed("it is larger than 64 MiB")
        return parse(model, contents[path])
    except Malformed as error:
        next_step = "Upgrade samerun." if isinstance(error, NewerFormat) else again
        raise SamerunError(f"{file} cannot be read: {error}.", next_step) from None
