"""The gateway's HTTP server, which forwards one cell's model requests to their providers.

Each request is recorded on disk before it is sent, and is never retried.
"""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import web

from samerun.core.formats.document import Malformed
from samerun.core.formats.routes import Request, RequestOutcome, is_loopback, provider_of
from samerun.errors import SamerunError
from samerun.gateway.answers import Answer
from samerun.gateway.calls import read_call
from samerun.gateway.consent import Binding
from samerun.gateway.ledger import Ledger
from samerun.gateway.upstream import KeyMask, address, forwarded_headers, forwarded_query

MAX_BODY_BYTES = 64 * 2**20
# Many servers close an idle connection after 5 seconds, so we close ours sooner. A request sent
# just as the server closes the connection would be lost, and the gateway never retries.
_KEEP_ALIVE_SECONDS = 4

# aiohttp would log a cell's broken HTTP, bytes and all, to the user's terminal.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


class Gateway:
    """The HTTP proxy for one cell. It asks `ledger` before it sends each request."""

    def __init__(
        self, ledger: Ledger, bindings: Mapping[str, Binding], changed: Callable[[], str | None]
    ) -> None:
        """`bindings` gives each route's address and key.

        `changed` returns what has changed on disk since the run began, or None. It may block.
        """
        self._ledger = ledger
        self._bindings = bindings
        self._changed = changed
        self._under_way = 0
        self._proxies = {name: _proxy(each.url) for name, each in bindings.items()}
        if any(each.url.startswith("https:") for each in bindings.values()):
            _refuse_relative_authorities()

    @contextmanager
    def serving(self, listener: socket.socket) -> Iterator[None]:
        """Serve `listener` on a background thread. On exit, every request's record is final."""
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        stack = AsyncExitStack()
        try:
            opening = stack.enter_async_context(self._open(listener))
            asyncio.run_coroutine_threadsafe(opening, loop).result()
            yield
        finally:
            asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(loop.shutdown_default_executor())
            loop.close()
            self._ledger.journal.close()

    @asynccontextmanager
    async def _open(self, listener: socket.socket) -> AsyncIterator[None]:
        # Set no time-out here, so that only the cell's own applies, as it would without a gateway.
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as self._session:
            app = web.Application(client_max_size=MAX_BODY_BYTES)
            app.router.add_route("*", "/{path:.*}", self._handle)
            runner = web.AppRunner(
                app,
                access_log=None,
                logger=_SILENT,
                handler_cancellation=True,
                shutdown_timeout=0.1,
            )
            await runner.setup()
            try:
                await web.SockSite(runner, listener, backlog=1024).start()
                yield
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
            if route not in self._bindings or incoming.method != "POST":
                raise Malformed("it is not a POST to one of the check's routes")
            try:
                body = await incoming.read()
            except (web.HTTPRequestEntityTooLarge, web.RequestPayloadError):
                raise Malformed("its body is damaged or larger than 64 MiB") from None
            call = read_call(path, headers, body)
        except Malformed as error:
            ledger.turn_away(None)
            return _refusal(str(error))

        request = ledger.admit(route, provider_of(self._bindings[route].url), call, body)
        if request.outcome == "refused":
            return _refusal(request.problem or "")
        self._under_way += 1
        try:
            if why := await self._last_objection(request):
                return _refusal(why)
            return await self._relay(incoming, request, path, headers, body)
        finally:
            self._under_way -= 1

    async def _last_objection(self, request: Request) -> str | None:
        """Sync the journal, check the files on disk, and return any reason not to send."""
        ledger, work = self._ledger, self._sync_and_look
        try:
            # A thread costs more than this work, so use one only if other requests would wait.
            if change := work() if self._under_way == 1 else await asyncio.to_thread(work):
                ledger.fail(f"it was stopped, since {change} changed while it ran")
        except OSError as error:
            ledger.cannot_record(error)
        except asyncio.CancelledError:
            ledger.withdraw(request, "the client left before it was sent")
            raise
        if why := ledger.halt:
            ledger.withdraw(request, why)
        return why

    def _sync_and_look(self) -> str | None:
        self._ledger.journal.sync()
        return self._changed()

    async def _relay(
        self,
        incoming: web.Request,
        request: Request,
        path: str,
        headers: Mapping[str, str],
        body: bytes,
    ) -> web.StreamResponse:
        """Send the request, stream the response back to the cell, and record the outcome."""
        binding = self._bindings[request.route]
        mask, outgoing = KeyMask(binding.key), web.StreamResponse()
        answer: Answer | None = None
        ending: tuple[RequestOutcome, str | None] = ("unknown", "no response came")
        whole = False
        try:
            async with self._session.post(
                address(binding.url, path),
                params=forwarded_query(incoming.query.items()),
                headers=forwarded_headers(request, binding.key, headers.items()),
                data=body,
                proxy=self._proxies[request.route],
                allow_redirects=False,
            ) as response:
                is_stream = response.content_type == "text/event-stream"
                shown = mask.headers(response.headers.items())
                lowered = {name.lower(): value for name, value in shown}
                answer = Answer(request.protocol, response.status, is_stream, lowered)
                request = request.model_copy(update={"status": response.status})
                outgoing.set_status(response.status)
                outgoing.headers.extend(shown)
                await outgoing.prepare(incoming)
                async for received in response.content.iter_any():
                    answer.feed(chunk := mask.passing(received))
                    if (answer.models, answer.handed_over) != (
                        request.answered_by,
                        request.handed_over,
                    ):
                        request = request.model_copy(update=_who_answered(answer))
                        self._ledger.settle(request)
                    await outgoing.write(chunk)
                answer.feed(mask.rest())
                whole = True
        except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError) as error:
            is_tls = isinstance(error, aiohttp.ClientSSLError)
            ending = ("failed", "TLS failed" if is_tls else "the provider could not be reached")
        except (aiohttp.ClientError, OSError):
            pass
        finally:
            self._ledger.settle(_settled(request, answer, whole, ending))

        # End the response only now, so that its outcome is recorded before the cell can act on it.
        if whole:
            with suppress(OSError):
                await outgoing.write_eof(mask.rest())
        elif incoming.transport:
            incoming.transport.close()  # pass the broken connection on to the cell
        return outgoing


