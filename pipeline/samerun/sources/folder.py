"""Copy files from the user's folders into trees.

Files that Git ignores are read only if the plan names them in `artifacts` or `wheels`.
"""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.core.patterns import matches_path, select_paths
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.sources.edits import hidden_from_git, work_tree
from samerun.sources.git import git, repository_top
from samerun.sources.links import follow_link
from samerun.sources.shape import check_links, check_names, check_size, leaving_links, lfs_pointers
from samerun.store.tree import Link, Spool, Tree, folders_of, read_chunks

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_LITTER = re.compile(r"(^|/)(__pycache__/|\.#)")  # bytecode, and Emacs's lock links
_LOG_NAME = re.compile(r"(^|/)(nohup\.out|typescript|logs?\.txt|[^/]*\.log(\.\d+)?)$")
_UNFOLLOWED = (
    "Such a link is followed only if it is relative, and leads to files that the same repository "
    "tracks. Add those to Git, or replace the link, or leave it out."
)
_Rules = tuple[str, "GitIgnoreSpec"]  # a .gitignore, and the folder that it lies in


def in_git(folder: Path) -> bool:
    """Whether `folder` is inside a Git work tree."""
    return repository_top(folder) is not None


def visible_files(root: Path, patterns: Sequence[str]) -> list[str]:
    """List the files that `patterns` would bring into a cell, without reading them."""
    known = _ask_git(root) if in_git(root) else None
    return [
        path
        for pattern in patterns
        for path in select_paths(pattern, _walk(root, pattern) if known is None else known)
    ]


def ignored_files(root: Path, paths: Iterable[str]) -> set[str]:
    """Those of these untracked files that Git would ignore, whether or not they exist."""
    is_behind_link = cache(partial(behind_link, root))
    # Git refuses to answer for a path that leads through a link.
    asked = [path for path in paths if not is_behind_link(path.rpartition("/")[0])]
    if asked and in_git(root):
        listed = os.fsencode("".join(f"./{path}\0" for path in asked))
        command = ("check-ignore", "--no-index", "-z", "--stdin")
        with suppress(SamerunError):  # a plan that reads no local file works without Git
            found = os.fsdecode(git(root, *command, stdin=listed, allowed=1))
            return {path.removeprefix("./") for path in found.split("\0")[:-1]}

    @cache
    def rules_in(below: str) -> Sequence[_Rules]:
        above = below[: below.rfind("/", 0, -1) + 1]
        return _with_rules_of(root, below, rules_in(above) if below else ())

    return {path for path in asked if _ignored(path, rules_in(path[: path.rfind("/") + 1]))}


def behind_link(root: Path, folder: str) -> bool:
    """Whether `folder`, or a folder between it and `root`, is a link."""
    return os.path.realpath(root / folder) != str(root.resolve() / folder)


