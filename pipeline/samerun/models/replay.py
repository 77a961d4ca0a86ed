"""A recording as a source of answers: which one a request gets, and which ones are left over."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from os.path import commonprefix
from typing import NamedTuple

from samerun.core.differences import Difference, differences, shown
from samerun.core.formats.digests import sha256_of
from samerun.core.formats.document import parse
from samerun.core.formats.recording import Exchange, RecordedRequest, split_lines
from samerun.core.formats.routes import Replayed, Request, Routing, Traffic
from samerun.core.judge.attribution import departure
from samerun.store.tree import File

_MOST_DIFFERENCES = 3
_AROUND = 30  # characters on each side of a change in a text
_WEIGHT_OF_A_FIELD = 20
# The objects whose keys are fields of a provider's protocol, which it reads by name. Any other may
# reach the model as it is written, like a schema or a tool's arguments, so its order counts.
_ENVELOPE = re.compile(
    r"""query | headers | body (
        \.(messages|input|contents|system)\[\] (\.(content|parts)\[\])?
      | \.messages\[\]\.tool_calls\[\] (\.function)?
      | \.tools\[\] (\.function | \.functionDeclarations\[\])?
      | \.response_format (\.json_schema)?
      | \.(text|output_config) (\.format)?
      | \.(generationConfig|systemInstruction|reasoning|thinking|stream_options|metadata)
    )? |""",
    re.VERBOSE,
)


class Recording(NamedTuple):
    """One execution's request records, and the file with their exchanges."""

    traffic: Traffic
    file: File

    @property
    def answers(self) -> int:
        """The number of its requests that completed."""
        return sum(request.outcome == "completed" for request in self.traffic.requests)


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
    """The answers that one cell can still get. It is not thread-safe.

    Without `by_key_order`, requests are equal whatever the order of their keys.
    """

    def __init__(self, recording: Recording, by_key_order: bool = True) -> None:
        self._by_key_order = by_key_order
        self._missed: RecordedRequest | None = None
        self._traffic = recording.traffic
        self._waiting: dict[str, deque[Entry]] = {}
        self._was_given_up: dict[str, bool] = {}  # by key, for its last try
        self._entries = list(self._index(recording))
        by_end = sorted(self._entries, key=lambda entry: entry.ended)
        for before, entry in pairwise(by_end):
            entry.follows = before if before.ended > entry.started else None

    def take(self, request: RecordedRequest) -> Entry | None:
        """The next answer that was recorded for this very request."""
        if not (waiting := self._waiting.get(self._key(request))):
            self._missed = self._missed or request
            return None
        waiting[0].is_taken = True
        return waiting.popleft()

    def put_back(self, request: RecordedRequest, entry: Entry) -> None:
        """Undo `take`, for an answer that was not delivered."""
        entry.is_taken = False
        self._waiting[self._key(request)].appendleft(entry)

    def lacks_answer_of(self, other: Recording) -> bool:
        """Whether `other` has an answer to the first request that `take` had none for."""
        if not self._missed:
            return False
        entries = Replay(other, self._by_key_order)._waiting.get(self._key(self._missed), ())
        return any(entry.record.outcome == "completed" for entry in entries)

    @property
    def has_missed(self) -> bool:
        """Whether `take` had no answer for some request."""
        return self._missed is not None

    def contradicts(self, routing: Routing) -> bool:
        """Whether any recorded request or response differs from its route among these."""
        return any(
            request.route in routing.routes and departure(request, routing.routes[request.route])
            for request in self._traffic.requests
        )

    def why_not(self, request: RecordedRequest) -> str:
        """Say why `take` has no answer for `request`."""
        start = f"a request on routes.{request.route} is not in the recording"
        if self._was_given_up.get(key := self._key(request)):
            return f"{start} with an answer: when it was recorded, the check hung up first"
        if key in self._waiting:
            return f"{start} this often: every answer to it has been used"
        unused_first = sorted(self._entries, key=lambda entry: entry.is_taken)
        recorded = ((entry.number, entry.exchange().request) for entry in unused_first)
        return f"{start}. {_nearest_difference(request, recorded) or 'No other is like it'}"

    def summary(self) -> Replayed:
        """Where the answers came from, and which of them nobody asked for."""
        assert self._traffic.live_recording
        unused = []
        for entry in self._entries:
            if not entry.is_taken and not entry.refusal:
                what = f"{entry.record.role} on {entry.record.route}, {entry.record.model}"
                unused.append(f"number {entry.number} ({what})")
        return Replayed(of=self._traffic.live_recording, unused=unused)

    def _key(self, request: RecordedRequest) -> str:
        return request_key(request, self._by_key_order)

    def _index(self, recording: Recording) -> Iterator[Entry]:
        offset = recording.file.offset
        numbered = enumerate(recording.traffic.requests, 1)
        records = ((number, record) for number, record in numbered if record.exchange)
        lines = split_lines(recording.file.chunks())
        for (number, record), line in zip(records, lines, strict=True):
            exchange = parse(Exchange, line)
            place = replace(recording.file, offset=offset, size=len(line))
            # Clients may leave as soon as they have a stream's last event.
            was_given_up = exchange.ending == "left" and record.outcome != "completed"
            entry = Entry(number, record, place, exchange.started, exchange.ended, was_given_up)
            self._waiting.setdefault(key := self._key(exchange.request), deque()).append(entry)
            self._was_given_up[key] = was_given_up
            offset += len(line)
            yield entry


