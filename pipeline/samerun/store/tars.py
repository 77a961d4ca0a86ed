"""Write a tree as a tar whose bytes are the same on every host."""

import tarfile
from collections.abc import Iterator, Mapping, Sequence

from samerun.store.tree import File, Link, folders_of

FILE_TIME = 946684800  # 2000-01-01: ZIP, which some tests write, knows no time before 1980


def folder_mode(path: str) -> int:
    return 0o1777 if path in ("tmp", "var/tmp") else 0o755


def tar_chunks(
    tree: Mapping[str, File | Link | bytes],
    folders: Sequence[str] = (),
    offsets: dict[str, int] | None = None,
) -> Iterator[bytes]:
    """A tar that depends on nothing but the tree. `offsets` learns where each file's bytes lie."""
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
