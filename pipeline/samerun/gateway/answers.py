"""Parse a provider's response as it streams by, for its outcome, model and token counts.

This module does no I/O.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from samerun.core.formats.routes import RequestOutcome, Usage, WireProtocol
from samerun.gateway.calls import LONGEST_NAME

# The limit for one body, or one event in a stream. A larger one is forwarded but not parsed.
MAX_READ_BYTES = 64 * 2**20
# The headers that `Answer` reads, which a recording must therefore keep.
TELLING_HEADERS: frozenset[str] = frozenset()
_MOST_NAMES = 8
_MALFORMED = "the response was malformed"
_REPORTED = "the response reported an error"


class Answer:
    """An incremental parser of one response. Call `feed` for each chunk, then `conclude`.

    `models` lists the models that the response has named so far, and `handed_over` says how it
    has announced a fallback. The names in `headers` are in lower case.
    """

    def __init__(
        self,
        protocol: WireProtocol,
        status: int,
        is_stream: bool,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.models: list[str] = []
        self.handed_over: str | None = None
        self._read: Callable[[dict[str, Any]], None] = {
            "openai-chat": self._chat,
            "openai-responses": self._responses,
            "anthropic-messages": self._messages,
            "gemini-generate": self._gemini,
        }[protocol]
        self._is_stream = is_stream
        self._failure = None if 200 <= status < 300 else f"the provider answered {status}"
        self._closed = False  # the protocol's final event has arrived
        self._may_end = False  # the answer is complete, provided that the body ends cleanly
        self._pending = False  # the provider accepted the request, to run in the background
        self._too_large = False
        self._inputs: dict[str, int] = {}
        self._outputs: dict[str, int] = {}
        self._unread = bytearray()
        self._event: list[bytes] = []
        self._held = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> None:
        """Take the next chunk of the body. Chunks may be split at any byte."""
        if self._failure or self._too_large or not chunk:
            return
        if self._is_stream:
            self._feed_lines(chunk)
        else:
            self._unread += chunk
        if len(self._unread) + self._held > MAX_READ_BYTES:
            self._too_large, self._unread, self._event = True, bytearray(), []

    def conclude(self, whole: bool) -> tuple[RequestOutcome, str | None]:
        """Return the request's outcome and, unless it completed, the reason.

        `whole` says that the body arrived in full, and the connection did not break.
        """
        if whole and self._is_stream:
            self.feed(b"\n\n")
        elif whole and not (self._failure or self._too_large):
            self._document(bytes(self._unread))
            if not (self._may_end or self._pending or self._failure):
                self._failure = _MALFORMED
        if self._failure:
            return "failed", self._failure
        if self._too_large:
            return "unknown", "the response was too large to read"
        if self._closed or (whole and self._may_end):
            return "completed", None
        return "unknown", "the response ended before the answer did"

    def usage(self, outcome: RequestOutcome) -> Usage | None:
        """Return the token counts that the provider gave, or None if there are none.

        For an `unknown` outcome the output count is left out, since it is only a running total.
        """
        inputs, outputs = self._inputs, {} if outcome == "unknown" else self._outputs
        if not (inputs or outputs):
            return None
        return Usage(
            input_tokens=sum(inputs.values()) if inputs else None,
            output_tokens=sum(outputs.values()) if outputs else None,
        )

    def _feed_lines(self, chunk: bytes) -> None:
        """Parse server-sent events. Lines end in CR, LF or both; an empty line ends an event."""
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._unread += piece
            if not piece.endswith((b"\n", b"\r")):
                continue
            line = bytes(self._unread).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._unread.clear()
            if line.startswith(b"data:"):
                self._event.append(line[5:])
                self._held += len(line)
            elif not line:
                data, self._event, self._held = b"\n".join(self._event).strip(), [], 0
                if data == b"[DONE]":
                    self._closed |= self._may_end or self._read == self._chat
                elif data and not self._failure:
                    self._document(data)

    def _document(self, data: bytes) -> None:
        try:
            value = json.loads(data)
        except (ValueError, RecursionError):
            value = None
        # Without alt=sse, Gemini streams one JSON array.
        for each in value if isinstance(value, list) else [value]:
            if not isinstance(each, dict):
                self._failure = _MALFORMED
            elif each.get("error") or each.get("type") == "error":
                self._failure = _REPORTED
            else:
                self._read(each)

    def _chat(self, part: dict[str, Any]) -> None:
        self._note(part.get("model"), part.get("usage"), ["prompt_tokens"], ["completion_tokens"])
        for choice in _objects(part.get("choices")):
            if choice.get("finish_reason") == "error":
                self._failure = _REPORTED
            self._may_end |= bool(choice.get("finish_reason") or choice.get("message"))

    def _responses(self, part: dict[str, Any]) -> None:
        for response in _objects([part.get("response") if self._is_stream else part]):
            usage, status = response.get("usage"), response.get("status")
            self._note(response.get("model"), usage, ["input_tokens"], ["output_tokens"])
            if status in ("failed", "cancelled"):
                self._failure = _REPORTED
            self._pending = status in ("queued", "in_progress")
            # "incomplete" still counts as an answer: an output limit or a filter cut it short.
            ended = (
                status in ("completed", "incomplete") or part.get("type") == "response.completed"
            )
            self._may_end |= ended or (not self._is_stream and not status and "output" in response)
            self._closed |= ended

    def _messages(self, part: dict[str, Any]) -> None:
        inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]
        for message in _objects([part, part.get("message")]):
            self._note(message.get("model"), message.get("usage"), inputs, ["output_tokens"])
        self._may_end |= part.get("type") == "message"
        self._closed |= part.get("type") == "message_stop"

    def _gemini(self, part: dict[str, Any]) -> None:
        self._note(
            part.get("modelVersion"),
            part.get("usageMetadata"),
            ["promptTokenCount", "toolUsePromptTokenCount"],
            ["candidatesTokenCount", "thoughtsTokenCount"],
        )
        for each in _objects(part.get("candidates")):
            self._may_end |= bool(each.get("finishReason")) or not self._is_stream
        for each in _objects([part.get("promptFeedback")]):
            self._may_end |= bool(each.get("blockReason"))

    def _note(self, model: object, usage: object, inputs: list[str], outputs: list[str]) -> None:
        """Keep a model's name and token counts. Counts are running totals, so the latest wins."""
        if isinstance(model, str) and model:
            name = model[:LONGEST_NAME].encode(errors="replace").decode()
            if name not in self.models and len(self.models) < _MOST_NAMES:
                self.models.append(name)
        for given in _objects([usage]):
            for counts, names in ((self._inputs, inputs), (self._outputs, outputs)):
                counts |= {
                    n: given[n] for n in names if type(given.get(n)) is int and given[n] >= 0
                }


def _objects(values: object) -> list[dict[str, Any]]:
    return [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []
