"""Hold a copy of a checkout's files against a commit.

`git status` would not do. It looks at the files as they are now, and passes over those that are
marked `assume-unchanged`.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from samerun.core.formats.digests import git_object_id
from samerun.sources.git import GitFailed, git
from samerun.store.tree import File, Link, Tree

_PATHS_AT_ONCE = 200


class Committed(NamedTuple):
    """A file in a commit."""

    mode: str
    blob: str
    folder: Path  # a folder of its repository, which may be a submodule
    path: str  # from that folder


def committed_files(folder: Path, commit: str) -> dict[str, Committed]:
    """The commit's files below `folder`, with those of the submodules that are checked out."""
    files: dict[str, Committed] = {}
    for row in os.fsdecode(git(folder, "ls-tree", "-r", "-z", commit)).split("\0")[:-1]:
        facts, _, path = row.partition("\t")
        mode, kind, blob = facts.split()
        inner = {"": Committed(mode, blob, folder, path)}
        # A submodule that is gone, or lacks that commit, stays one entry, which no copy has.
        if kind == "commit" and (folder / path / ".git").exists():
            with suppress(GitFailed):
                inner = {f"/{k}": each for k, each in committed_files(folder / path, blob).items()}
        files |= {path + below: each for below, each in inner.items()}
    return files


def is_unedited(copy: Tree, committed: Mapping[str, Committed]) -> bool:
    """Whether committing `copy` would give exactly `committed`."""
    if copy.keys() != committed.keys():
        return False
    is_set = cache(_is_set)
    doubtful: dict[Path, list[tuple[Committed, File]]] = {}
    for path, node in copy.items():
        due = committed[path]
        if isinstance(node, Link):
            target = git(due.folder, "cat-file", "blob", due.blob) if due.mode == "120000" else b""
            if os.fsdecode(target) != node.target:
                return False
        elif due.mode != ("100755" if node.executable else "100644") and is_set(
            due.folder, "core.symlinks" if due.mode == "120000" else "core.fileMode"
        ):
            return False
        elif git_object_id("blob", node.size, node.chunks()) != due.blob:
            doubtful.setdefault(due.folder, []).append((due, node))
    return all(
        _are_converted(repository, files[start : start + _PATHS_AT_ONCE])
        for repository, files in doubtful.items()
        for start in range(0, len(files), _PATHS_AT_ONCE)
    )


def _is_set(folder: Path, setting: str) -> bool:
    return git(folder, "config", "--type=bool", "--default=true", setting).strip() == b"true"


def _are_converted(folder: Path, files: list[tuple[Committed, File]]) -> bool:
    """Whether these differ from their blobs only as Git converts them, by line ends or LFS."""
    try:
        for due, copy in files:
            with open(folder / due.path, "rb") as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() != copy.sha256:
                    return False
        paths = [due.path for due, _ in files]
        # Another filter, such as one that strips notebooks, hides what the copy really holds.
        filters = git(folder, "check-attr", "-z", "filter", "--", *paths).split(b"\0")[2::3]
        if not {b"unspecified", b"unset", b"lfs"}.issuperset(filters):
            return False
        blobs = git(folder, "hash-object", "--", *paths).decode().split()
    except (OSError, GitFailed):
        return False
    return blobs == [due.blob for due, _ in files]
