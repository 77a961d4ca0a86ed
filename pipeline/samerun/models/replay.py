"""A recording as a source of answers: which one a request gets, and which ones are left over."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from samerun.core.formats.document import parse
from samerun.core.formats.recording import Exchange, RecordedRequest, split_lines
from samerun.core.formats.routes import Replayed, Request, Routing, Traffic
from samerun.core.judge.attribution import departure
from samerun.models.request_matching import nearest_difference, request_key
from samerun.store.tree import File


class Recording(NamedTuple):
    """One execution's request records, and the file with their exchanges."""

    traffic: Traffic
    file: File

    @property
    def answers(self) -> int:
        """The number of its requests that completed."""
        return sum(each.outcome == "completed" for each in self.traffic.requests)


@dataclass(eq=False)
class Entry:
    """One recorded request. Its exchange stays on disk until it is needed."""

    number: int
    record: Request
    line: File
    started: int
    ended: int
    was_given_up: bool  # the client hung up before it had the answer
    follows: "Entry | None" = None  # the one that ended just before it, while it was under way
    is_taken: bool = False

    @property
    def refusal(self) -> str | None:
        """Why the gateway did not send it, if it did not."""
        return (self.record.problem or "refused") if self.record.outcome == "refused" else None

    def exchange(self) -> Exchange:
        return parse(Exchange, self.line.read())


class Replay:
    """The answers that one cell can still get. It is not thread-safe."""

    def __init__(self, recording: Recording) -> None:
        self._traffic = recording.traffic
        self._waiting: dict[str, deque[Entry]] = {}
        self._unanswered: set[str] = set()  # the keys whose last try was given up
        self._entries = list(self._index(recording))
        by_end = sorted(self._entries, key=lambda each: each.ended)
        for before, entry in pairwise(by_end):
            entry.follows = before if before.ended > entry.started else None

    def take(self, request: RecordedRequest) -> Entry | None:
        """The next answer that was recorded for this very request."""
        if not (waiting := self._waiting.get(request_key(request))):
            return None
        waiting[0].is_taken = True
        return waiting.popleft()

    def put_back(self, request: RecordedRequest, entry: Entry) -> None:
        """Undo `take`, for an answer that was not delivered."""
        entry.is_taken = False
        self._waiting[request_key(request)].appendleft(entry)

    def contradicts(self, routing: Routing) -> bool:
        """Whether any recorded request or response differs from its route among these."""
        routes, records = routing.routes, self._traffic.requests
        return any(departure(each, routes[each.route]) for each in records if each.route in routes)

    def why_not(self, request: RecordedRequest) -> str:
        """Say why `take` has no answer for `request`."""
        start = f"a request on routes.{request.route} is not in the recording"
        if (key := request_key(request)) in self._unanswered:
            return f"{start} with an answer: when it was recorded, the check hung up first"
        if key in self._waiting:
            return f"{start} this often: every answer to it has been used"
        unused_first = sorted(self._entries, key=lambda each: each.is_taken)
        recorded = ((each.number, each.exchange().request) for each in unused_first)
        return f"{start}. {nearest_difference(request, recorded) or 'No other is like it'}"

    def summary(self) -> Replayed:
        """Where the answers came from, and which of them nobody asked for."""
        assert self._traffic.live_recording
        unused = [
            f"number {each.number} ({each.record.role} on {each.record.route}, {each.record.model})"
            for each in self._entries
            if not each.is_taken and not each.refusal
        ]
        return Replayed(of=self._traffic.live_recording, unused=unused)

    def _index(self, recording: Recording) -> Iterator[Entry]:
        file, offset = recording.file, recording.file.offset
        records = (each for each in enumerate(recording.traffic.requests, 1) if each[1].exchange)
        for (number, record), line in zip(records, split_lines(file.chunks()), strict=True):
            exchange, place = parse(Exchange, line), replace(file, offset=offset, size=len(line))
            # Clients may leave as soon as they have a stream's last event.
            was_given_up = exchange.ending == "left" and record.outcome != "completed"
            entry = Entry(number, record, place, exchange.started, exchange.ended, was_given_up)
            self._waiting.setdefault(key := request_key(exchange.request), deque()).append(entry)
            (self._unanswered.add if was_given_up else self._unanswered.discard)(key)
            offset += len(line)
            yield entry
