"""Split a tree into pieces for sending, and join them again.

Each piece is known by its hash, so a worker that already has one is not sent it again.
"""

from collections.abc import Iterable
from pathlib import Path

from samerun.runtime.frames import file_frames, header, read_frame
from samerun.store.tree import File, Link, Spool, Tree, read_exactly


def pack(tree: Tree, scratch: Path) -> list[File]:
    """Serialise `tree` into pieces, most of them between one and two MiB."""
    with Spool(scratch) as spool:
        pieces = [spool.add(piece) for piece in file_frames(tree)]
        return [*pieces, spool.add(header(kind="end"))]


def unpack(pieces: Iterable[bytes], scratch: Path) -> Tree:
    """Rebuild a tree from the pieces that `pack` made, which must be given in order."""
    with Spool(scratch) as spool:
        whole = spool.add(pieces)
    tree: Tree = {}
    with open(whole.holder, "rb") as stream, Spool(scratch) as spool:
        while (frame := read_frame(stream)).path:
            content = read_exactly(stream, frame.size)
            tree[frame.path] = (
                Link(frame.target) if frame.target else spool.add(content, frame.executable)
            )
    whole.holder.unlink()
    return tree
