"""Decide whether each of a cell's model requests may be sent, and record what became of it."""

import hashlib
import uuid

from samerun.core.formats.routes import Request, Routing
from samerun.core.judge.attribution import departure
from samerun.models.calls import Call
from samerun.models.journal import Journal

# Refused calls cost nothing, so without a limit a cell could fill the disk with their records.
MOST_TURNED_AWAY = 1000
# The fields by which a request allows Anthropic, LiteLLM or OpenRouter to use another model.
_FALLBACK_FIELDS = {"fallbacks", "models"}

# Models that the provider has replaced with another version. The key is a route's address, model
# and version, and the value describes the response that named a different version.
Replaced = dict[tuple[str, str, str | None], str]


class Ledger:
    """The gateway's state for one cell, which admits or refuses requests and journals them.

    Once a request or response is known to differ from its route, no further request is admitted.
    The exception is a hand-over, if the plan expects `contradicted`. A ledger is not thread-safe.
    """

    def __init__(
        self, routing: Routing, journal: Journal, replaced: Replaced | None = None
    ) -> None:
        """The cells of a run share `replaced`, so that only one pays to find a replaced model."""
        self._replaced = {} if replaced is None else replaced
        self.routing = routing
        self.journal = journal
        self._failure: str | None = None
        self._over_cap: str | None = None
        self._contradictions: dict[str, str] = {}  # by request id
        self._sent = 0
        self._turned_away = 0
        self._tries: dict[tuple[str, str, bytes], str] = {}  # ids by fingerprint; memory only

    @property
    def error(self) -> str | None:
        """The reason why the cell must end in error, without a verdict, or None."""
        return self._failure or self._over_cap

    @property
    def halt(self) -> str | None:
        """The reason why no more requests may be sent, even those already admitted, or None."""
        return self._failure or next(iter(self._contradictions.values()), None)

    def admit(
        self, route: str, provider: str, call: Call, body: bytes, objection: str | None = None
    ) -> Request:
        """Decide whether `call` may be sent, and return the record that was made of it.

        Its outcome is `refused` if it must not be sent. Otherwise it is `unknown` until `settle`
        updates it, so the journal is right even if samerun is killed first. `objection` is a reason
        of the caller's own not to send it.
        """
        planned = self.routing.routes[route]
        fingerprint = (route, call.protocol, hashlib.sha256(body).digest())
        request = Request(
            id=str(uuid.uuid4()),
            route=route,
            role=planned.role,
            provider=provider,
            model=call.model,
            protocol=call.protocol,
            behaviour=call.behaviour,
            outcome="unknown",
            repeats=self._tries.get(fingerprint),
            problem="samerun ended before the response did",
        )
        self.notice(request)
        known = self._replaced.get((planned.url, planned.model, planned.version))
        if known and not self.halt and self.routing.attribution != "contradicted":
            self.fail(f"its request was not sent, since in another cell {known}")
        if self._sent == self.routing.max_requests and not (self.halt or objection):
            self._over_cap = f"it asked for more than {self._sent:,} requests (`max_requests`)"
        if why := self.halt or self._over_cap or objection:
            refused = request.model_copy(update={"outcome": "refused", "problem": why})
            self.turn_away(refused)
            return refused
        self._sent += 1
        self._tries[fingerprint] = request.id
        self._write(request)
        return request

    def notice(self, request: Request) -> None:
        """Compare a request and its response so far with its route, and halt if they differ."""
        planned = self.routing.routes[request.route]
        if request.handed_over and self.routing.attribution == "contradicted":
            # A stream may name the other model first, and only then announce the hand-over.
            self._contradictions.pop(request.id, None)
        elif found := departure(request, planned):
            if self._turned_away <= MOST_TURNED_AWAY:  # or refused calls could fill the memory
                self._contradictions[request.id] = found
            if _shows_replacement(request):
                self._replaced[planned.url, planned.model, planned.version] = found

    def settle(self, request: Request) -> None:
        """Record what is now known of a request's response, and check that against its route."""
        self.notice(request)
        self._write(request)

    def withdraw(self, request: Request, why: str) -> None:
        """Record that an admitted request was not sent after all."""
        self._sent -= 1
        self._write(request.model_copy(update={"outcome": "refused", "problem": why}))

    def turn_away(self, request: Request | None) -> None:
        """Record a call that is not sent. None means that it was no model request on a route."""
        self._turned_away += 1
        if self._turned_away <= MOST_TURNED_AWAY:
            self._write(request)
        else:
            self.fail(f"more than {MOST_TURNED_AWAY:,} of its calls were turned away")

    def fail(self, why: str) -> None:
        """Halt the cell's requests and put it in error. Only the first reason is kept."""
        self._failure = self._failure or why

    def cannot_record(self, error: OSError) -> None:
        """Fail the cell because its journal could not be written."""
        self.fail(f"its requests could not be recorded ({error.strerror})")

    def _write(self, request: Request | None) -> None:
        try:
            self.journal.write(request)
        except OSError as error:
            self.cannot_record(error)


def _shows_replacement(request: Request) -> bool:
    """Whether the version that answered is the one that other cells would get too.

    A fallback concerns one request only, and a response may not announce it until its end.
    """
    return (
        request.outcome == "completed"
        and bool(request.answered_by)
        and not request.handed_over
        and _FALLBACK_FIELDS.isdisjoint(request.behaviour.parameters)
    )
