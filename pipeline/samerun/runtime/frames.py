"""Encode and decode the frames that the host exchanges with the launcher in a container.

A frame is one line of JSON, followed by `size` bytes. Frames from a container are not trusted.
"""

import json
from collections.abc import Iterator
from typing import IO, Any, Literal

from samerun.core.formats.document import Model, Size, check_path, parse
from samerun.store.tree import CHUNK, Link, Tree

_LONGEST_HEADER = 2**16
_LONGEST_PATH = 1024


class Frame(Model):
    """The header of a frame from the launcher.

    It brings a file, a link, log text, new lines of a followed file, channel data or the end.
    """

    kind: Literal["file", "link", "log", "lines", "data", "end"]
    size: Size = 0
    executable: bool = False
    sha256: str | None = None  # the sender's word, by which the launcher notices a change
    path: str | None = None
    target: str | None = None
    channel: int | None = None
    status: int | None = None
    limit: Literal["seconds", "memory_mib", "disk_mib", "log_mib", "processes"] | None = None
    complaint: str | None = None  # why the command could not start
    status_of_before: int | None = None  # of a `before` command that failed. From rules 3 on

    @property
    def has_usable_path(self) -> bool:
        """Whether `path` is a safe relative path of at most 1,024 bytes."""
        try:
            return len(check_path(self.path or "").encode()) <= _LONGEST_PATH
        except ValueError:
            return False


def header(**fields: Any) -> bytes:
    """Encode the JSON line that starts a frame."""
    return json.dumps(fields).encode() + b"\n"


def file_frames(tree: Tree) -> Iterator[bytes]:
    """Encode the tree as frames in path order, joined into large pieces to save writes."""
    pending = bytearray()
    for path, node in sorted(tree.items()):
        if isinstance(node, Link):
            pending += header(kind="link", path=path, target=node.target)
            continue
        about = {"size": node.size, "executable": node.executable, "sha256": node.sha256}
        pending += header(kind="file", path=path, **about)
        for chunk in node.chunks():
            pending += chunk
            if len(pending) >= CHUNK:
                yield bytes(pending)
                pending.clear()
    yield bytes(pending)


def read_frame(stream: IO[bytes]) -> Frame:
    """Read the next header, but not the bytes after it. Raises `EOFError` or `Malformed`."""
    line = stream.readline(_LONGEST_HEADER)
    if not line.endswith(b"\n"):
        raise EOFError
    return parse(Frame, line)
