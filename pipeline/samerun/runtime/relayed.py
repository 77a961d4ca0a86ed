"""Let Docker's client library talk through a named pipe or a program, as if it were a socket.

Each connection is one end of a pair of sockets, and two threads copy between the other end and
the stream. So nothing listens for others to connect to, and the library's time limits work.
"""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, Protocol

from docker.transport.basehttpadapter import BaseHTTPAdapter
from requests import PreparedRequest
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from samerun.host.sockets import private_socket_pair
from samerun.store.tree import CHUNK


class Stream(Protocol):
    """A connection to an engine that is not a socket."""

    def chunks(self) -> Iterator[bytes]:
        """Yield what the engine sends, until the stream ends or is closed."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


Dial = Callable[[], Stream]


class RelayAdapter(BaseHTTPAdapter):
    """The library's transport, with a stream from `dial` for each connection."""

    def __init__(self, dial: Dial, most_idle: int) -> None:
        super().__init__()
        self._pool = _Pool("localhost", maxsize=most_idle, dial=dial)

    def get_connection(self, url: str | bytes, proxies: Any = None) -> HTTPConnectionPool:
        return self._pool

    def request_url(self, request: PreparedRequest, proxies: Any) -> str:
        return request.path_url

    def close(self) -> None:
        super().close()
        self._pool.close()


class _Connection(HTTPConnection):
    def __init__(self, *arguments: Any, dial: Dial, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._dial = dial

    def connect(self) -> None:
        self.sock = relayed(self._dial)
        self.sock.settimeout(self.timeout)


class _Pool(HTTPConnectionPool):
    ConnectionCls = _Connection


def relayed(dial: Dial) -> socket.socket:
    """A socket that leads to a new stream. Closing either ends the other."""
    ours, theirs = private_socket_pair()
    try:
        stream = dial()
    except BaseException:
        ours.close()
        theirs.close()
        raise
    threading.Thread(target=_relay, args=(ours, stream), daemon=True).start()
    return theirs


def _relay(client: socket.socket, stream: Stream) -> None:
    answers = threading.Thread(target=_pass_answers, args=(stream, client), daemon=True)
    answers.start()
    with client:
        with closing(stream), suppress(OSError):
            while data := client.recv(CHUNK):
                try:
                    stream.write(data)
                except OSError:
                    answers.join()  # an engine that stops reading may have said why
                    break
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
        answers.join()


def _pass_answers(stream: Stream, client: socket.socket) -> None:
    with suppress(OSError):
        for data in stream.chunks():
            client.sendall(data)
    with suppress(OSError):
        client.shutdown(socket.SHUT_WR)
