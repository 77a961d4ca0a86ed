"""Checks on the size, names and links of a source tree, wherever it came from.

In these functions, `origin` names the tree in an error, and `next_step` is that error's advice.
"""

from collections.abc import Iterable, Iterator, Mapping

from samerun.core.formats.document import check_path
from samerun.errors import SamerunError
from samerun.store.tree import File, Link, Tree, folders_of

MAX_FILES = 500_000
MAX_BYTES = 16 * 2**30
LFS_POINTER_SIZES = range(120, 1024)

_MAX_LINK_HOPS = 40  # as in Linux
_LFS_POINTER = b"version https://git-lfs."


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
    """Do `check_names` and `check_links`."""
    check_names(origin, tree, next_step)
    check_links(origin, tree, next_step)


def check_links(origin: str, tree: Tree, next_step: str) -> None:
    """Raise if a symbolic link leads out of the tree."""
    links = {path: node.target for path, node in tree.items() if isinstance(node, Link)}
    if leaving := leaving_links(links):
        path = leaving[0]
        raise SamerunError(
            f"{origin}: the link {path} leads out of the tree, to {links[path]}.", next_step
        )


def leaving_links(links: Mapping[str, str]) -> list[str]:
    """Those of a tree's links that lead out of it. `links` has the target of each."""
    return [path for path in links if resolve_links(path, links) is None]


def lfs_pointers(tree: Tree) -> Iterator[str]:
    """Yield the paths of files that are Git LFS pointers, and not the real content."""
    for path, node in tree.items():
        if (
            isinstance(node, File)
            and node.size in LFS_POINTER_SIZES
            and node.read().startswith(_LFS_POINTER)
        ):
            yield path


def resolve_links(path: str, links: Mapping[str, str]) -> str | None:
    """Where `path` leads in a tree with these links, or None if it leads out of the tree.

    It is resolved step by step as the kernel would, since `..` after a link starts from its target.
    """
    reached: list[str] = []
    ahead = path.split("/")[::-1]
    hops = 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not reached:
                return None
            reached.pop()
        elif (target := links.get("/".join([*reached, part]))) is not None:
            if hops > _MAX_LINK_HOPS:
                return "/".join([*reached, part])  # a circle ends at one of its links
            if target.startswith("/"):
                return None
            ahead += target.split("/")[::-1]
            hops += 1
        elif part not in ("", "."):
            reached.append(part)
    return "/".join(reached)
