"""Encode and decode the frames that the host exchanges with the launcher in a container.

A frame is one line of JSON, followed by `size` bytes. Frames from a container are not trusted.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Literal

from samerun.core.formats.document import Model, Size, check_path, parse
from samerun.core.formats.verdict import Limits
from samerun.core.judge.evidence import CellError, ErrorKind
from samerun.image.oci import Image
from samerun.runtime.protocol import Container, Runtime
from samerun.store.tree import CHUNK, Link, Tree

_LONGEST_HEADER = 2**16
_LONGEST_PATH = 1024
_LIMIT_WORDS = {
    "seconds": "it timed out after {} s (`timeout`)",
    "memory_mib": "it used more than {} MiB of memory (`memory_mib`)",
    "disk_mib": "its files grew past {} MiB (`disk_mib`)",
    "log_mib": "it printed more than {} MiB (`log_mib`)",
    "processes": "it ran more than {} processes and threads (`processes`)",
}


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


def launch_fields(
    command: list[str], environment: dict[str, str], limits: Limits, runtime: Runtime
) -> dict[str, Any]:
    """What the launcher needs to start a command."""
    return {
        "command": command,
        "environment": dict(sorted(environment.items())),
        "limits": limits.data(),
        "writable": runtime.watched,
    }


@contextmanager
def sending_to(container: Container) -> Iterator[None]:
    """Surround writes to a container, whose failure then shows in its output."""
    try:
        yield
    except (BrokenPipeError, ConnectionError):
        pass  # the container has ended, and its output says why
    except (OSError, EOFError):
        container.kill()  # a file has gone from the cache, and the launcher would wait for it


def send_files(container: Container, files: Tree, image: Image | None) -> None:
    """The first files that a container gets come with its `image`."""
    if image:
        container.write(header(kind="begin", scripts=f"/{image.spec.recipe.scripts}"))
    for piece in file_frames(files):
        container.write(piece)


def breakdown_of(ending: Frame, limits: Limits) -> CellError | None:
    """Why the command did not end normally, or None if it did."""
    if ending.limit:
        kind = ErrorKind.TIMED_OUT if ending.limit == "seconds" else ErrorKind.OVER_LIMIT
        return CellError(kind, _LIMIT_WORDS[ending.limit].format(getattr(limits, ending.limit)))
    if ending.status is not None and ending.status < 0:
        return CellError(ErrorKind.CRASHED, f"it crashed with signal {-ending.status}")
    if not ending.complaint:
        return None
    if (status := ending.status_of_before) is not None:
        return CellError(ErrorKind.BEFORE_FAILED, ending.complaint, status)
    return CellError(ErrorKind.NOT_STARTED, ending.complaint)
