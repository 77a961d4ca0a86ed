"""A transport that gives up on a silent server within seconds, and then asks it nothing more.

A socket's time-out is not enough. It does not cover the look-up of a host name, starts again with
each byte that trickles in, and would be spent once for each request.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import httpx2

R = TypeVar("R")

SILENCE_SECONDS = 5.0
LEAST_BYTES = 4096  # less of an unfinished body than this, in that time, is as good as silence
MOST_ERRORS = 8  # in a row. A proxy answers 502 or 504 for a server that it cannot reach

_TICK = 0.1
_NO_CONNECTION = (httpx2.ConnectError, httpx2.ProxyError, httpx2.TimeoutException)


class DeadlineTransport(httpx2.BaseTransport):
    """A wrapper for the requests to one server.

    Progress of any request counts for all, since a slow server may answer them one at a time.
    """

    def __init__(self, inner: httpx2.BaseTransport) -> None:
        self._inner = inner
        self.signs_of_life = 0
        self.gave_up: str | None = None  # the cause
        self._errors = 0

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send `request`, unless the server was given up."""
        exchange = _Exchange(self)
        try:
            response = exchange.await_step(lambda: self._inner.handle_request(request))
        except httpx2.TransportError:
            self._count(is_error=True)
            raise
        # A wrong password that is sent for every package could get the account locked.
        self._count(is_error=response.is_server_error or response.status_code == 401)
        assert isinstance(response.stream, httpx2.SyncByteStream)
        exchange.body, response.stream = response.stream, exchange
        return response

    def give_up(self, cause: str) -> None:
        """Make every waiting and later request fail."""
        self.gave_up = self.gave_up or cause

    def _count(self, is_error: bool) -> None:
        self._errors = self._errors + 1 if is_error else 0
        if self._errors >= MOST_ERRORS:
            self.give_up(f"{MOST_ERRORS} requests in a row failed")


class _Exchange(httpx2.SyncByteStream):
    """One request's wait for its headers and its body, and the silence that it has met."""

    body: httpx2.SyncByteStream

    def __init__(self, server: DeadlineTransport) -> None:
        self._server = server
        self._seen = server.signs_of_life
        self._silence = 0.0
        self._step: Future[Any] = Future()

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self.body)
        received = 0
        self._silence = 0.0
        while (chunk := self.await_step(lambda: next(chunks, None))) is not None:
            received += len(chunk)
            if received >= LEAST_BYTES:
                self._server.signs_of_life += 1
                received = 0
            yield chunk

    def close(self) -> None:
        self._server.signs_of_life += 1
        # A read that was abandoned still uses the connection.
        self._step.add_done_callback(lambda _: self.body.close())

    def await_step(self, step: Callable[[], R]) -> R:
        """Return what `step` returns. It runs on a thread that the process does not wait for."""
        server = self._server
        future = Future[R]()
        if not server.gave_up:
            self._step = future
            threading.Thread(target=_fulfil, args=(future, step), daemon=True).start()
        while not (future.done() or server.gave_up):
            started = time.monotonic()
            wait([future], _TICK)
            # Time in which this process did not run is not the server's fault.
            self._silence += min(time.monotonic() - started, 2 * _TICK)
            if self._seen != server.signs_of_life:
                self._seen = server.signs_of_life
                self._silence = 0.0
            if self._silence >= SILENCE_SECONDS:
                server.give_up(f"it sent next to nothing for {SILENCE_SECONDS:g} s")
        if not future.done():
            raise httpx2.ReadTimeout(server.gave_up or "")
        if isinstance(error := future.exception(), _NO_CONNECTION):
            server.give_up(str(error) or type(error).__name__)
        return future.result()


def _fulfil(future: Future[R], step: Callable[[], R]) -> None:
    try:
        future.set_result(step())
    except Exception as error:
        future.set_exception(error)
