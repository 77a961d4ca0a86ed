"""A running container of Docker or Podman, driven through its standard streams."""

import io
import socket
import struct
from contextlib import suppress
from typing import IO, Any

import docker
from docker.errors import APIError, DockerException

from samerun.runtime.protocol import ERROR_BYTES
from samerun.store.tree import CHUNK

_HEADER = struct.Struct(">B3xI")  # the stream's number, and the size of what follows
_STDOUT = 1


class Attached:
    """A `Container` in an engine. Creating one attaches to it, before it is started.

    Input and output have a connection each, because two threads may not share one that uses TLS.
    """

    def __init__(self, name: str, api: docker.APIClient, container: str) -> None:
        self._name = name
        self._api = api
        self._container = container
        # Podman attaches every stream that is not turned off, and stalls when one goes unread.
        # It also watches the input for the keys that detach, which any binary file may hold.
        both = {"stream": 1, "detachKeys": ""}
        self._connections: list[Any] = [
            api.attach_socket(container, both | {"stdin": 1 - out, "stdout": out, "stderr": out})
            for out in (0, 1)
        ]
        self._sockets: list[socket.socket] = [getattr(c, "_sock", c) for c in self._connections]
        for each in self._sockets:
            each.settimeout(None)
        self._streams = _Streams(self._sockets[1].makefile("rb"))
        self.output: IO[bytes] = io.BufferedReader(self._streams, CHUNK)

    def write(self, data: bytes) -> None:
        self._sockets[0].sendall(data)

    def kill(self) -> None:
        for each in self._sockets:
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)  # TLS's own is not thread-safe

    def close(self) -> str:
        self.kill()
        answered = remove_container(self._api, self._container)
        self._streams.frames.close()
        for connection, each in zip(self._connections, self._sockets, strict=True):
            # The SDK keeps its HTTP response on the socket object, and it must be closed first.
            connection._response.close()
            each.close()
        if not answered:
            return f"the {self._name.capitalize()} engine went away"
        return self._streams.errors.decode(errors="replace")


def remove_container(api: docker.APIClient, container: str) -> bool:
    """Remove the container. Returns False if the engine no longer answers."""
    try:
        with suppress(APIError):  # it is removing the container already
            api.remove_container(container, force=True)
    except (DockerException, OSError):
        return False
    return True


class _Streams(io.RawIOBase):
    """A container's standard output, separated from the standard error on the same connection.

    The SDK's own reader polls the socket, and so overlooks what TLS has already decrypted.
    """

    def __init__(self, frames: IO[bytes]) -> None:
        self.frames = frames
        self.errors = b""
        self._unread = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unread:
            try:
                stream, size = _HEADER.unpack(self.frames.read(_HEADER.size))
                data = self.frames.read(size)
            except (struct.error, OSError):
                return 0
            if stream == _STDOUT:
                self._unread = data
            else:
                self.errors = (self.errors + data)[-ERROR_BYTES:]
        taken, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)
