"""Copy files from the user's folders into trees.

Files that Git ignores are read only if the plan names them in `artifacts` or `wheels`.
"""

import os
import posixpath
import re
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.core.formats.sealing import nfc
from samerun.core.patterns import matches_path, select_paths
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.host.git_defaults import composes_names
from samerun.host.links import is_link, is_link_status, is_real_folder, read_link
from samerun.host.names import folded
from samerun.host.paths import decode_names, inside
from samerun.host.permissions import has_executable_bits, looks_executable
from samerun.sources.copies import Copies
from samerun.sources.edits import hidden_from_git
from samerun.sources.git import git, repository_top
from samerun.sources.links import follow_link
from samerun.sources.listing import Listed, behind_link, exists_as_spelled, is_one_file, list_files
from samerun.sources.shape import check_links, check_names, check_size, leaving_links, lfs_pointers
from samerun.sources.work_trees import WorkTree, tracked_folder, work_tree
from samerun.store.stamps import Stamp
from samerun.store.tree import File, Link, Spool, Tree, files_of, folders_of, read_file

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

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
    known = list_files(root) if in_git(root) else None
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
            found = decode_names(git(root, *command, stdin=listed, allowed=1))
            return {path.removeprefix("./") for path in found.split("\0")[:-1]}

    @cache
    def rules_in(below: str) -> Sequence[_Rules]:
        above = below[: below.rfind("/", 0, -1) + 1]
        return _with_rules_of(root, below, rules_in(above) if below else ())

    return {path for path in asked if _ignored(path, rules_in(path[: path.rfind("/") + 1]))}


class Folder:
    """One of the user's folders, from which files are copied into trees.

    Each file is read once, so every check sees the same bytes of it. Paths for which `skip` returns
    True are left out, and so are logs. `own_logs` are the files that samerun's output goes to.
    A file is not read at all if `copies` has an earlier copy, and it has not changed since.

    A link that leads out of the folder stands for the tracked files that it leads to. `followed`
    has the real path of each, from `root`, by its path through the link.

    A copy has the names, line ends, executable bits and links of a checkout on Linux.
    """

    def __init__(
        self,
        root: Path,
        skip: Callable[[str], bool],
        scratch: Path,
        own_logs: Collection[str] = (),
        copies: Copies | None = None,
    ) -> None:
        self.root = root
        self.in_git = in_git(root)
        self._skip = skip
        self._scratch = scratch
        self._own_logs = own_logs
        self._copies = copies or Copies(scratch)
        self._logs: set[str] = set()
        self._copied: Tree = {}
        self._listed_ns = time.time_ns()
        self._known_to_git = list_files(root) if self.in_git else {}
        self._places: dict[str, str] = {}  # of files that Git does not list
        self.followed: dict[str, str] = {}
        self._beyond_links: list[str] = []  # the whole paths at which an edit can change those
        self._follow_links()

    def _follow_links(self) -> None:
        links = _links_among(self._known_to_git)
        if not ((leaving := leaving_links(links)) and (place := work_tree(self.root))):
            return
        top, start = place
        start = tracked_folder(top, start)
        tracked = {path: file for path, file in list_files(top).items() if file.is_tracked}
        all_links = _links_among(tracked) | {start + path: links[path] for path in links}
        reached = set(all_links)
        for link in leaving:
            files, own = follow_link(link, start, tracked, all_links), self._known_to_git[link]
            # The disk may lead elsewhere, if the way goes through what Git does not track.
            if files and all(
                _leads_to(own, path[len(link) :], tracked[files[path]]) for path in files
            ):
                del self._known_to_git[link]
                reached.update(files.values())
                for path, file in files.items():
                    self._known_to_git[path] = tracked[file]._replace(is_tracked=own.is_tracked)
                    self.followed[path] = posixpath.relpath(f"/{file}", f"/{start}")
        self._beyond_links = [f"{top}/{path}" for path in reached | folders_of(reached)]

    def deciding_paths(self) -> list[str]:
        """The whole paths outside a copy at which an edit can change it, such as Git's settings."""
        paths = list(self._beyond_links)
        for checkout in self._checkouts:
            paths += checkout.deciding_files()
        return paths

    @cached_property
    def _checkouts(self) -> set[WorkTree]:
        return {file.checkout for file in self._known_to_git.values()}

    @property
    def converts_line_ends(self) -> bool:
        """Whether the line ends of any file here may depend on the host."""
        return any(checkout.converts_line_ends for checkout in self._checkouts)

    def place(self, path: str) -> str:
        """The whole path on disk of a file that is or would be copied."""
        if listed := self._known_to_git.get(path):
            return listed.place
        return self._places.get(path) or f"{self.root}/{path}"

    def _named(self, on_disk: Iterable[str]) -> list[str]:
        """The names in a tree of files that Git does not list, as if it did."""
        if not composes_names():
            return list(on_disk)
        places = {nfc(path): f"{self.root}/{path}" for path in on_disk}
        self._places |= places
        return list(places)

    def _real(self, path: str) -> str:
        return self.followed.get(path, path)

    def untracked(self, tree: Iterable[str]) -> list[str]:
        """Return the paths in `tree` that Git does not track. Outside Git, that is all of them."""
        known = self._known_to_git
        return [path for path in tree if not (path in known and known[path].is_tracked)]

    def ignored(self, paths: Iterable[str]) -> list[str]:
        """Those of these files on disk that Git ignores. samerun's own are not among them."""
        known = self._known_to_git.keys() | folders_of(self.followed)
        respelled = {folded(path): path for path in known}
        unknown = []
        for path in self._named(paths):
            twin = respelled.get(folded(path))
            is_known = path in known or (twin and is_one_file(self.root, twin, path))
            if not (is_known or self._skip(path)):
                unknown.append(path)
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
        paths: set[str] = set()
        for pattern in patterns:
            paths.update(self._select(pattern, origin))
        for unwanted in exclude:
            paths.difference_update(select_paths(unwanted, paths))
        return paths

    def copy_paths(self, wanted: Iterable[str], origin: str) -> Tree:
        """Copy these very files, even those that Git ignores."""
        paths = sorted(wanted)
        fresh = [path for path in paths if path not in self._copied]
        self._require_own_entries(fresh, origin)
        statuses = {path: self._status(path) for path in fresh}
        check_size(origin, len(paths), sum(status.st_size for status in statuses.values()))
        copied: Tree = {}
        read_now: dict[str, tuple[Stamp, File]] = {}
        with Spool(self._scratch) as spool:
            for path, status in statuses.items():
                place = self.place(path)
                if link := self._link(path, status, origin):
                    copied[path] = link
                    continue
                stamp = Stamp.of_status(place, status)
                executable = self._is_executable(path, status)
                file = self._copies.find(place, stamp)
                if not file or file.executable != executable:
                    file = spool.add(read_file(place, status.st_size), executable)
                    read_now[path] = stamp, file
                copied[path] = file
        copied |= self._as_on_linux(files_of(copied))
        if pointers := list(lfs_pointers({path: copied[path] for path in read_now})):
            raise SamerunError(
                f"{origin} has a Git LFS pointer in place of a file: {short_list(pointers)}.",
                "Run `git lfs pull`, or leave it out.",
            )
        for path, (stamp, file) in read_now.items():
            self._copies.keep(self.place(path), stamp, file, self._listed_ns)
        self._copied |= copied
        tree = {path: self._copied[path] for path in paths}
        check_names(origin, tree, "Rename or replace it, or leave it out.")
        check_links(origin, tree, _UNFOLLOWED)
        return tree

    def _status(self, path: str) -> os.stat_result:
        listed = self._known_to_git.get(path)
        return (listed and listed.status) or os.lstat(self.place(path))

    def _require_own_entries(self, paths: Iterable[str], origin: str) -> None:
        for path in paths:
            if (listed := self._known_to_git.get(path)) and listed.fault:
                raise SamerunError(
                    f"{origin}: Git tracks {path}, which the disk of {self.root} cannot hold: "
                    f"{listed.fault}.",
                    "Rename it in the repository, exclude it, or clone to a disk of Linux or WSL.",
                )

    def _link(self, path: str, status: os.stat_result, origin: str) -> Link | None:
        """The link that `path` is, or None for a plain file. Raises for anything else."""
        if is_link_status(status):
            return Link(read_link(self.place(path)))
        if stat.S_ISDIR(status.st_mode):
            raise SamerunError(
                f"{origin}: the submodule {path} is not checked out.",
                "Run `git submodule update --init --recursive`, or leave it out. For a snapshot, "
                "add it to `exclude`.",
            )
        if not stat.S_ISREG(status.st_mode):
            raise SamerunError(f"{origin}: {path} is not a plain file.", "Leave it out.")
        listed = self._known_to_git.get(path)
        target = listed.checkout.link_in_file(listed.name, listed.place) if listed else None
        return None if target is None else Link(target)

    def _is_executable(self, path: str, status: os.stat_result) -> bool:
        listed = self._known_to_git.get(path)
        if listed and not listed.checkout.has_modes:
            return listed.checkout.mode_of(listed.name) == "100755"
        return looks_executable(status)

    def _as_on_linux(self, files: Mapping[str, File]) -> Tree:
        """Those of these fresh copies that a checkout on Linux would have otherwise."""
        changed: Tree = {}
        unlisted = {path: file for path, file in files.items() if path not in self._known_to_git}
        is_suspect = all(file.executable for file in unlisted.values())
        if unlisted and not has_executable_bits(self.root, is_suspect):
            changed |= {path: replace(file, executable=False) for path, file in unlisted.items()}
        by_checkout: dict[WorkTree, dict[str, str]] = {}  # the name there of each path
        for path in files:
            if (listed := self._known_to_git.get(path)) and listed.checkout.converts_line_ends:
                by_checkout.setdefault(listed.checkout, {})[path] = listed.name
        for checkout, names in by_checkout.items():
            by_name = {name: files[path] for path, name in names.items()}
            undone = checkout.undo_line_ends(by_name, self._scratch)
            changed |= {path: undone[name] for path, name in names.items() if name in undone}
        return changed

    def _select(self, pattern: str, origin: str) -> list[str]:
        candidates = self._known_to_git if self.in_git else self._named(_walk(self.root, pattern))
        matching = select_paths(pattern, candidates)
        found = [path for path in matching if not self._skip(self._real(path))]
        if found := self._without_logs(found):
            return found
        path = inside(self.root, pattern, f"{origin}: a pattern")
        if exists_as_spelled(self.root, pattern) and path.parent.resolve() == path.parent:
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


def _leads_to(link: Listed, below: str, file: Listed) -> bool:
    """Whether the way through `link` ends at `file` on disk too, if the disk has such a way."""
    if not is_link(link.place):
        return True
    path = link.place + below
    return os.path.exists(path) and os.path.realpath(path) == os.path.realpath(file.place)


def _links_among(files: Mapping[str, Listed]) -> dict[str, str]:
    return {path: file.link for path, file in files.items() if file.link is not None}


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
        is_folder = is_real_folder(entry)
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
