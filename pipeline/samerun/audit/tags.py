"""Find a release in its repository: the commit, and the folder that holds the package."""

import difflib
import glob
import posixpath
import tempfile
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from samerun.core.text import short_list, without_secrets
from samerun.errors import SamerunError
from samerun.project.local_projects import PROJECT_FILES, LocalProjects
from samerun.project.settings_files import MAX_SETTINGS_BYTES
from samerun.sources.git import (
    UNSHALLOW,
    IncompleteClone,
    find_commit,
    is_in_history,
    is_shallow,
    list_commit,
    read_entries,
    refused_paths,
)
from samerun.sources.tags import Tags
from samerun.store.tree import files_of

_NAME_A_REV = "Name the release's tag or commit with --rev."
_SAMPLES = {"doc", "docs", "example", "examples", "fixtures", "test", "testdata", "tests"}

_Entries = dict[str, list[str]]
# The name of the project in each folder, or None if only a build can tell. The top is "".
_Projects = dict[str, str | None]


@dataclass(frozen=True)
class Tagged:
    """The source of a release, in the terms of a plan's `git` snapshot.

    Attributes:
        rev: The tag that was found, or what the user named.
        project: The subfolder that declares the package. None for the top.
        exclude: Patterns for the submodules, LFS pointers and links that a snapshot cannot have.
        warning: Why the commit may not be the project's own.
    """

    rev: str
    commit: str
    project: str | None
    exclude: list[str]
    warning: str | None = None


def find_release(
    repository: Path, url: str, name: str, version: str, rev: str | None, scratch: Path
) -> Tagged:
    """Find a release in a clone of `url`, at `rev` or else at the tag of its version."""
    name, address = canonicalize_name(name), without_secrets(url)
    tags = Tags(repository, name)
    is_chosen = rev is not None
    if rev is not None:
        commit = _named_commit(repository, rev, url)
    else:
        rev, commit = _only_tag(repository, tags, address, name, version)

    origin = f"{address} at {rev}"
    entries = list_commit(repository, commit, (), origin)
    folder = _folder_of(name, _projects(repository, entries, origin, scratch), origin)
    if folder and not is_chosen and not tags.is_own(rev) and any(map(tags.is_own, tags.names)):
        raise SamerunError(
            f"{address} has tags for {name}, but none for {version}. {rev} may be another "
            f"package's.{_nearest(tags, name, version)}",
            _NAME_A_REV,
        )
    warning = None
    if not is_in_history(repository, commit):
        warning = (
            f"No branch or tag of {address} leads to commit {commit[:12]}. It may come from a "
            "fork, which anyone can make."
        )
    exclude = [_pattern(path) for path in refused_paths(repository, entries, origin, scratch)]
    return Tagged(rev, commit, folder or None, exclude, warning)


def _named_commit(repository: Path, rev: str, url: str) -> str:
    try:
        return find_commit(repository, rev, url)
    except IncompleteClone:
        raise
    except SamerunError as error:
        raise SamerunError(error.problem, "Check --git and --rev.") from None


def _only_tag(
    repository: Path, tags: Tags, address: str, name: str, version: str
) -> tuple[str, str]:
    """The tag of `version` and its commit. Raises unless there is exactly one such commit."""
    fitting = tags.of_version(version)
    if len(set(fitting.values())) > 1:
        raise SamerunError(
            f"{address} has tags for {name} {version} on different commits: {short_list(fitting)}.",
            _NAME_A_REV,
        )
    if fitting:
        return min(fitting.items())
    if is_shallow(repository):
        raise IncompleteClone(
            f"{address} is a shallow clone, and has no tag for {name} {version}.", UNSHALLOW
        )
    raise SamerunError(
        f"{address} has no tag for {name} {version}.{_nearest(tags, name, version)}", _NAME_A_REV
    )


def _nearest(tags: Tags, name: str, version: str) -> str:
    """A sentence that names the tags most like the one that is missing."""
    own = list(filter(tags.is_own, tags.names))
    wanted = f"{name}-{version}" if own else version
    nearest = difflib.get_close_matches(wanted, own or tags.names, cutoff=0)
    return f" The nearest tags are {short_list(nearest)}." if nearest else " It has no tags at all."


def _projects(repository: Path, entries: _Entries, origin: str, scratch: Path) -> _Projects:
    """The commit's Python projects. Their settings are read as data, and never run."""
    settings = {}
    for path, fields in entries.items():
        _, kind, _, size = fields
        is_settings = kind == "blob" and posixpath.basename(path) in PROJECT_FILES
        if is_settings and int(size) <= MAX_SETTINGS_BYTES:
            settings[path] = fields

    projects: _Projects = {}
    with tempfile.TemporaryDirectory(dir=scratch) as temporary:
        # The copies are numbered, so that no name from the repository reaches the disk.
        copies: dict[str, Path] = {}
        for path, file in files_of(read_entries(repository, settings, origin, scratch)).items():
            folder, file_name = posixpath.split(path)
            copy = copies.setdefault(folder, Path(temporary, str(len(copies))))
            copy.mkdir(exist_ok=True)
            (copy / file_name).write_bytes(file.read())
        for folder, copy in copies.items():
            try:
                project = LocalProjects().at(copy)
                if project.name or project.is_package:
                    projects[folder] = project.name
            except (SamerunError, MemoryError):  # Python's parser raises this for deep nesting
                projects[folder] = None
    return projects


def _folder_of(name: str, projects: _Projects, origin: str) -> str:
    """The folder that declares `name`, or else the likeliest of those that declare no name."""

    def unlikeliness(folder: str) -> tuple[bool, bool, bool, int, str]:
        is_sample = not _SAMPLES.isdisjoint(folder.split("/")[:-1])
        is_namesake = canonicalize_name(posixpath.basename(folder)) == name
        is_declared = projects[folder] == name
        is_declared_at_top = is_declared and not folder
        depth = len(folder.split("/")) if folder else 0
        return is_sample, not is_declared, not (is_declared_at_top or is_namesake), depth, folder

    possible = [folder for folder, declared in projects.items() if declared in (name, None)]
    if possible:
        return min(possible, key=unlikeliness)
    problem = f"{origin} has no Python project named {name}."
    if others := sorted(set(filter(None, projects.values()))):
        problem += f" It has {short_list(others)}."
    raise SamerunError(problem, "Check --git and --rev.")


def _pattern(path: str) -> str:
    """A pattern for `path` that a plan can hold."""
    return "".join(letter if letter.isprintable() else "?" for letter in glob.escape(path))
