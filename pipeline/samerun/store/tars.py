"""Write a tree as a tar whose bytes are the same on every host."""

import tarfile
from collections.abc import Iterator, Mapping, Sequence

from samerun.store.tree import File, Link, folders_of

FILE_TIME = 946684800  # 2000-01-01, since some tests write ZIPs, which need 1980 or later


def folder_mode(path: str) -> int:
    """Return the permissions of a folder in a tree. Only tmp and var/tmp are writable by all."""
    return 0o1777 if path in ("tmp", "var/tmp") else 0o755


def tar_chunks(
    tree: Mapping[str, File | Link | bytes],
    folders: Sequence[str] = (),
    offsets: dict[str, int] | None = None,
) -> Iterator[bytes]:
    """Yield a tar of `tree` with sorted names, and with fixed times, owners and modes.

    `folders` are included even if they are empty. If `offsets` is given, it is filled with the
    position of each file's content in the tar.
    """
    position = 0
    for path in sorted(tree.keys() | folders_of([*tree, *(f"{folder}/" for folder in folders)])):
        member = tarfile.TarInfo(path)
        member.mtime = FILE_TIME
        node = tree.get(path)
        if node is None:
            member.type, member.mode = tarfile.DIRTYPE, folder_mode(path)
        elif isinstance(node, Link):
            member.type, member.mode, member.linkname = tarfile.SYMTYPE, 0o777, node.target
        elif isinstance(node, File):
            member.size, member.mode = node.size, node.mode
        else:
            member.size = len(node)
        header = member.tobuf(tarfile.PAX_FORMAT, "utf-8")
        yield header
        position += len(header)
        if offsets is not None:
            offsets[path] = position
        if isinstance(node, File | bytes) and member.size:
            yield from [node] if isinstance(node, bytes) else node.chunks()
            if padding := -member.size % tarfile.BLOCKSIZE:
                yield bytes(padding)
            position += member.size + padding
    yield bytes(2 * tarfile.BLOCKSIZE)
