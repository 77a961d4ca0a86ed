"""Find the folders and files in which an edit can change what a run reads."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from samerun.core.patterns import matches_path
from samerun.errors import SamerunError
from samerun.host.links import is_real_folder
from samerun.host.paths import decode_names
from samerun.project.plan import RESULTS_FOLDER
from samerun.sources.folder import ignored_files
from samerun.sources.git import git, repository_top

# Folders that tools fill. They are entered only if a run has copied a file from them.
TOOLS_FOLDERS = {".git", RESULTS_FOLDER, "__pycache__", "node_modules"}
_MARKS_OF_TOOLS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
# One of these changes with each commit, checkout, tag, `git add` or edit of the settings.
_OF_GIT = ("HEAD", "logs/HEAD", "index", "packed-refs", "refs/heads", "refs/tags", "reftable")
_GITS_RULES = ("config", "info/exclude", "info/attributes")


@dataclass
class WatchedFolders:
    """The folders below some roots, split into those that matter and the tops of the others."""

    entered: set[str] = field(default_factory=set)
    passed: set[str] = field(default_factory=set)

    def is_passed(self, path: str) -> bool:
        """Whether `path` lies below a folder that does not matter."""
        while (above := os.path.dirname(path)) != path and above not in self.entered:
            if (path := above) in self.passed:
                return True
        return False


def folders_above(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := os.path.dirname(path)) not in folders:
            folders.add(path)
    return folders


def find_folders(
    roots: Iterable[Path], in_use: Collection[str], wanted: Collection[tuple[Path, str]]
) -> WatchedFolders:
    """Walk the roots, but not what Git ignores or tools fill.

    The folders `in_use` are entered in any case, and so are ignored ones that a `wanted` pattern
    may match in.
    """
    found = WatchedFolders()
    for root in roots:
        level = [str(root)] if root.is_dir() else []
        while level:
            found.entered.update(level)
            below = [path for folder in level for path in _subfolders(folder)]
            level = [path for path in below if path in in_use]
            doubtful = {}
            for path in below:
                if path in in_use:
                    continue
                if any(_may_match(path, *pattern) for pattern in wanted):
                    level.append(path)
                elif not _is_tools(path):
                    doubtful[Path(path).relative_to(root).as_posix()] = path
            ignored = ignored_files(root, doubtful) if doubtful else set()
            level += [path for name, path in doubtful.items() if name not in ignored]
            found.passed.update(below)
    found.passed -= found.entered
    return found


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if is_real_folder(entry)]
    except OSError:
        return []


def _is_tools(folder: str) -> bool:
    if os.path.basename(folder) in TOOLS_FOLDERS:
        return True
    return any(os.path.exists(os.path.join(folder, mark)) for mark in _MARKS_OF_TOOLS)


def _may_match(folder: str, start: Path, pattern: str) -> bool:
    """Whether a file below `folder` may match the pattern. A `**` leads into no tool's folder."""
    if not Path(folder).is_relative_to(start):
        return False
    wanted = [part for part in pattern.split("/") if part not in ("", ".")]
    for name, part in zip(Path(folder).relative_to(start).parts, wanted, strict=False):
        if part == "**":
            return not _is_tools(folder)
        if not matches_path(part, name):
            return False
    return True


def files_of_git(roots: Iterable[Path]) -> set[Path]:
    """The files outside these folders that decide what Git ignores in them, or show its state."""
    files: set[Path] = set()
    tops = set()
    for root in roots:
        files.update(folder / ".git" / "HEAD" for folder in (root, *root.parents))  # `git init`
        if top := repository_top(root):
            tops.add(top)
            above = [folder for folder in root.parents if folder.is_relative_to(top)]
            files.update(folder / ".gitignore" for folder in above)
    for top in tops:
        with suppress(SamerunError, OSError):  # the run reports what is wrong with Git
            asked = [word for name in (*_OF_GIT, *_GITS_RULES) for word in ("--git-path", name)]
            names = decode_names(git(top, "rev-parse", *asked)).splitlines()
            own_rules = git(top, "config", "--path", "core.excludesFile", allowed=1)
            settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
            names.append(decode_names(own_rules).strip() or f"{settings}/git/ignore")
            files.update(top / name for name in names)
    return files
