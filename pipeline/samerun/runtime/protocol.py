"""What a runtime must do: start an image with no network, a read-only root and no privileges."""

from enum import StrEnum
from typing import IO, TYPE_CHECKING, Protocol

from samerun.errors import SamerunError

if TYPE_CHECKING:
    from samerun.core.formats.verdict import Limits
    from samerun.image.oci import Image

USER_ID = 1000
HOST_NAME = "localhost"
# Each is an empty file system in memory.
WRITABLE = ("/src", "/out", "/tmp", "/var/tmp", "/home/cell", "/venv", "/run", "/dev/shm")
# The launcher stops a cell at its limits. The runtime's own lie this far behind them.
HEADROOM_MIB = 256
ERROR_BYTES = 4096


class RuntimeName(StrEnum):
    DOCKER = "docker"
    BUBBLEWRAP = "bubblewrap"


class RuntimeUnavailable(SamerunError):
    pass


class Container(Protocol):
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
    description: str
    kernel: str

    def start(self, image: "Image", command: list[str], limits: "Limits") -> Container: ...
