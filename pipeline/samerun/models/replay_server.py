"""The gateway that answers a cell from a recording. It opens no connection of its own."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from aiohttp import web

from samerun.core.formats.recording import Exchange, RecordedRequest
from samerun.core.formats.routes import Request, RequestOutcome, provider_of
from samerun.models.ledger import Ledger
from samerun.models.listener import Asked, Listener, answer_to, end_response, refusal, settled
from samerun.models.recorder import Recorder, allowed_headers
from samerun.models.replay import Entry, Replay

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
        # Requests that a contradiction stopped are refused again, but only if it still holds.
        self._is_contradicted = replay.contradicts(ledger.routing)

    async def _respond(self, incoming: web.Request, asked: Asked) -> web.StreamResponse:
        ledger = self._ledger
        sent = asked.recorded()
        started = self._recorder.now()
        entry = self._entry_for(sent)
        planned = provider_of(ledger.routing.routes[asked.route].url)
        provider = entry.record.provider if entry else planned
        objection = entry.refusal if entry else None
        request = ledger.admit(asked.route, provider, asked.call, asked.body, objection)
        if not entry or ledger.error:
            return refusal(request.problem or "")

        try:
            await self._await_turn(entry)
        except asyncio.CancelledError:  # its time-out is shorter than our wait, and it may retry
            self._give_up_order()
            self._replay.put_back(sent, entry)
            if not objection:
                ledger.withdraw(request, "the client left before it was sent")
            self._recorder.add(request.id, sent, started, None, "left")
            raise
        # The outcome follows from the recording, whenever this client stops reading.
        exchange = entry.exchange()
        if not objection:
            self._settle(request, entry.record, exchange)
        try:
            return await self._give(incoming, entry, exchange)
        finally:
            self._recorder.add(request.id, sent, started, exchange.response, exchange.ending)
            self._given[entry].set()
            self._last_given = time.monotonic()

    def _entry_for(self, sent: RecordedRequest) -> Entry | None:
        """The recorded answer to a request. Without one, the cell is put in error."""
        ledger = self._ledger
        if ledger.error:
            return None
        if not (entry := self._replay.take(sent)):
            ledger.fail(self._replay.why_not(sent))
        elif entry.refusal and not (entry.was_given_up or self._is_contradicted):
            ledger.fail(f"request number {entry.number} was never sent, since {entry.refusal}")
        return entry

    def _settle(self, request: Request, recorded: Request, exchange: Exchange) -> None:
        answer = None
        if response := exchange.response:
            request = request.model_copy(update={"status": response.status})
            answer = answer_to(request, response.status, response.headers)
            answer.feed(response.content)
        unanswered: RequestOutcome = "failed" if recorded.outcome == "failed" else "unknown"
        is_whole = exchange.ending == "whole"
        self._ledger.settle(settled(request, answer, is_whole, (unanswered, recorded.problem)))

    async def _give(
        self, incoming: web.Request, entry: Entry, exchange: Exchange
    ) -> web.StreamResponse:
        if entry.refusal and not entry.was_given_up:
            return refusal(entry.refusal)
        outgoing = web.StreamResponse()
        if response := exchange.response:
            outgoing.set_status(response.status)
            outgoing.headers.extend(allowed_headers(response.headers.items()))
            with suppress(OSError):
                await outgoing.prepare(incoming)
                await outgoing.write(response.content)
        if entry.was_given_up:  # the client will do so again, such as at its time-out
            await asyncio.sleep(_seconds(entry) + _PATIENCE_SECONDS)
        is_whole = bool(response) and exchange.ending != "broken" and not entry.was_given_up
        return await end_response(incoming, outgoing, b"" if is_whole else None)

    def _give_up_order(self) -> None:
        self._keeps_order = False
        for event in self._given.values():
            event.set()

    async def _await_turn(self, entry: Entry) -> None:
        """Wait for the answer that came just before. If that is never asked for, stop doing so."""
        if entry.was_given_up or not (self._keeps_order and (before := entry.follows)):
            return
        patience = min(_seconds(entry) + _PATIENCE_SECONDS, _LONGEST_WAIT_FOR_A_TURN)
        try:
            await asyncio.wait_for(self._given[before].wait(), patience)
        except TimeoutError:
            self._give_up_order()
        gap = min((entry.ended - before.ended) / 1e6, _GAP_SECONDS)
        await asyncio.sleep(self._last_given + gap - time.monotonic())


def _seconds(entry: Entry) -> float:
    return min(entry.ended - entry.started, 10**12) / 1e6