def request_key(request: RecordedRequest, by_key_order: bool = True) -> str:
    """A digest that equal requests share. The spacing and escapes of their JSON do not count."""
    try:
        fields = _fields(request)
        orders = _key_orders(fields) if by_key_order else []
        return sha256_of(json.dumps([fields, orders], sort_keys=True).encode())
    except RecursionError:
        return request.digest()


def _key_orders(value: object, place: str = "") -> list[tuple[str, list[str]]]:
    """The place and the keys of each object in `value` whose order could change an answer."""
    orders = []
    if isinstance(value, dict):
        if not _ENVELOPE.fullmatch(place):
            orders.append((place, list(value)))
        for key in sorted(value):
            orders += _key_orders(value[key], f"{place}.{key}" if place else key)
    elif isinstance(value, list):
        for item in value:
            orders += _key_orders(item, f"{place}[]")
    return orders


def _nearest_difference(
    asked: RecordedRequest, recorded: Iterable[tuple[int, RecordedRequest]]
) -> str | None:
    """Describe how `asked` differs from the most similar of these numbered requests, if any.

    Of several that are equally near, the first wins.
    """
    new = _fields(asked)
    try:
        candidates = ((number, old, [*differences(_fields(old), new)]) for number, old in recorded)
        nearest = min(candidates, key=lambda near: sum(map(_size, near[2])), default=None)
    except RecursionError:
        return None
    if nearest is None:
        return None
    number, old, found = nearest
    words = list(map(_describe, found[:_MOST_DIFFERENCES])) or [_describe_unseen(old, asked)]
    if len(found) > _MOST_DIFFERENCES:
        words.append(f"and {len(found) - _MOST_DIFFERENCES:,} more")
    return f"The nearest, number {number}, differs in {'; '.join(words)}"


def _describe_unseen(old: RecordedRequest, new: RecordedRequest) -> str:
    """Say how two requests differ in which `differences` finds nothing."""
    if request_key(old, by_key_order=False) == request_key(new, by_key_order=False):
        pairs = zip(_key_orders(_fields(old)), _key_orders(_fields(new)), strict=True)
        for (place, before), (_, after) in pairs:
            if before != after:
                return f"the order of the keys of {place}: {shown(before)} -> {shown(after)}"
    return "a value's type, or a null"


def _fields(request: RecordedRequest) -> dict[str, object]:
    try:
        body = json.loads(request.body, parse_float=_number)
    except (ValueError, RecursionError):
        body = request.body
    return request.data() | {"body": body}


def _number(text: str) -> float | int:
    """1.0 is the same number as 1."""
    return int(value) if (value := float(text)).is_integer() else value


def _size(difference: Difference) -> int:
    old, new = (value if isinstance(value, str) else json.dumps(value) for value in difference[1:])
    start, end = _common_ends(old, new)
    return _WEIGHT_OF_A_FIELD + max(len(old), len(new)) - start - end


def _common_ends(old: str, new: str) -> tuple[int, int]:
    start = len(commonprefix([old, new]))  # noqa: RUF071 (texts, not paths)
    return start, len(commonprefix([old[start:][::-1], new[start:][::-1]]))  # noqa: RUF071


def _describe(difference: Difference) -> str:
    field, old, new = difference
    if isinstance(old, list) and isinstance(new, list):
        return f"{field}: {len(old)} entries -> {len(new)}"
    if isinstance(old, str) and isinstance(new, str):
        start = _common_ends(old, new)[0] - _AROUND
        if start > 0:
            old, new = f"...{old[start:]}", f"...{new[start:]}"
    return f"{field}: {shown(old)} -> {shown(new)}"
