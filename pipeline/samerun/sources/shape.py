"""Checks on the size, names and links of a source tree, wherever it came from.

In these functions, `origin` names the tree in an error, and `next_step` is that error's advice.
"""

from collections.abc import Iterable, Iterator

from samerun.core.formats.document import check_path
from samerun.errors import SamerunError
from samerun.store.tree import File, Link, Tree, folders_of

MAX_FILES = 500_000
MAX_BYTES = 16 * 2**30

_MAX_LINK_HOPS = 40  # as in Linux
_LFS_POINTER = b"version https://git-lfs."
_LFS_POINTER_SIZES = range(120, 1024)


def check_size(origin: str, files: int, size: int) -> None:
    """Raise if a tree has too many files or bytes."""
    if files > MAX_FILES or size > MAX_BYTES:
        raise SamerunError(
            f"{origin} holds more than {MAX_FILES:,} files or {MAX_BYTES // 2**30} GiB.",
            "Use a smaller source.",
        )


def check_names(origin: str, paths: Iterable[str], next_step: str) -> None:
    """Raise if a path is invalid, or if one name is used for both a folder and a file or link."""
    paths = set(paths)
    for path in paths:
        try:
            check_path(path)
        except ValueError as error:
            raise SamerunError(f"{origin}: {error}.", next_step) from None
    if both := folders_of(paths) & paths:
        raise SamerunError(f"{origin}: {min(both)} is both a folder and a file or link.", next_step)


def check_tree(origin: str, tree: Tree, next_step: str) -> None:
    """Do `check_names`, and also raise if a symbolic link leads out of the tree."""
    check_names(origin, tree, next_step)
    for path, node in tree.items():
        if isinstance(node, Link) and _leaves(tree, path):
            raise SamerunError(
                f"{origin}: the link {path} leads out of the tree, to {node.target}.", next_step
            )


def lfs_pointers(tree: Tree) -> Iterator[str]:
    """Yield the paths of files that are Git LFS pointers, and not the real content."""
    for path, node in tree.items():
        if (
            isinstance(node, File)
            and node.size in _LFS_POINTER_SIZES
            and node.read().startswith(_LFS_POINTER)
        ):
            yield path


def _leaves(tree: Tree, path: str) -> bool:
    """Whether the link at `path` leads out of the tree.

    It is resolved step by step as the kernel would, since `..` after a link starts from its target.
    """
    reached: list[str] = []
    ahead = path.split("/")[::-1]
    hops = 0
    while ahead and hops <= _MAX_LINK_HOPS:
        part = ahead.pop()
        if part == "..":
            if not reached:
                return True
            reached.pop()
        elif isinstance(node := tree.get("/".join([*reached, part])), Link):
            if node.target.startswith("/"):
                return True
            ahead += node.target.split("/")[::-1]
            hops += 1
        elif part not in ("", "."):
            reached.append(part)
    return False
