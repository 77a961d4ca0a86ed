"""Forward connections from a loopback port in a cell to sockets on the host.

This is how a cell with model routes reaches the gateway. It has no other network access.
"""

import socket
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from samerun.runtime.sandbox import Send

PORT = 8642
MAX_CONNECTIONS = 512

_PIECE = 65536


class Tunnel(AbstractContextManager["Tunnel"]):
    """A `Conversation` that relays each of a cell's connections to a socket from `connect`.

    Each connection is one channel. Pass `options` to the job, so that the launcher listens on
    `PORT`.
    """

    def __init__(self, connect: Callable[[], socket.socket]) -> None:
        self.options = {"listen": PORT}
        self._new_connection = connect
        self._send: Send = lambda channel, data: None
        self._open: dict[int, socket.socket] = {}
        self._refused: set[int] = set()

    def __exit__(self, *_: object) -> None:
        for channel in list(self._open):
            self._hang_up(channel)

    def begin(self, send: Send) -> None:
        self._send = send

    def hear(self, channel: int | None, data: bytes) -> None:
        """Forward the cell's bytes, connecting on first use. Empty bytes close the connection."""
        if channel is None:
            return
        if not data:
            if channel not in self._open:
                self._send(channel, b"")
            self._refused.discard(channel)
            self._hang_up(channel)
        elif channel not in self._refused:
            try:
                (self._open.get(channel) or self._connect(channel)).sendall(data)
            except OSError:
                # The rest of this connection's bytes must not start a new one.
                self._refused.add(channel)
                if channel not in self._open:
                    self._send(channel, b"")

    def _connect(self, channel: int) -> socket.socket:
        if len(self._open) >= MAX_CONNECTIONS:
            raise ConnectionRefusedError
        self._open[channel] = connection = self._new_connection()
        threading.Thread(target=self._answer, args=(channel, connection), daemon=True).start()
        return connection

    def _answer(self, channel: int, connection: socket.socket) -> None:
        with suppress(OSError):
            while data := connection.recv(_PIECE):
                self._send(channel, data)
        self._send(channel, b"")

    def _hang_up(self, channel: int) -> None:
        if connection := self._open.pop(channel, None):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
