"""Recognise the files that samerun wrote in a project, so that they never enter a cell."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.digests import sha256_of
from samerun.host.logs import open_logs
from samerun.host.names import listed_name
from samerun.host.paths import relative_path
from samerun.project.plan import LOCK_HOMES, RESULTS_FOLDER, Project
from samerun.store.atomic import read_if_exists, write_text
from samerun.store.cache import cache_folder
from samerun.store.destinations import COVERAGE_FILE, KEPT_SUFFIX, is_coverage
from samerun.store.stamps import stamp_at


def record_outputs(project: Project, paths: Iterable[Path]) -> None:
    """Remember that samerun wrote `paths`. They count as its own files until they change."""
    every = [*recorded_outputs(project), *paths]
    stamps = {path: str(stamp) for path in every if (stamp := stamp_at(path))}
    _write_record(project, "outputs", stamps)


def record_logs(project: Project) -> None:
    """Remember the files that samerun's output goes to, until they are replaced.

    Otherwise one run's log would be part of the next run's source, and so change its identity.
    """
    if logs := open_logs():
        every = [*_recorded_logs(project), *logs]
        inodes = {log: stamp.inode for log in every if (stamp := stamp_at(log))}
        _write_record(project, "logs", inodes)


def own_logs(project: Project, root: Path) -> set[str]:
    """The files that samerun's output goes or went to, by path from `root`."""
    return {_path_from(root, log) for log in [*open_logs(), *_recorded_logs(project)]}


def own_file_test(project: Project, outputs: Sequence[Path], root: Path) -> Callable[[str], bool]:
    """A function that says whether a path below `root` is the plan or a file that samerun writes.

    `outputs` are the files that the current command is going to write.
    """
    names, dist = {project.plan.name}, project.folder / "dist"
    files = [project.plan_file, dist / sealing.SUMS, *outputs, *recorded_outputs(project)]
    for home in LOCK_HOMES:
        locked = {project.plan.name, *_locked_names(project.folder / home)}
        for name in locked:
            files += [project.folder / home / path for path in bundle_paths.locks(name)]
        names |= locked
    files += [dist / f"{name}.zip" for name in names]
    files += filter(is_coverage, [project.folder / COVERAGE_FILE])
    own = {_path_from(root, file) for file in files}
    reruns = tuple(_path_from(root, dist / f"{name}-rerun-") for name in names)
    return lambda path: (
        path in own
        or path.startswith(reruns)
        or f"/{RESULTS_FOLDER}/" in f"/{path}"
        or (path.endswith(".zip") and KEPT_SUFFIX.sub(".zip", path) in own)
    )


def _path_from(root: Path, path: Path) -> str:
    return relative_path(path.parent.resolve() / listed_name(path), root)


def _record_file(project: Project, kind: str) -> Path:
    # The record is kept in the cache, so that a cloned repository cannot supply a false one. It
    # goes by the folder's inode, so that it still counts after the folder is moved.
    name = sha256_of(str(project.folder.stat().st_ino).encode())
    return cache_folder() / "written" / f"{kind}-{name}"


def _write_record(project: Project, kind: str, marks: Mapping[Path, object]) -> None:
    folder, listed = project.folder.resolve(), {}
    for path, mark in marks.items():
        real = path.parent.resolve() / path.name
        listed[str(real.relative_to(folder) if real.is_relative_to(folder) else real)] = mark
    write_text(_record_file(project, kind), json.dumps(listed))


def _read_record(project: Project, file: Path) -> dict[Path, object]:
    with suppress(ValueError, TypeError):
        listed = dict(json.loads(read_if_exists(file) or "{}"))
        return {project.folder / path: mark for path, mark in listed.items()}
    return {}


def recorded_outputs(project: Project) -> list[Path]:
    """The files that `record_outputs` noted, and that have not changed since."""
    file = _record_file(project, "outputs")
    if not file.exists():  # samerun 0.2.0 went by the folder's path
        file = file.with_name(sha256_of(os.fsencode(project.folder.resolve())))
    stamps = _read_record(project, file)
    return [path for path, then in stamps.items() if str(stamp_at(path)) == then]


def _recorded_logs(project: Project) -> list[Path]:
    """The files that `record_logs` noted, and that have not been replaced since."""
    logs = []
    for path, inode in _read_record(project, _record_file(project, "logs")).items():
        if (stamp := stamp_at(path)) and stamp.inode == inode:
            logs.append(path)
    return logs


def _locked_names(folder: Path) -> list[str]:
    """The name of every plan that has both its locks in `folder`."""
    pattern = bundle_paths.image_lock("*")
    suffix = pattern.partition("*")[2]
    names = (path.name.removesuffix(suffix) for path in folder.glob(pattern))
    return [name for name in names if (folder / bundle_paths.snapshot_lock(name)).is_file()]
