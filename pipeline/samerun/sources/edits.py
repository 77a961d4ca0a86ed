"""Hold a copy of a checkout's files against what Git holds.

`git status` would not do. It looks at the files as they are now, and passes over those that are
marked `assume-unchanged`.
"""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from samerun.core.formats.digests import git_object_id
from samerun.host.paths import decode_names
from samerun.sources.git import GitFailed, git
from samerun.sources.links import follow_link
from samerun.sources.shape import leaving_links, resolve_links
from samerun.sources.single_files import read_as_on_linux
from samerun.sources.work_trees import WorkTree, tracked_folder, work_tree
from samerun.store.tree import File, Link, Tree

_PATHS_AT_ONCE = 100  # a command line on Windows holds 32,767 characters
_PLAIN_FILTERS = {"unspecified", "unset", "lfs"}  # with these, the repository has the very content


class Committed(NamedTuple):
    """A file in a commit, or in the index."""

    mode: str
    blob: str
    folder: Path  # a folder of its repository, which may be a submodule
    path: str  # from that folder


def committed_files(folder: Path, commit: str) -> dict[str, Committed]:
    """The commit's files below `folder`, with those of the submodules that are checked out."""
    files: dict[str, Committed] = {}
    top, start = work_tree(folder) or (folder, "")
    start = tracked_folder(top, start)
    listed = git(top, "ls-tree", "-r", "-z", commit, "--", *([f"./{start}"] if start else []))
    for row in decode_names(listed).split("\0")[:-1]:
        facts, _, path = row.partition("\t")
        path = path.removeprefix(start)
        mode, kind, blob = facts.split()
        inner = {"": Committed(mode, blob, folder, path)}
        # A submodule that is gone, or lacks that commit, stays one entry, which no copy has.
        if kind == "commit" and (folder / path / ".git").exists():
            with suppress(GitFailed):
                inner = {f"/{k}": each for k, each in committed_files(folder / path, blob).items()}
        files |= {path + below: each for below, each in inner.items()}
    return files


def committed_through_links(folder: Path, commit: str) -> dict[str, Committed]:
    """Like `committed_files`, with the links that lead out of `folder` followed in the commit."""
    top, start = work_tree(folder) or (folder, "")
    start = tracked_folder(top, start)
    every, links = committed_files(top, commit), {}
    for path, file in every.items():
        if file.mode == "120000":
            links[path] = decode_names(git(file.folder, "cat-file", "blob", file.blob))
    files = {path[len(start) :]: file for path, file in every.items() if path.startswith(start)}
    own_links = {path: links[start + path] for path in files if start + path in links}
    for link in leaving_links(own_links):
        if reached := follow_link(link, start, every, links):
            del files[link]
            files |= {path: every[target] for path, target in reached.items()}
    return files


def first_edit(copy: Tree, committed: Mapping[str, Committed]) -> str | None:
    """A path at which committing `copy` would not give `committed`, or None if there is none."""
    if one_sided := copy.keys() ^ committed.keys():
        return min(one_sided)
    doubtful: dict[Path, dict[str, tuple[Committed, File]]] = {}
    for path, node in copy.items():
        due = committed[path]
        if isinstance(node, Link):
            target = git(due.folder, "cat-file", "blob", due.blob) if due.mode == "120000" else b""
            if decode_names(target) != node.target:
                return path
        elif due.mode != ("100755" if node.executable else "100644"):
            return path
        elif git_object_id("blob", node.size, node.chunks()) != due.blob:
            doubtful.setdefault(due.folder, {})[path] = (due, node)
    for repository, files in doubtful.items():
        paths = list(files)
        for start in range(0, len(paths), _PATHS_AT_ONCE):
            batch = paths[start : start + _PATHS_AT_ONCE]
            if not _are_converted(repository, [files[path] for path in batch]):
                edited = (path for path in batch if not _are_converted(repository, [files[path]]))
                return next(edited, batch[0])
    return None


def hidden_from_git(root: Path, copy: Tree) -> dict[str, str]:
    """The tracked files whose content Git neither holds nor shows as an edit, each with the reason.

    `copy` has files from below `root`. Each is held against the index of its own repository.
    """
    top_of, checkout_at = cache(work_tree), cache(WorkTree)
    # The paths in `copy`, by their paths there. Through links, one file may have several.
    by_repository: dict[Path, dict[str, list[str]]] = {}
    for path, node in copy.items():
        file = os.path.join(root, path)
        if isinstance(node, File) and os.path.islink(file):
            file = os.path.realpath(file)
        folder, name = os.path.split(file)
        place = top_of(folder)
        if place and isinstance(node, File) and not checkout_at(place[0]).has_links:
            checkout = checkout_at(place[0])
            if target := resolve_links(checkout.spelled(place[1] + name), checkout.links_in_files):
                folder, name = os.path.split(checkout.top / target)
                place = top_of(folder)
        if place:
            top, below = place
            name = checkout_at(top).spelled(below + name)
            by_repository.setdefault(top, {}).setdefault(name, []).append(path)
    hidden = {}
    for top, paths in by_repository.items():
        for staged, reason in _unwatched(top, paths):
            for path in paths[staged.path]:
                if not _is_held(staged, copy[path]):
                    hidden[path] = reason
    return hidden


def _unwatched(top: Path, paths: Collection[str]) -> Iterator[tuple[Committed, str]]:
    """The index's entries for those `paths` that `git status` does not compare as they are."""
    asked = b"".join(os.fsencode(path) + b"\0" for path in paths)
    words = decode_names(git(top, "check-attr", "-z", "--stdin", "filter", stdin=asked)).split("\0")
    filters = dict(zip(words[:-1:3], words[2::3], strict=True))
    for row in decode_names(git(top, "ls-files", "-z", "-v", "--stage")).split("\0")[:-1]:
        facts, _, path = row.partition("\t")
        if path not in filters:
            continue
        tag, mode, blob, _ = facts.split()
        staged = Committed(mode, blob, top, path)
        if filters[path] not in _PLAIN_FILTERS and mode != "120000":
            yield staged, f"it has the filter {filters[path]}"
        elif tag in "Ss":
            yield staged, "it is marked skip-worktree"
        elif tag.islower():
            yield staged, "it is marked assume-unchanged"


def _is_held(staged: Committed, node: File | Link) -> bool:
    if isinstance(node, Link):
        return git(staged.folder, "cat-file", "blob", staged.blob) == os.fsencode(node.target)
    is_same = git_object_id("blob", node.size, node.chunks()) == staged.blob
    return is_same or _are_converted(staged.folder, [(staged, node)])


def _are_converted(folder: Path, files: list[tuple[Committed, File]]) -> bool:
    """Whether these differ from their blobs only as Git converts them, by line ends or LFS."""
    try:
        for due, copy in files:
            with open(folder / due.path, "rb") as stream:
                is_copy = hashlib.file_digest(stream, "sha256").hexdigest() == copy.sha256
            if not is_copy and read_as_on_linux(folder / due.path) != copy.read():
                return False
        paths = [due.path for due, _ in files]
        # Another filter, such as one that strips notebooks, hides what the copy really holds.
        listed = decode_names(git(folder, "check-attr", "-z", "filter", "--", *paths))
        if not _PLAIN_FILTERS.issuperset(listed.split("\0")[2::3]):
            return False
        blobs = git(folder, "hash-object", "--", *paths).decode().split()
    except (OSError, GitFailed):
        return False
    return blobs == [due.blob for due, _ in files]