class Folder:
    """One of the user's folders, from which files are copied into trees.

    Each file is read once, so every check sees the same bytes of it. Paths for which `skip` returns
    True are left out, and so are logs. `own_logs` are the files that samerun's output goes to.

    A link that leads out of the folder stands for the tracked files that it leads to. `followed`
    has the real path of each, from `root`, by its path through the link.
    """

    def __init__(
        self,
        root: Path,
        skip: Callable[[str], bool],
        scratch: Path,
        own_logs: Collection[str] = (),
    ) -> None:
        self.root = root
        self.in_git = in_git(root)
        self._skip = skip
        self._scratch = scratch
        self._own_logs = own_logs
        self._logs: set[str] = set()
        self._copied: Tree = {}
        self._known_to_git = _ask_git(root) if self.in_git else {}
        self.followed: dict[str, str] = {}
        self.beyond_links: list[str] = []  # the whole paths at which an edit can change those
        self._follow_links()

    def _follow_links(self) -> None:
        links = _read_links(self.root, self._known_to_git)
        if not ((leaving := leaving_links(links)) and (place := work_tree(str(self.root)))):
            return
        top, start = place
        tracked = {path for path, is_tracked in _ask_git(top).items() if is_tracked}
        all_links = _read_links(top, tracked | {start + path for path in links})
        reached = set(all_links)
        for link in leaving:
            files = follow_link(link, start, tracked, all_links)
            # The disk may lead elsewhere, if the way goes through what Git does not track.
            if files and all(_leads_to(self.root / path, top / files[path]) for path in files):
                self._known_to_git |= dict.fromkeys(files, self._known_to_git.pop(link))
                reached.update(files.values())
                for path, file in files.items():
                    self.followed[path] = os.path.relpath(top / file, self.root.resolve())
        self.beyond_links = [f"{top}/{path}" for path in reached | folders_of(reached)]

    def _real(self, path: str) -> str:
        return self.followed.get(path, path)

    def untracked(self, tree: Iterable[str]) -> list[str]:
        """Return the paths in `tree` that Git does not track. Outside Git, that is all of them."""
        return [path for path in tree if not self._known_to_git.get(path)]

    def ignored(self, paths: Iterable[str]) -> list[str]:
        """Those of these files on disk that Git ignores. samerun's own are not among them."""
        known = self._known_to_git.keys() | folders_of(self.followed)
        unknown = [path for path in paths if path not in known and not self._skip(path)]
        if not self.in_git:
            unknown = sorted(ignored_files(self.root, unknown))
        return [path for path in unknown if path not in self._own_logs]

    def left_out_logs(self) -> set[str]:
        """The files that no copy got because of their names. A test may need one."""
        return self._logs - self._copied.keys()

    def hidden(self) -> dict[str, str]:
        """The copied files whose content Git does not hold, each with the reason."""
        return hidden_from_git(self.root, self._copied)

    def copy(self, patterns: Sequence[str], origin: str, exclude: Sequence[str] = ()) -> Tree:
        """Copy the files that match `patterns` and not `exclude`. Errors call them `origin`."""
        return self.copy_paths(self.select(patterns, origin, exclude), origin)

    def select(self, patterns: Sequence[str], origin: str, exclude: Sequence[str] = ()) -> set[str]:
        """The paths that `copy` would copy."""
        return {
            path
            for pattern in patterns
            for path in self._select(pattern, origin)
            if not any(matches_path(unwanted, path) for unwanted in exclude)
        }

    def copy_paths(self, wanted: Iterable[str], origin: str) -> Tree:
        """Copy these very files, even those that Git ignores."""
        paths = sorted(wanted)
        places = {path: f"{self.root}/{self._real(path)}" for path in paths}
        fresh = {path: os.lstat(places[path]) for path in paths if path not in self._copied}
        check_size(origin, len(paths), sum(status.st_size for status in fresh.values()))
        copied: Tree = {}
        with Spool(self._scratch) as spool:
            for path, status in fresh.items():
                if stat.S_ISLNK(status.st_mode):
                    copied[path] = Link(os.readlink(places[path]))
                elif stat.S_ISREG(status.st_mode):
                    with open(places[path], "rb", buffering=0) as stream:
                        copied[path] = spool.add(read_chunks(stream), bool(status.st_mode & 0o100))
                elif stat.S_ISDIR(status.st_mode):
                    raise SamerunError(
                        f"{origin}: the submodule {path} is not checked out.",
                        "Run `git submodule update --init --recursive`, or leave it out.",
                    )
                else:
                    raise SamerunError(f"{origin}: {path} is not a plain file.", "Leave it out.")
        if pointers := list(lfs_pointers(copied)):
            raise SamerunError(
                f"{origin} has a Git LFS pointer in place of a file: {short_list(pointers)}.",
                "Run `git lfs pull`, or leave it out.",
            )
        self._copied |= copied
        tree = {path: self._copied[path] for path in paths}
        check_names(origin, tree, "Rename or replace it, or leave it out.")
        check_links(origin, tree, _UNFOLLOWED)
        return tree

    def _select(self, pattern: str, origin: str) -> list[str]:
        candidates = self._known_to_git if self.in_git else _walk(self.root, pattern)
        matching = select_paths(pattern, candidates)
        found = [path for path in matching if not self._skip(self._real(path))]
        if found := self._without_logs(found):
            return found
        path = self.root / pattern
        if os.path.lexists(path) and os.path.realpath(path.parent) == str(path.parent):
            raise SamerunError(
                f"{origin}: {pattern} holds only what Git ignores or samerun writes.",
                "If such a file belongs in a cell, stop ignoring it, or list it in a snapshot's "
                "`artifacts`.",
            )
        raise SamerunError(
            f"{origin}: {pattern} matches no file in {self.root}.",
            "Check its spelling and letter case. Paths start at the plan's folder, and do not "
            "lead through links.",
        )

    def _without_logs(self, paths: Sequence[str]) -> list[str]:
        """Drop the logs, which grow while cells run, from what one pattern matches.

        A log is an untracked file that takes samerun's output, or is named like a log. Outside Git,
        where data is untracked too, the name counts only in the top folder.
        """
        own, named = set(), set()
        for path in self.untracked(paths):
            if path in self._own_logs:
                own.add(path)
            elif _LOG_NAME.search(path) and (self.in_git or "/" not in path):
                named.add(path)
        self._logs |= named
        others = [path for path in paths if path not in own and path not in named]
        return others or sorted(named)  # a pattern that matches nothing else asks for them


