"""The gateway that answers a cell from a recording. It opens no connection of its own."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from aiohttp import web

from samerun.core.formats.recording import Exchange
from samerun.core.formats.routes import Request, RequestOutcome, provider_of
from samerun.gateway.ledger import Ledger
from samerun.gateway.listening import Asked, Listener, answer_to, end_response, refusal, settled
from samerun.gateway.recorder import Recorder, allowed_headers
from samerun.gateway.replay import Entry, Replay

# Answers that overlapped end in their recorded order, this far apart unless they were closer. That
# lets a client's thread deal with one before the next comes.
_GAP_SECONDS = 0.01
_PATIENCE_SECONDS = 2  # beyond the time that an answer took when it was recorded
_LONGEST_WAIT_FOR_A_TURN = 60


class ReplayLedger(Ledger):
    """A ledger that no contradiction stops, since the recording says which requests were sent."""

    def notice(self, request: Request) -> None:
        pass


class ReplayGateway(Listener):
    """The HTTP server for one replayed cell. `recorder` keeps what it gives out."""

    def __init__(self, ledger: ReplayLedger, replay: Replay, recorder: Recorder) -> None:
        super().__init__(ledger)
        self._replay = replay
        self._recorder = recorder
        self._given: dict[Entry, asyncio.Event] = defaultdict(asyncio.Event)
        self._last_given = 0.0
        self._keeps_order = True

    async def _respond(self, incoming: web.Request, asked: Asked) -> web.StreamResponse:
        ledger, sent, started = self._ledger, asked.recorded(), self._recorder.now()
        entry = None if ledger.error else self._replay.take(sent)
        if not (entry or ledger.error):
            ledger.fail(self._replay.why_not(sent))
        planned = provider_of(ledger.routing.routes[asked.route].url)
        provider = entry.record.provider if entry else planned
        request = ledger.admit(asked.route, provider, asked.call, asked.body)
        if not entry or request.outcome == "refused":
            self._recorder.add(request.id, sent, started, None, "whole")
            return refusal(request.problem or "")

        # The outcome follows from the recording, whenever this client stops reading.
        exchange = entry.exchange()
        request = self._settle(request, entry.record, exchange)
        try:
            return await self._give(incoming, entry, exchange, request)
        finally:
            self._recorder.add(request.id, sent, started, exchange.response, exchange.ending)
            self._given[entry].set()
            self._last_given = time.monotonic()

    def _settle(self, request: Request, recorded: Request, exchange: Exchange) -> Request:
        if recorded.outcome == "refused":
            self._ledger.withdraw(request, recorded.problem or "")
            return request.model_copy(update={"outcome": "refused", "problem": recorded.problem})
        answer = None
        if response := exchange.response:
            request = request.model_copy(update={"status": response.status})
            answer = answer_to(request, response.status, response.headers)
            answer.feed(response.content)
        unanswered: RequestOutcome = "failed" if recorded.outcome == "failed" else "unknown"
        request = settled(
            request, answer, exchange.ending == "whole", (unanswered, recorded.problem)
        )
        self._ledger.settle(request)
        return request

    async def _give(
        self, incoming: web.Request, entry: Entry, exchange: Exchange, request: Request
    ) -> web.StreamResponse:
        # Clients may leave as soon as they have a stream's last event.
        was_given_up = exchange.ending == "left" and request.outcome != "completed"
        if not was_given_up:
            await self._await_turn(entry)
        if request.outcome == "refused" and not was_given_up:
            return refusal(request.problem or "")
        outgoing = web.StreamResponse()
        if response := exchange.response:
            outgoing.set_status(response.status)
            outgoing.headers.extend(allowed_headers(response.headers.items()))
            with suppress(OSError):
                await outgoing.prepare(incoming)
                await outgoing.write(response.content)
        if was_given_up:  # the client will do so again, such as at its time-out
            await asyncio.sleep(_seconds(entry) + _PATIENCE_SECONDS)
        is_whole = bool(response) and exchange.ending != "broken" and not was_given_up
        return await end_response(incoming, outgoing, b"" if is_whole else None)

    async def _await_turn(self, entry: Entry) -> None:
        """Wait for the answer that came just before. If that is never asked for, stop doing so."""
        if not (self._keeps_order and (before := entry.follows)):
            return
        patience = min(_seconds(entry) + _PATIENCE_SECONDS, _LONGEST_WAIT_FOR_A_TURN)
        try:
            await asyncio.wait_for(self._given[before].wait(), patience)
        except TimeoutError:
            self._keeps_order = False
            for event in self._given.values():
                event.set()
        gap = min((entry.ended - before.ended) / 1e6, _GAP_SECONDS)
        await asyncio.sleep(self._last_given + gap - time.monotonic())


def _seconds(entry: Entry) -> float:
    return min(entry.ended - entry.started, 10**12) / 1e6
