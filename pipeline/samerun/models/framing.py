"""Cut a response's body into the documents that it holds, as its bytes arrive. No I/O."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_VECTOR_START = re.compile(rb'"(?:embedding|values)"\s{0,32}:\s{0,32}(?:(\[)(?=\s{0,64}[-0-9])|")')
_LONGEST_VECTOR_START = 160


class Event(NamedTuple):
    """One server-sent event. `name` is None for stray lines, which are no field of any event."""

    name: bytes | None
    data: bytes


class Events:
    """An incremental parser of server-sent events.

    Lines end in CR, LF or both, and an empty line ends an event. Stray lines are kept too, since
    a server that fails in mid-stream may write its error as plain JSON.
    """

    def __init__(self) -> None:
        self._line = bytearray()
        self._name = b""
        self._data = bytearray()
        self._stray = bytearray()
        self._after_cr = False

    @property
    def held(self) -> int:
        """The number of bytes that wait for their event to end."""
        return len(self._line) + len(self._data) + len(self._stray)

    def feed(self, chunk: bytes) -> Iterator[Event]:
        """Take the next chunk, and yield the events that it completes."""
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._line += piece
            if not piece.endswith((b"\n", b"\r")):
                continue
            line = bytes(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
            field, _, value = line.partition(b":")
            if not line:
                yield from self._end()
            elif field == b"data":
                self._data += value + b"\n"
            elif field in (b"event", b"error"):  # llama.cpp's server has an `error` field
                self._name = value.strip() if field == b"event" else field
            elif field not in (b"", b"id", b"retry"):
                self._stray += line + b"\n"

    def finish(self) -> Iterator[Event]:
        """Yield what is left when the body ends without an empty line."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _end(self) -> list[Event]:
        event = Event(self._name, bytes(self._data).strip())
        stray = Event(None, bytes(self._stray).strip())
        self._name = b""
        self._data, self._stray = bytearray(), bytearray()
        return [found for found in (event, stray) if found.name or found.data]


class Body:
    """A body that is one JSON document, collected until it is whole."""

    def __init__(self) -> None:
        self.kept = bytearray()

    def feed(self, chunk: bytes) -> None:
        """Take the next chunk."""
        self.kept += chunk


class BodyWithoutVectors(Body):
    """An embeddings response, with each vector emptied as it passes.

    The vectors of one batch can take over 100 MB, and parsing them would stall the gateway.
    """

    def __init__(self) -> None:
        super().__init__()
        self._closer: bytes | None = None  # what ends the vector that is being skipped
        self._searched = 0

    def feed(self, chunk: bytes) -> None:
        """Take the next chunk, and keep what lies outside the vectors."""
        text = bytes(self.kept[self._searched :]) + chunk
        at = 0
        del self.kept[self._searched :]
        while True:
            if self._closer:
                if (end := text.find(self._closer, at)) < 0:
                    self._searched = len(self.kept)
                    return
                self.kept += self._closer
                self._closer = None
                at = end + 1
            if not (start := _VECTOR_START.search(text, at)):
                break
            self.kept += text[at : start.end()]
            self._closer = b"]" if start[1] else b'"'
            at = start.end()
        # The chunk may end inside a vector's key, so its last bytes are searched again next time.
        self._searched = len(self.kept) + max(0, len(text) - at - _LONGEST_VECTOR_START)
        self.kept += text[at:]


def objects(values: object) -> list[dict[str, Any]]:
    """The JSON objects in the list `values`. Anything but a list has none."""
    return [item for item in values if isinstance(item, dict)] if isinstance(values, list) else []


def member(value: object, *path: str) -> object:
    """The value at `path` inside nested JSON objects, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