def _leads_to(path: Path, file: Path) -> bool:
    return os.path.exists(path) and os.path.realpath(path) == str(file)


def _read_links(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """The target of each link among `paths`."""
    links = {}
    for path in paths:
        with suppress(OSError):  # it is no link
            links[path] = os.readlink(f"{root}/{path}")
    return links


def _ask_git(root: Path) -> dict[str, bool]:
    """Map every file that exists and is not ignored to whether Git tracks it."""
    listing = git(root, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    files: dict[str, bool] = {}
    # Git still lists the files of a folder that a link has replaced.
    is_behind_link = cache(partial(behind_link, root))
    rows = os.fsdecode(listing).split("\0")[:-1]
    virtualenvs = tuple(
        row[2:].removesuffix("pyvenv.cfg")
        for row in rows
        if row[0] == "?" and row.endswith("/pyvenv.cfg")
    )
    for row in rows:
        tracked, path = row[0] != "?", row[2:].rstrip("/")
        is_litter = not tracked and (path.startswith(virtualenvs) or _LITTER.search(path))
        if is_litter or is_behind_link(path.rpartition("/")[0]):
            continue
        try:
            is_folder = stat.S_ISDIR(os.lstat(f"{root}/{path}").st_mode)
        except (FileNotFoundError, NotADirectoryError):
            continue
        if is_folder and (root / path / ".git").exists():
            inner = _ask_git(root / path)
            files |= {f"{path}/{name}": tracked and known for name, known in inner.items()}
        elif not (is_folder and any((root / path).iterdir())):
            files[path] = tracked
    return files


def _walk(root: Path, pattern: str, below: str = "", rules: Sequence[_Rules] = ()) -> Iterator[str]:
    """Yield the files that may match `pattern`, for a folder that is not in Git.

    .gitignore files still apply. A hidden file is included only if `pattern` spells out its dot.
    """
    rules = _with_rules_of(root, below, rules)
    wanted = [part for part in pattern.split("/") if part != "."]
    depth = below.count("/")
    fixed = depth < len(wanted) and "**" not in wanted[: depth + 1]
    for entry in os.scandir(root / below):
        if fixed and not matches_path(wanted[depth], entry.name):
            continue
        hidden = entry.name.startswith(".")
        asked_for = any(part.startswith(".") and matches_path(part, entry.name) for part in wanted)
        is_folder = entry.is_dir(follow_symlinks=False)
        path = below + entry.name + ("/" if is_folder else "")
        if entry.name == "__pycache__" or (hidden and not asked_for) or _ignored(path, rules):
            continue
        yield from _walk(root, pattern, path, rules) if is_folder else [path]


def _with_rules_of(root: Path, below: str, rules: Sequence[_Rules]) -> Sequence[_Rules]:
    """The rules of the .gitignore in the folder `below`, if it has one, and then `rules`."""
    if not os.path.isfile(file := root / below / ".gitignore"):
        return rules
    from pathspec import GitIgnoreSpec  # noqa: PLC0415 (slow, and needed only outside Git)

    lines = file.read_text("utf-8-sig", "replace").splitlines()
    return [(below, GitIgnoreSpec.from_lines(lines)), *rules]


def _ignored(path: str, rules: Sequence[_Rules]) -> bool:
    """Whether `path` is ignored. The deepest .gitignore that has a matching rule decides."""
    verdicts = (spec.check_file(path.removeprefix(folder)).include for folder, spec in rules)
    return next((verdict for verdict in verdicts if verdict is not None), False)
