"""The live gateway, which forwards one cell's model requests to their providers.

Each request is recorded on disk before it is sent, and is never retried.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from samerun.core.formats.recording import Ending, RecordedResponse
from samerun.core.formats.routes import Request, RequestOutcome, provider_of
from samerun.core.formats.sealing import MAX_DOCUMENT_BYTES
from samerun.errors import SamerunError
from samerun.models.answers import Answer
from samerun.models.connections import new_session, proxy_for
from samerun.models.consent import Binding
from samerun.models.ledger import Ledger
from samerun.models.listener import (
    Asked,
    Listener,
    answer_to,
    end_response,
    refusal,
    settled,
    who_answered,
)
from samerun.models.recorder import Recorder, allowed_headers
from samerun.models.upstream import KeyMask, address, forwarded_headers


@dataclass
class _Heard:
    """What has been passed on to the cell of one response, and how that ended."""

    keeps_body: bool
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    ending: Ending = "left"

    def add(self, chunk: bytes) -> None:
        if self.keeps_body and len(self.body) <= MAX_DOCUMENT_BYTES:  # the recorder refuses more
            self.body += chunk

    def response(self) -> RecordedResponse | None:
        if self.status is None:
            return None
        return RecordedResponse.of(self.status, self.headers, bytes(self.body))


class Gateway(Listener):
    """The HTTP proxy for one cell. It asks `ledger` before it sends each request."""

    def __init__(
        self,
        ledger: Ledger,
        bindings: Mapping[str, Binding],
        changed: Callable[[], str | None],
        recorder: Recorder | None = None,
    ) -> None:
        """`bindings` gives each route's address and key.

        `changed` returns what has changed on disk since the run began, or None. It may block.
        """
        super().__init__(ledger)
        self._bindings = bindings
        self._changed = changed
        self._recorder = recorder
        self._under_way = 0
        self._proxies = {name: proxy_for(binding.url) for name, binding in bindings.items()}
        if any(binding.url.startswith("https:") for binding in bindings.values()):
            _refuse_relative_authorities()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[web.Server]:
        async with AsyncExitStack() as stack:
            self._sessions = {}
            for proxy in set(self._proxies.values()):
                self._sessions[proxy] = await stack.enter_async_context(new_session(proxy))
            yield await stack.enter_async_context(super()._open())

    async def _respond(self, incoming: web.Request, asked: Asked) -> web.StreamResponse:
        provider = provider_of(self._bindings[asked.route].url)
        recorder = self._recorder
        request = self._ledger.admit(asked.route, provider, asked.call, asked.body)
        heard = _Heard(bool(recorder))
        started = recorder.now() if recorder else 0
        self._under_way += 1
        try:
            is_refused = request.outcome == "refused"
            if why := request.problem if is_refused else await self._last_objection(request):
                heard.ending = "whole"
                if self._ledger.error:  # a replay must not take samerun's own error for an answer
                    recorder = None
                return refusal(why)
            return await self._relay(incoming, request, asked, heard)
        finally:
            self._under_way -= 1
            if recorder:
                recorder.add(request.id, asked.recorded(), started, heard.response(), heard.ending)

    async def _last_objection(self, request: Request) -> str | None:
        """Sync the journal, check the files on disk, and return any reason not to send."""
        ledger = self._ledger
        work = self._sync_and_look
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
        self, incoming: web.Request, request: Request, asked: Asked, heard: _Heard
    ) -> web.StreamResponse:
        """Send the request, stream the response back to the cell, and record the outcome."""
        binding = self._bindings[request.route]
        mask = KeyMask(binding.key)
        outgoing = web.StreamResponse()
        answer: Answer | None = None
        unanswered: tuple[RequestOutcome, str | None] = ("unknown", "no response came")
        try:
            async with self._sessions[self._proxies[request.route]].post(
                address(binding.url, asked.path),
                params=asked.query,
                headers=forwarded_headers(request, binding, asked.headers),
                data=asked.body,
                allow_redirects=False,
            ) as response:
                is_stream = response.content_type == "text/event-stream"
                mask.spare_answers(request.protocol, response.status, is_stream)
                shown = mask.headers(response.headers.items())
                heard.status = response.status
                heard.headers = allowed_headers(shown)
                answer = answer_to(request, response.status, heard.headers)
                request = request.model_copy(update={"status": response.status})
                outgoing.set_status(response.status)
                outgoing.headers.extend(heard.headers if self._recorder else shown)
                await outgoing.prepare(incoming)
                async for received in response.content.iter_any():
                    answer.feed(chunk := mask.passing(received))
                    heard.add(chunk)
                    recorded = (request.answered_by, request.handed_over)
                    if (answer.models, answer.handed_over) != recorded:
                        request = request.model_copy(update=who_answered(answer))
                        self._ledger.settle(request)
                    await outgoing.write(chunk)
                answer.feed(mask.rest())
                heard.add(mask.rest())
                heard.ending = "whole"
        except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError) as error:
            is_tls = isinstance(error, aiohttp.ClientSSLError)
            unanswered = ("failed", "TLS failed" if is_tls else "the provider could not be reached")
            heard.ending = "broken"
        except (aiohttp.ClientError, OSError):
            is_there = incoming.transport and not incoming.transport.is_closing()
            heard.ending = "broken" if is_there else "left"
        finally:
            self._ledger.settle(settled(request, answer, heard.ending == "whole", unanswered))

        # End the response only now, so that its outcome is recorded before the cell can act on it.
        return await end_response(
            incoming, outgoing, mask.rest() if heard.ending == "whole" else None
        )


def _refuse_relative_authorities() -> None:
    """Raise if OpenSSL would look for certificate authorities in the working directory."""
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        for path in os.environ.get(variable, "").split(os.pathsep):
            if path and not os.path.isabs(path):
                raise SamerunError(
                    f"{variable} names the relative path {path!r}, which any project could supply.",
                    "Give the absolute path.",
                )
