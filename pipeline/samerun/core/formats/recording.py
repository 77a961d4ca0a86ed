"""The format of a recording: one line of JSON for each model request, with its response."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from samerun.core.formats.document import Document, Malformed, Model, Size
from samerun.core.formats.sealing import MAX_DOCUMENT_BYTES

MAX_RECORDING_BYTES = 4 * 2**30

HEADER_VALUE = r"^[^\x00-\x08\x0a-\x1f\x7f]*$"
Headers = dict[str, Annotated[str, Field(pattern=HEADER_VALUE)]]
Ending = Literal["whole", "broken", "left"]


class RecordedRequest(Model):
    """All of a request that decides which answer it gets. It holds no key."""

    route: str
    path: str = Field(description="What follows the route's base URL.")
    query: dict[str, str]
    headers: dict[str, str] = Field(description="Only those that select a provider's features.")
    body: str


class RecordedResponse(Model):
    """A response as the cell got it, with the key masked. A stream's chunks are joined."""

    status: int = Field(ge=100, le=999)
    headers: Headers = Field(description="Only the allowed ones, in lower case.")
    body: str
    base64: Literal[True] | None = Field(None, description="Set if the body was not UTF-8.")

    @classmethod
    def of(cls, status: int, headers: Headers, body: bytes) -> Self:
        try:
            return cls(status=status, headers=headers, body=body.decode())
        except UnicodeDecodeError:
            text = base64.b64encode(body).decode()
            return cls(status=status, headers=headers, body=text, base64=True)

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.body, validate=True) if self.base64 else self.body.encode()

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        _ = self.content
        return self


class Exchange(Document):
    """One line of a `recording.jsonl`: a request, and what came of it."""

    format: Literal[1] = 1
    id: str = Field(description="That of the request's record in `run.json`.")
    request: RecordedRequest
    response: RecordedResponse | None = Field(None, description="Absent if none began.")
    ending: Ending = Field(
        description="`broken` if the provider's connection failed, and `left` if the cell's did."
    )
    started: Size = Field(description="Microseconds from the gateway's start.")
    ended: Size

    def line(self) -> bytes:
        return json.dumps(self.data(), sort_keys=True, separators=(",", ":")).encode() + b"\n"


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a recording's lines with their line feeds, holding one at a time. Raises Malformed."""
    line = bytearray()
    for chunk in chunks:
        start = 0
        while start < len(chunk):
            end = chunk.find(b"\n", start) + 1 or len(chunk)
            line += chunk[start:end]
            if len(line) > MAX_DOCUMENT_BYTES:
                raise Malformed(f"it has a line of more than {MAX_DOCUMENT_BYTES >> 20} MiB")
            if line.endswith(b"\n"):
                yield bytes(line)
                line.clear()
            start = end
    if line:
        raise Malformed("its last line does not end with a line feed")
