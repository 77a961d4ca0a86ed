"""The interface and the constants that all runtimes share."""

from enum import StrEnum
from typing import IO, TYPE_CHECKING, Protocol

from samerun.errors import SamerunError

if TYPE_CHECKING:
    from samerun.core.formats.verdict import Limits
    from samerun.image.oci import Image

USER_ID = 1000
HOST_NAME = "localhost"
# The folders that a container can write to. Each starts as an empty file system in memory.
WRITABLE = ("/src", "/out", "/tmp", "/var/tmp", "/home/cell", "/venv", "/run", "/dev/shm")
# The launcher enforces a cell's limits. The runtime's own are a backstop, set higher by this much.
HEADROOM_MIB = 256
ERROR_BYTES = 4096  # how much is kept of the end of a container's standard error


class RuntimeName(StrEnum):
    """The name of a container runtime, as `--runtime` takes it."""

    DOCKER = "docker"
    PODMAN = "podman"
    BUBBLEWRAP = "bubblewrap"


ENGINES = (RuntimeName.DOCKER, RuntimeName.PODMAN)  # in the order in which they are tried


class RuntimeUnavailable(SamerunError):
    """The error for a container runtime that is missing, unreachable or not working."""


class Container(Protocol):
    """A running container, seen through its standard input and output."""

    @property
    def output(self) -> IO[bytes]:
        """Standard output. It ends when the container does."""

    def write(self, data: bytes) -> None:
        """Write to standard input. Raises OSError once the container has ended."""

    def kill(self) -> None:
        """End the container. Any thread may call this, at any time."""

    def close(self) -> str:
        """End and remove the container, and return the end of its standard error."""


class Runtime(Protocol):
    """A program that starts containers with no network, a read-only root and no privileges."""

    description: str  # its name and version, such as "bubblewrap 0.11.1"
    kernel: str  # the release of the Linux kernel that its containers run on
    is_engine: bool  # whether another program does the work of starting a container
    watched: tuple[str, ...]  # the folders that the launcher puts in order, and measures

    def start(self, image: "Image", command: list[str], limits: "Limits") -> Container:
        """Start `command` in a new container of `image`, and return without waiting for it."""
