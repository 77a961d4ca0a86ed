"""Choose the files that Git ignores and that a build back end might pack. None of them is read."""

import posixpath
import re
import tomllib
from collections.abc import Collection, Iterable

from samerun.build.distributions import SourceBuild
from samerun.core.formats.document import check_path
from samerun.core.patterns import matches_path, select_paths
from samerun.project.files import ProjectFiles
from samerun.sources.build_system import BuildSystem, build_system
from samerun.sources.disk import files_without_clutter
from samerun.sources.leftovers import find_leftovers, hiding_installed_files
from samerun.store.tree import Spool, files_of

_EXTENSION = re.compile(r".*\.((cpython-[\w-]+|pypy[\w-]+|abi3)\.so|pyd)")
_FROM_CYTHON = re.compile(r"(.*?)(\.c|\.cpp|\.html|\.h|_api\.h)")
# These leave out what Git ignores, unless `include` in their table names it. In a build's
# container they have no repository to ask, and would pack every placeholder.
_ASKING_GIT = {"poetry": ("poetry.", "poetry_dynamic_versioning"), "maturin": ("maturin",)}


def ignored_candidates(files: ProjectFiles, snapshot: str, build: SourceBuild) -> list[str]:
    """The ignored files that the snapshot lacks, by path from the folder that is built.

    Clutter, leftovers of builds and what the plan leaves out are not among them.
    """
    folder = files.folder(files.project.plan.origin(snapshot).path or ".")
    include, exclude = files.snapshot_patterns(snapshot)
    start = f"{build.origin.project}/" if build.origin.project else ""

    def is_excluded(path: str) -> bool:
        return any(matches_path(pattern, start + path) for pattern in exclude)

    found = []
    on_disk = (start + path for path in files_without_clutter(folder.root / start, is_excluded))
    for path in folder.ignored(on_disk):
        is_included = "." in include or any(matches_path(pattern, path) for pattern in include)
        if is_included and path not in build.tree and not files.is_given_wheel(folder, path):
            found.append(path.removeprefix(start))
    found = [path for path in found if not is_excluded(path) and _is_valid(path)]
    return sorted(_named_in_include(set(found) - _leftovers(found, build), build))


def backend_of(build: SourceBuild) -> str:
    return (build_system(build.name, build.project_tree) or BuildSystem()).backend


def is_extension(path: str) -> bool:
    """Whether the file is named like an extension module, for any Python."""
    return bool(_EXTENSION.fullmatch(path))


def sample(paths: list[str], most: int, depth: int = 0) -> list[str]:
    """At most `most` of the paths. Small folders stay whole, and large ones share the rest."""
    if len(paths) <= most:
        return paths
    groups: dict[str, list[str]] = {}
    for path in paths:
        name, slash, _ = path.split("/", depth)[-1].partition("/")
        groups.setdefault(name + slash if slash else posixpath.splitext(name)[1], []).append(path)
    chosen: list[str] = []
    for done, key in enumerate(sorted(groups, key=lambda key: len(groups[key]))):
        share = -(-(most - len(chosen)) // (len(groups) - done))  # rounded up
        chosen += sample(groups[key], share, depth + 1) if "/" in key else groups[key][:share]
    return chosen


def _is_valid(path: str) -> bool:
    try:
        check_path(path)
    except ValueError:
        return False
    return True


def _leftovers(paths: Collection[str], build: SourceBuild) -> set[str]:
    """Those of the paths that earlier builds left, as far as their names show."""
    with Spool(build.tools.cache.scratch) as spool:
        tree = build.project_tree | dict.fromkeys(paths, spool.add(b""))
    tools = {package.name for package in build.builder.spec.python_packages()}
    # For an unedited sdist, only names count.
    found = find_leftovers(tree, tools, is_sdist=True, edited=False).removed
    for path in paths if "cython" in tools else ():
        made = _FROM_CYTHON.fullmatch(path)
        if made and (f"{made[1]}.pyx" in tree or f"{made[1]}.py" in tree):
            found.add(path)
    return found | hiding_installed_files(tree)


def _named_in_include(paths: set[str], build: SourceBuild) -> Iterable[str]:
    """The paths, or for a back end that asks Git, only those that its `include` names."""
    for tool, backends in _ASKING_GIT.items():
        if backend_of(build).startswith(backends):
            text = files_of(build.project_tree)["pyproject.toml"].read().decode("utf-8-sig")
            named = set()
            for entry in tomllib.loads(text).get("tool", {}).get(tool, {}).get("include", ()):
                pattern = entry.get("path", "") if isinstance(entry, dict) else entry
                # maturin's patterns may also start at its `python-source`.
                named.update(select_paths(f"**/{pattern}" if tool == "maturin" else pattern, paths))
            return named
    return paths
