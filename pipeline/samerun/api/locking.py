"""Get the locks that a command runs with: read them, write them, or bring them up to date."""

from collections.abc import Collection
from contextlib import suppress
from enum import Enum

from samerun.core.differences import version_changes
from samerun.core.formats.cells import Variant
from samerun.core.formats.document import PLATFORMS
from samerun.core.plan.locks import Locks
from samerun.core.plan.substitutions import LockPair
from samerun.core.text import command_line, short_list
from samerun.errors import SamerunError
from samerun.project.copied_pins import parted_copies
from samerun.project.files import ProjectFiles
from samerun.project.freshness import require_fresh, why_stale
from samerun.project.locks import LockFiles, lines_to_unignore, read_locks, stale_lock, write_locks
from samerun.run.stages import Stages


class Locking(Enum):
    """What a command may do to the locks."""

    UPDATE = "update"  # write them, or update stale ones
    FIRST = "first"  # lock what has never been locked
    NEVER = "never"


def current_locks(
    stages: Stages, files: ProjectFiles, locking: Locking, only: Collection[Variant] | None = None
) -> LockFiles:
    """The locks, up to date for `only` these variants or for all. Raises if that is not allowed."""
    project = files.project
    found = read_locks(project)
    if found and (project.is_unpacked or not found.locks.is_pair):
        locking = Locking.NEVER
    if found is None:
        if locking is Locking.NEVER:
            raise SamerunError(
                f"{project.plan_file} has no locks, and --locked writes none.",
                f"Run `{command_line('lock', project.plan_file)}`, and commit them.",
            )
        return solve_locks(stages, files, None, only)

    pending = found.locks.images.pending or {}
    due = {name: how for name, how in pending.items() if only is None or name in map(str, only)}
    why = why_stale(files, found.locks)
    if not (why or due):
        _note_copies(stages, files, found.locks)
        return found
    is_first = not why and set(due.values()) == {"new"}
    if locking is Locking.UPDATE or (locking is Locking.FIRST and is_first):
        return solve_locks(stages, files, found.locks, only, rest_holds=not why)
    raise stale_lock(project, why or f"{min(due)} is yet to be locked")


def solve_locks(
    stages: Stages,
    files: ProjectFiles,
    earlier: Locks | None,
    only: Collection[Variant] | None = None,
    rest_holds: bool = False,
) -> LockFiles:
    """Lock the plan, write the locks, and say what has changed since `earlier`."""
    from samerun.lock.locker import lock_plan  # noqa: PLC0415 (the solvers are slow to import)

    project, progress = files.project, stages.progress
    try:
        locks = lock_plan(
            files, earlier, stages.archives, stages.images, progress, None, only, rest_holds
        )
    except SamerunError:
        with suppress(SamerunError):
            _note_copies(stages, files, None)  # such a copy may be the cause
        raise
    require_fresh(files, locks)
    written = write_locks(project, locks)
    if earlier and earlier != locks:
        changes = short_list(_changes(earlier, locks), 12) or "no version has changed"
        progress.note(f"Updated the locks: {changes}.")
    if gaps := _new_gaps(earlier, locks):
        progress.note(f"The platforms could not get the same versions: {'; '.join(gaps)}.")
    if pending := locks.images.pending:
        progress.note(
            f"Not locked yet: {short_list(pending)}. Before you commit the locks, run "
            f"`{command_line('lock', project.plan_file)}`."
        )
    _note_copies(stages, files, locks)
    if lines := lines_to_unignore(project):
        progress.note(
            "Git ignores the locks, so another checkout would lock anew. Add "
            f"{' and '.join(f'`{line}`' for line in lines)} to the end of "
            f"{project.folder / '.gitignore'}."
        )
    return written


def _note_copies(stages: Stages, files: ProjectFiles, locks: Locks | None) -> None:
    for warning in parted_copies(files, locks):
        stages.progress.note(warning)


def _new_gaps(earlier: Locks | None, locks: Locks) -> list[str]:
    """The packages whose version has come to depend on the platform. A dropped one counts too."""
    if earlier is None:
        return _gaps(locks, locks)
    gaps = _gaps(locks, locks)
    if not earlier.platforms & locks.platforms:
        gaps = _gaps(earlier, locks) + _gaps(locks, earlier)
    known = _gaps(earlier, earlier)
    return [gap for gap in gaps if gap not in known]


def _gaps(first: Locks, second: Locks) -> list[str]:
    one, other = PLATFORMS
    gaps = []
    for name, old, new in LockPair(first, one, second, other).substitutions:
        if old and new and old.version != new.version:
            gaps.append(f"{name} is {old.version} on {one}, and {new.version} on {other}")
    return list(dict.fromkeys(gaps))


def _changes(before: Locks, after: Locks) -> list[str]:
    """How the Python packages differ, in the images for cells that both locks have."""
    old, new = _versions(before), _versions(after)
    changes: set[str] = set()
    for key in old.keys() & new.keys():
        changes.update(version_changes(old[key], new[key]))
    return sorted(changes)


def _versions(locks: Locks) -> dict[tuple[str | None, ...], dict[str, str]]:
    found: dict[tuple[str | None, ...], dict[str, str]] = {}
    for snapshot, locked in locks.snapshots.snapshots.items():
        for source in locked.sources:
            for target in source.targets if source.archive else ():
                found[snapshot, target] = {
                    snapshot: source.archive.version if source.archive else ""
                }
        for check, spec in locks.run_images(snapshot):
            versions = dict.fromkeys(spec.order or (), "(local)") | spec.versions()
            for dependency in spec.sdists:
                if dependency.git:
                    versions[dependency.sdist.name] = f"(commit {dependency.git.commit[:12]})"
            found[snapshot, check, spec.python, spec.platform] = versions
    return found
