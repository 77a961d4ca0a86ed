"""Admit or refuse each request of one cell, and write down what became of it."""

import hashlib
import uuid

from samerun.core.formats.routes import Request, Routing
from samerun.core.rules.attribution import departure
from samerun.gateway.calls import Call
from samerun.gateway.journal import Journal

# Calls that are not sent cost nothing, so a cell could fill the disk with them.
MOST_TURNED_AWAY = 1000

# By address, model and version: how a response showed that another version answers there.
Replaced = dict[tuple[str, str, str | None], str]


class Ledger:
    """Once a difference is known, no further request is admitted. For use by one thread."""

    def __init__(
        self, routing: Routing, journal: Journal, replaced: Replaced | None = None
    ) -> None:
        """`replaced` is shared by the cells of a run, so that only one of them pays to learn it."""
        self._replaced = {} if replaced is None else replaced
        self.routing = routing
        self.journal = journal
        self._failure: str | None = None
        self._over_cap: str | None = None
        self._contradiction: str | None = None
        self._sent = 0
        self._turned_away = 0
        self._tries: dict[tuple[str, bytes], str] = {}  # ids by route and body; never stored

    @property
    def error(self) -> str | None:
        """Why the cell can have no verdict."""
        return self._failure or self._over_cap

    @property
    def halt(self) -> str | None:
        """Why nothing more may be sent, not even a request that is admitted already."""
        return self._failure or self._contradiction

    def admit(self, route: str, provider: str, call: Call, body: bytes) -> Request:
        """The request as it was recorded: `refused`, or else `unknown` until it is settled."""
        planned, fingerprint = self.routing.routes[route], (route, hashlib.sha256(body).digest())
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
        if self._sent == self.routing.max_requests and not self.halt:
            self._over_cap = f"it asked for more than {self._sent:,} requests (`max_requests`)"
        if why := self.halt or self._over_cap:
            refused = request.model_copy(update={"outcome": "refused", "problem": why})
            self.turn_away(refused)
            return refused
        self._sent += 1
        self._tries[fingerprint] = request.id
        self._write(request)
        return request

    def notice(self, request: Request) -> None:
        """Hold a request, and what is known of its response, against its route."""
        planned = self.routing.routes[request.route]
        found = departure(request, planned)
        if found and request.answered_by:
            self._replaced[planned.url, planned.model, planned.version] = found
        self._contradiction = self._contradiction or found

    def settle(self, request: Request) -> None:
        self.notice(request)
        self._write(request)

    def withdraw(self, request: Request, why: str) -> None:
        """It was admitted, and is not sent after all."""
        self._write(request.model_copy(update={"outcome": "refused", "problem": why}))

    def turn_away(self, request: Request | None) -> None:
        """None stands for a call that is no model request of this cell's routes."""
        self._turned_away += 1
        if self._turned_away <= MOST_TURNED_AWAY:
            self._write(request)
        else:
            self.fail(f"more than {MOST_TURNED_AWAY:,} of its calls were turned away")

    def fail(self, why: str) -> None:
        self._failure = self._failure or why

    def cannot_record(self, error: OSError) -> None:
        self.fail(f"its requests could not be recorded ({error.strerror})")

    def _write(self, request: Request | None) -> None:
        try:
            self.journal.write(request)
        except OSError as error:
            self.cannot_record(error)
