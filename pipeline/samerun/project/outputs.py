"""Recognise the files that samerun wrote in a project, so that they never enter a cell."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.digests import sha256_of
from samerun.project.plan import RESULTS_FOLDER, Project
from samerun.store.atomic import read_if_exists, write_text
from samerun.store.cache import cache_folder
from samerun.store.destinations import COVERAGE_FILE, KEPT_SUFFIX, is_coverage
from samerun.store.stamps import stamp_at


def record_outputs(project: Project, paths: Iterable[Path]) -> None:
    """Remember that samerun wrote `paths`. They count as its own files until they change."""
    every = [str(path.absolute()) for path in (*_recorded(project), *paths)]
    stamps = {path: str(stamp) for path in every if (stamp := stamp_at(path))}
    write_text(_record_file(project), json.dumps(stamps))


def own_file_test(project: Project, outputs: Sequence[Path], root: Path) -> Callable[[str], bool]:
    """A function that says whether a path below `root` is the plan or a file that samerun writes.

    `outputs` are the files that the current command is going to write.
    """

    def from_root(path: Path) -> str:
        return os.path.relpath(path.parent.resolve() / path.name, root)

    names, dist = {project.plan.name, *_locked_names(project.folder)}, project.folder / "dist"
    files = [project.plan_file, dist / sealing.SUMS, *outputs, *_recorded(project)]
    files += [project.folder / path for name in names for path in bundle_paths.locks(name)]
    files += [dist / f"{name}.zip" for name in names]
    files += filter(is_coverage, [project.folder / COVERAGE_FILE])
    own = set(map(from_root, files))
    reruns = tuple(from_root(dist / f"{name}-rerun-") for name in names)
    return lambda path: (
        path in own
        or path.startswith(reruns)
        or f"/{RESULTS_FOLDER}/" in f"/{path}"
        or (path.endswith(".zip") and KEPT_SUFFIX.sub(".zip", path) in own)
    )


def _record_file(project: Project) -> Path:
    # The record is kept in the cache, so that a cloned repository cannot supply a false one.
    return cache_folder() / "written" / sha256_of(os.fsencode(project.folder.resolve()))


def _recorded(project: Project) -> list[Path]:
    """The files that `record_outputs` noted, and that have not changed since."""
    with suppress(ValueError, TypeError):
        listed = dict(json.loads(read_if_exists(_record_file(project)) or "{}"))
        return [Path(path) for path, then in listed.items() if str(stamp_at(path)) == then]
    return []


def _locked_names(folder: Path) -> list[str]:
    """The name of every plan that has both its locks in `folder`."""
    pattern = bundle_paths.image_lock("*")
    suffix = pattern.partition("*")[2]
    names = (path.name.removesuffix(suffix) for path in folder.glob(pattern))
    return [name for name in names if (folder / bundle_paths.snapshot_lock(name)).is_file()]