def _who_answered(answer: Answer) -> dict[str, object]:
    return {"answered_by": [*answer.models], "handed_over": answer.handed_over}


def _settled(
    request: Request,
    answer: Answer | None,
    whole: bool,
    unanswered: tuple[RequestOutcome, str | None],
) -> Request:
    outcome, problem = answer.conclude(whole) if answer else unanswered
    learned = _who_answered(answer) | {"usage": answer.usage(outcome)} if answer else {}
    return request.model_copy(update={"outcome": outcome, "problem": problem, **learned})


def _refusal(why: str) -> web.Response:
    """Return an error that the OpenAI, Anthropic and Gemini SDKs all show, and none retries."""
    message = f"samerun did not send this call: {why}."
    error = {"type": "samerun_refused", "code": 403, "status": "REFUSED", "message": message}
    return web.json_response({"type": "error", "error": error}, status=403)


def _proxy(url: str) -> str | None:
    """Return the proxy that the environment sets for `url`, if any.

    aiohttp's `trust_env` is not used, because it would also send the passwords in ~/.netrc.
    """
    host = provider_of(url)
    if is_loopback(host) or proxy_bypass(host):
        return None
    proxy = getproxies().get(urlsplit(url).scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _refuse_relative_authorities() -> None:
    """Raise if OpenSSL would look for certificate authorities in the working directory."""
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        for path in os.environ.get(variable, "").split(os.pathsep):
            if path and not os.path.isabs(path):
                raise SamerunError(
                    f"{variable} names the relative path {path!r}, which any project could supply.",
                    "Give the absolute path.",
                )
