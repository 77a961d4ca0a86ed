"""Keep a cell's model requests and their responses, for a check with `record = true`."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import formatdate
from pathlib import Path

from samerun.core.formats.digests import as_digest
from samerun.core.formats.document import parse
from samerun.core.formats.recording import (
    HEADER_VALUE,
    MAX_RECORDING_BYTES,
    Ending,
    Exchange,
    RecordedRequest,
    RecordedResponse,
    split_lines,
)
from samerun.core.formats.routes import Traffic
from samerun.core.formats.sealing import MAX_DOCUMENT_BYTES
from samerun.models.answering_model import TELLING_HEADERS
from samerun.models.framing import Events, objects
from samerun.models.kept_answers import AnswerLog
from samerun.models.ledger import Ledger
from samerun.store.tree import File, Spool

# What the SDKs act on or put into their objects. Other headers may name an account or its quota.
_ALLOWED_HEADERS = TELLING_HEADERS | {
    *("content-type", "date", "request-id", "x-request-id"),
    *("retry-after", "retry-after-ms", "x-should-retry"),
}


def allowed_headers(given: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The response headers that a recording keeps. A cell that is recorded sees only these.

    The server would add a date and its own version, so those are settled here for the replay.
    """
    kept = {"date": formatdate(usegmt=True)} | {
        name.lower(): value
        for name, value in given
        if name.lower() in _ALLOWED_HEADERS and re.fullmatch(HEADER_VALUE, value)
    }
    return dict(sorted((kept | {"server": "samerun"}).items()))


class Recorder:
    """A writer of one cell's exchanges to a scratch folder. A failure puts the cell in error.

    Each answer also goes to `log` at once, where it outlasts the process. One that quotes one of
    the routes' `keys` does not, since a later release with another key would not notice it.
    """

    def __init__(
        self,
        scratch: Path,
        ledger: Ledger,
        log: AnswerLog | None = None,
        keys: Mapping[str, str] | None = None,
    ) -> None:
        self._log = log
        self._keys = keys
        self._scratch = scratch
        self._ledger = ledger
        self._spool = Spool(scratch)
        self._lines: dict[str, File] = {}  # by the request's id
        self._size = 0
        self._opened = time.perf_counter_ns()  # on Windows, `monotonic` goes in steps of 16 ms

    def now(self) -> int:
        """The time for an exchange's `started`."""
        return (time.perf_counter_ns() - self._opened) // 1000

    def add(
        self,
        id: str,
        request: RecordedRequest,
        started: int,
        response: RecordedResponse | None,
        ending: Ending,
    ) -> None:
        """Keep an exchange that has just ended."""
        line = Exchange(
            id=id,
            request=request,
            response=response,
            ending=ending,
            started=started,
            ended=self.now(),
        ).line()
        self._size += len(line)
        if len(line) > MAX_DOCUMENT_BYTES or self._size > MAX_RECORDING_BYTES:
            limits = f"{MAX_DOCUMENT_BYTES >> 20} MiB a request, {MAX_RECORDING_BYTES >> 30} GiB"
            self._ledger.fail(f"its requests are too large to record ({limits} in all)")
            return
        record = self._ledger.journal.latest.get(id)
        try:
            if self._log and record and record.outcome == "completed" and not self._holds_key(line):
                self._log.add(record, line)
            self._lines[id] = self._spool.add(line)
        except OSError as error:
            self._ledger.cannot_record(error)

    def _holds_key(self, line: bytes) -> bool:
        if not self._keys:
            return False
        from samerun.reporting.secrets import RouteKeys  # noqa: PLC0415 (slow to import)

        (text,) = readable_texts([line])
        return any(RouteKeys(self._keys).found_in(text))

    def finish(self, traffic: Traffic) -> tuple[Traffic, File]:
        """Write the recording in the order of dispatch, and bind the request records to it."""
        with self._spool:
            lines = [self._lines.get(request.id) for request in traffic.requests]
        with Spool(self._scratch) as spool:
            recording = spool.add(line.read() for line in lines if line)
        requests = [
            request.model_copy(update={"exchange": line and as_digest(line.sha256)})
            for request, line in zip(traffic.requests, lines, strict=True)
        ]
        bound = {"requests": requests, "recording": as_digest(recording.sha256)}
        return traffic.model_copy(update=bound), recording


def readable_texts(recording: Iterable[bytes]) -> Iterator[bytes]:
    """Yield, for each exchange, all that a reader could make of it, for a search for secrets.

    JSON escapes a prompt, and a stream cuts an answer into pieces of a few letters. So the strings
    are unescaped, and those at one place in a stream's events are joined.
    """
    for line in split_lines(recording):
        exchange = parse(Exchange, line)
        answer = exchange.response.content if exchange.response else b""
        events = Events()
        parts = [event.data for event in (*events.feed(answer), *events.finish())]
        joined: dict[str, list[str]] = {}
        for place, document in [("", line), ("asked", exchange.request.body.encode())]:
            with suppress(ValueError, RecursionError):
                _collect_strings(json.loads(document), place, joined)
        for document in parts:
            with suppress(ValueError, RecursionError):
                value = json.loads(document)
                # Without alt=sse, Gemini streams one JSON array.
                for event in objects(value if isinstance(value, list) else [value]):
                    item = event.get("output_index", event.get("index"))
                    _collect_strings(event, f"answer {item}", joined)
        texts = ("".join(pieces).encode(errors="replace") for pieces in joined.values())
        yield b"\n".join([answer, *texts])


def _collect_strings(value: object, place: str, found: dict[str, list[str]]) -> None:
    if isinstance(value, str):
        found.setdefault(place, []).append(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            _collect_strings(item, f"{place}.{key}", found)
    elif isinstance(value, list):
        for position, item in enumerate(value):
            index = item.get("index", position) if isinstance(item, dict) else position
            _collect_strings(item, f"{place}[{index}]", found)
