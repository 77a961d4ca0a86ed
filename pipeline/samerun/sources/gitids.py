"""Compute the ids that Git would give a tree and its files, to compare with a repository."""

from collections import defaultdict

from samerun.core.formats.digests import git_object_id
from samerun.store.tree import File, Link, Tree, folders_of


def blob_id(node: File | Link) -> str:
    """Return Git's id for a file's content or a link's target, as `git hash-object` does."""
    if isinstance(node, Link):
        target = node.target.encode(errors="surrogateescape")
        return git_object_id("blob", len(target), [target])
    return git_object_id("blob", node.size, node.chunks())


def tree_id(tree: Tree) -> str:
    """Return Git's id for the whole tree, as `git write-tree` does."""
    # Git sorts a folder as if its name ended in a slash.
    listings: defaultdict[str, list[tuple[bytes, bytes]]] = defaultdict(list)

    def enter(path: str, mode: str, object_id: str, suffix: str = "") -> None:
        folder, _, name = path.rpartition("/")
        entry = f"{mode} {name}\0".encode() + bytes.fromhex(object_id)
        listings[folder].append(((name + suffix).encode(), entry))

    def close(folder: str) -> str:
        entries = b"".join(entry for _, entry in sorted(listings[folder]))
        return git_object_id("tree", len(entries), [entries])

    for path, node in tree.items():
        mode = "120000" if isinstance(node, Link) else "100755" if node.executable else "100644"
        enter(path, mode, blob_id(node))
    for folder in sorted(folders_of(tree), key=len, reverse=True):
        enter(folder, "40000", close(folder), "/")
    return close("")
