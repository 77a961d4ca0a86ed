"""The live gateway of a cell that goes on from the answers of its earlier executions."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from aiohttp import web

from samerun.core.formats.document import parse
from samerun.core.formats.recording import Exchange
from samerun.core.judge.attribution import departure
from samerun.models.consent import Binding
from samerun.models.kept_answers import KeptAnswer
from samerun.models.ledger import Ledger
from samerun.models.listener import Asked, end_response, refusal
from samerun.models.live_server import Gateway
from samerun.models.recorder import Recorder
from samerun.models.replay import request_key


class ResumingGateway(Gateway):
    """A gateway that gives out each of the `kept` answers once, and sends every other request."""

    _recorder: Recorder

    def __init__(
        self,
        ledger: Ledger,
        bindings: Mapping[str, Binding],
        changed: Callable[[], str | None],
        recorder: Recorder,
        kept: Sequence[KeptAnswer],
    ) -> None:
        super().__init__(ledger, bindings, changed, recorder)
        self._kept: dict[str, deque[KeptAnswer]] = {}
        for answer in kept:
            if not departure(answer.record, ledger.routing.routes[answer.record.route]):
                key = request_key(parse(Exchange, answer.line.read()).request)
                self._kept.setdefault(key, deque()).append(answer)

    async def _respond(self, incoming: web.Request, asked: Asked) -> web.StreamResponse:
        sent = asked.recorded()
        if not (waiting := self._kept.get(request_key(sent))):
            return await super()._respond(incoming, asked)

        ledger, recorder = self._ledger, self._recorder
        kept, started = waiting.popleft(), recorder.now()
        request = ledger.admit(asked.route, kept.record.provider, asked.call, asked.body)
        if request.outcome == "refused":
            if not ledger.error:  # a replay must not take samerun's own error for an answer
                recorder.add(request.id, sent, started, None, "whole")
            return refusal(request.problem or "")

        response = parse(Exchange, kept.line.read()).response
        assert response
        own = {"id": request.id, "repeats": request.repeats, "exchange": None}
        ledger.settle(kept.record.model_copy(update=own))
        recorder.add(request.id, sent, started, response, "whole")
        outgoing = web.StreamResponse(status=response.status, headers=response.headers)
        with suppress(OSError):
            await outgoing.prepare(incoming)
        return await end_response(incoming, outgoing, response.content)
