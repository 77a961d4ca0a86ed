"""The HTTP server that a cell talks to, whether its answers are live or replayed."""

import asyncio
import logging
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

from aiohttp import web

from samerun.core.formats.document import Malformed
from samerun.core.formats.recording import RecordedRequest
from samerun.core.formats.routes import Request, RequestOutcome
from samerun.core.judge.attribution import rules_of
from samerun.models.answers import Answer
from samerun.models.calls import FEATURE_HEADERS, Call, read_call, require_first_path
from samerun.models.ledger import Ledger
from samerun.models.upstream import forwarded_query

MAX_BODY_BYTES = 64 * 2**20

# aiohttp would log a cell's broken HTTP, bytes and all, to the user's terminal.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


class Asked(NamedTuple):
    """A model request as the cell made it."""

    route: str
    path: str
    query: dict[str, str]  # the fields that may be forwarded
    headers: Mapping[str, str]  # by their names in lower case
    body: bytes
    call: Call

    def recorded(self) -> RecordedRequest:
        """The part of it that a recording keeps."""
        features = {name: self.headers[name] for name in FEATURE_HEADERS if name in self.headers}
        return RecordedRequest(
            route=self.route,
            path=self.path,
            query={name: _as_text(value) for name, value in self.query.items()},
            headers={name: _as_text(value) for name, value in features.items()},
            body=self.body.decode(),
        )


def _as_text(value: str) -> str:
    """aiohttp keeps bytes that are not UTF-8 as surrogates, which JSON cannot hold."""
    return value.encode(errors="replace").decode()


class Listener(ABC):
    """The server for one cell. It turns away all but model requests on the cell's routes."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @abstractmethod
    async def _respond(self, incoming: web.Request, asked: Asked) -> web.StreamResponse:
        """Answer a model request, and tell the ledger."""

    @contextmanager
    def serving(self) -> Iterator[Callable[[socket.socket], None]]:
        """Serve on a background thread, and yield a function that takes over a connected socket.

        On exit, every request's record is final.
        """
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        stack = AsyncExitStack()
        try:
            opening = stack.enter_async_context(self._open())
            server = asyncio.run_coroutine_threadsafe(opening, loop).result()

            def serve(connection: socket.socket) -> None:
                accepting = loop.connect_accepted_socket(server, connection)
                asyncio.run_coroutine_threadsafe(accepting, loop).result()

            yield serve
        finally:
            asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(loop.shutdown_default_executor())
            loop.close()
            self._ledger.journal.close()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[web.Server]:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(
            app, access_log=None, logger=_SILENT, handler_cancellation=True, shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            assert runner.server
            yield runner.server
        finally:
            await runner.cleanup()

    async def _handle(self, incoming: web.Request) -> web.StreamResponse:
        ledger = self._ledger
        route, _, rest = incoming.path[1:].partition("/")
        path = f"/{rest.lstrip('/')}"
        headers = {
            name.lower(): ",".join(incoming.headers.getall(name)) for name in incoming.headers
        }
        try:
            if route not in ledger.routing.routes or incoming.method != "POST":
                raise Malformed("it is not a POST to one of the check's routes")
            try:
                body = await incoming.read()
            except (web.HTTPRequestEntityTooLarge, web.RequestPayloadError):
                raise Malformed("its body is damaged or larger than 64 MiB") from None
            if not rules_of(ledger.routing).takes_more_calls:
                require_first_path(path)
            call = read_call(path, headers, body, ledger.routing.routes[route].url)
        except Malformed as error:
            ledger.turn_away(None)
            return refusal(str(error))

        query = forwarded_query(incoming.query.items())
        return await self._respond(incoming, Asked(route, path, query, headers, body, call))


def answer_to(request: Request, status: int, headers: Mapping[str, str]) -> Answer:
    """The parser for a response with these headers, whose names are in lower case."""
    is_stream = (
        headers.get("content-type", "").partition(";")[0].strip().lower() == "text/event-stream"
    )
    return Answer(request.protocol, status, is_stream, headers, request.model)


async def end_response(
    incoming: web.Request, outgoing: web.StreamResponse, rest: bytes | None
) -> web.StreamResponse:
    """End a response with `rest`. For None, pass a broken connection on to the cell."""
    if rest is not None:
        with suppress(OSError):
            await outgoing.write_eof(rest)
    elif incoming.transport:
        incoming.transport.close()
    return outgoing


def who_answered(answer: Answer) -> dict[str, object]:
    return {"answered_by": [*answer.models], "handed_over": answer.handed_over}


def settled(
    request: Request,
    answer: Answer | None,
    whole: bool,
    unanswered: tuple[RequestOutcome, str | None],
) -> Request:
    """The final record of a request. `unanswered` counts if no response began."""
    outcome, problem = answer.conclude(whole) if answer else unanswered
    learned = who_answered(answer) | {"usage": answer.usage(outcome)} if answer else {}
    return request.model_copy(update={"outcome": outcome, "problem": problem, **learned})


def refusal(why: str) -> web.Response:
    """Return an error that the OpenAI, Anthropic and Gemini SDKs all show, and none retries."""
    message = f"samerun did not send this call: {why}."
    error = {"type": "samerun_refused", "code": 403, "status": "REFUSED", "message": message}
    return web.json_response({"type": "error", "error": error}, status=403)
