"""Parse a provider's response as it streams by, for its outcome, model and token counts.

This module does no I/O.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from samerun.core.formats.routes import (
    EMBEDDINGS,
    TOKEN_COUNTS,
    TOO_LARGE,
    RequestOutcome,
    Usage,
    WireProtocol,
)
from samerun.models.answering_model import AnsweringModel
from samerun.models.framing import Body, BodyWithoutVectors, Event, Events, member, objects

# The limit for one body, or one event in a stream. A larger one is forwarded but not parsed. The
# vectors in an embeddings response do not count.
MAX_READ_BYTES = 64 * 2**20
_MALFORMED = "the response was malformed"
_REPORTED = "the response reported an error"
# The states in which a Gemini interaction has given its answer, even if a limit cut that short.
_INTERACTION_ENDS = (
    *("completed", "requires_action", "idle"),
    *("incomplete", "budget_exceeded", "requires_continuation"),
)


class Answer:
    """An incremental parser of one response. Call `feed` for each chunk, then `conclude`.

    The names in `headers` are in lower case. `asked` is the model that the request named.
    """

    def __init__(
        self,
        protocol: WireProtocol,
        status: int,
        is_stream: bool,
        headers: Mapping[str, str] | None = None,
        asked: str | None = None,
    ) -> None:
        self._read: Callable[[dict[str, Any]], None] = {
            "openai-chat": self._chat,
            "openai-responses": self._responses,
            "anthropic-messages": self._messages,
            "gemini-generate": self._gemini,
            "openai-embeddings": self._embeddings,
            "gemini-embed": self._gemini_embeddings,
            "gemini-interactions": self._interactions,
            "openai-count": self._count,
            "anthropic-count": self._count,
            "gemini-count": self._count,
        }[protocol]
        self._is_stream = is_stream
        self._accepted = 200 <= status < 300
        self._failure = None if self._accepted else f"the provider answered {status}"
        # No model wrote an HTTP error or a count, whatever its headers say was tried.
        is_written = self._accepted and protocol not in TOKEN_COUNTS
        self._answering_model = AnsweringModel(headers if headers and is_written else {}, asked)
        self._closed = False  # the protocol's final event has arrived
        self._may_end = False  # the answer is complete, provided that the body ends cleanly
        self._pending = False  # the provider accepted the request, to run in the background
        self._too_large = False
        self._inputs: dict[str, int] = {}
        self._outputs: dict[str, int] = {}
        self._events = Events()
        self._body = BodyWithoutVectors() if protocol in EMBEDDINGS else Body()

    @property
    def models(self) -> list[str]:
        """The models that the response has named so far."""
        return self._answering_model.models

    @property
    def handed_over(self) -> str | None:
        """How the response has announced a fallback, in samerun's words, or None."""
        return self._answering_model.handed_over

    def feed(self, chunk: bytes) -> None:
        """Take the next chunk of the body. Chunks may be split at any byte."""
        if not self._accepted or self._too_large or not chunk:
            return
        if self._is_stream:
            for event in self._events.feed(chunk):
                self._event(event)
        else:
            self._body.feed(chunk)
        if self._events.held + len(self._body.kept) > MAX_READ_BYTES:
            self._too_large = True
            self._events, self._body = Events(), Body()

    def conclude(self, whole: bool) -> tuple[RequestOutcome, str | None]:
        """Return the request's outcome and, unless it completed, the reason.

        `whole` says that the body arrived in full, and the connection did not break.
        """
        if self._is_stream:
            for event in self._events.finish():
                # A server may write its error and hang up. Anything else here was cut short.
                if whole or event.name == b"error" or _reports_error(_parse(event.data)):
                    self._event(event)
        elif whole and not (self._failure or self._too_large):
            self._document(self._body.kept)
            if not (self._may_end or self._pending):
                self._fail(_MALFORMED)
        if self._failure:
            return "failed", self._failure
        if self._too_large:
            return "unknown", TOO_LARGE
        if self._closed or (whole and self._may_end):
            self._answering_model.complete()
            return "completed", None
        return "unknown", "the response ended before the answer did"

    def usage(self, outcome: RequestOutcome) -> Usage | None:
        """Return the token counts that the provider gave, or None if there are none.

        For an `unknown` outcome the output count is left out, since it is only a running total.
        """
        outputs = {} if outcome == "unknown" else self._outputs
        if not (self._inputs or outputs):
            return None
        return Usage(
            input_tokens=sum(self._inputs.values()) if self._inputs else None,
            output_tokens=sum(outputs.values()) if outputs else None,
        )

    def _fail(self, why: str) -> None:
        """Keep the first failure. Reading goes on, since the rest may name another model."""
        self._failure = self._failure or why

    def _event(self, event: Event) -> None:
        if event.name == b"error":
            self._fail(_REPORTED)
        elif event.name is None:
            # Gemini's SDK parses every stray line. The others skip them, but JSON there is news.
            if self._read == self._gemini or event.data.startswith((b"{", b"[")):
                self._document(event.data)
        elif event.data == b"[DONE]":
            self._closed |= self._may_end or self._read == self._chat
        elif event.data and event.name != b"ping":
            self._document(event.data)

    def _document(self, data: bytes | bytearray) -> None:
        value = _parse(data)
        # Without alt=sse, Gemini streams one JSON array.
        for part in value if isinstance(value, list) else [value]:
            if not isinstance(part, dict):
                self._fail(_MALFORMED)
                continue
            if _reports_error(part):
                self._fail(_REPORTED)
            # A proxy's own error may repeat the alias that was asked for, which is no version.
            if not part.get("error"):
                self._answering_model.read_routers(part)
                self._read(part)

    def _chat(self, part: dict[str, Any]) -> None:
        self._note(part.get("model"), part.get("usage"), ["prompt_tokens"], ["completion_tokens"])
        for choice in objects(part.get("choices")):
            self._may_end |= bool(choice.get("finish_reason") or choice.get("message"))

    def _responses(self, part: dict[str, Any]) -> None:
        self._answering_model.read_openai(part)
        for response in objects([part.get("response") if self._is_stream else part]):
            usage = response.get("usage")
            self._note(response.get("model"), usage, ["input_tokens"], ["output_tokens"])
            status = response.get("status")
            if status in ("failed", "cancelled"):
                self._fail(_REPORTED)
            self._pending = status in ("queued", "in_progress")
            # "incomplete" still counts as an answer: an output limit or a filter cut it short.
            ended = (
                status in ("completed", "incomplete") or part.get("type") == "response.completed"
            )
            self._may_end |= ended or (not self._is_stream and not status and "output" in response)
            self._closed |= ended

    def _messages(self, part: dict[str, Any]) -> None:
        inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]
        for message in objects([part, part.get("message")]):
            self._note(message.get("model"), message.get("usage"), inputs, ["output_tokens"])
            self._answering_model.read_anthropic(message)
        self._may_end |= part.get("type") == "message"
        self._closed |= part.get("type") == "message_stop"

    def _gemini(self, part: dict[str, Any]) -> None:
        self._note(
            part.get("modelVersion"),
            part.get("usageMetadata"),
            ["promptTokenCount", "toolUsePromptTokenCount"],
            ["candidatesTokenCount", "thoughtsTokenCount"],
        )
        for candidate in objects(part.get("candidates")):
            self._may_end |= bool(candidate.get("finishReason")) or not self._is_stream
        for feedback in objects([part.get("promptFeedback")]):
            self._may_end |= bool(feedback.get("blockReason"))

    def _interactions(self, part: dict[str, Any]) -> None:
        for interaction in objects([part, part.get("interaction")]):
            self._note(
                interaction.get("model"),
                interaction.get("usage"),
                ["total_input_tokens", "total_tool_use_tokens"],
                ["total_output_tokens", "total_thought_tokens"],
            )
            status = interaction.get("status")
            if status in ("failed", "cancelled"):
                self._fail(_REPORTED)
            self._pending = status in ("queued", "in_progress")
            self._may_end |= status in _INTERACTION_ENDS
        if part.get("event_type") == "interaction.cancelled":
            self._fail(_REPORTED)
        self._closed |= self._may_end and part.get("event_type") == "interaction.completed"

    def _count(self, part: dict[str, Any]) -> None:
        """Read a count of tokens. It is no usage, since nothing was spent."""
        self._may_end |= bool(part.keys() & {"input_tokens", "totalTokens", "tokensInfo"})

    def _embeddings(self, part: dict[str, Any]) -> None:
        self._note(part.get("model"), part.get("usage"), ["prompt_tokens"], [])
        self._may_end |= any("embedding" in item for item in objects(part.get("data")))

    def _gemini_embeddings(self, part: dict[str, Any]) -> None:
        self._note(None, part.get("usageMetadata"), ["promptTokenCount"], [])
        self._may_end |= bool(objects([part.get("embedding")]) or objects(part.get("embeddings")))
        for number, prediction in enumerate(objects(part.get("predictions"))):  # Vertex's form
            self._may_end |= "embeddings" in prediction
            tokens = member(prediction, "embeddings", "statistics", "token_count")
            if isinstance(tokens, int | float) and 0 <= tokens < 2**53:
                self._inputs[f"prediction {number}"] = int(tokens)

    def _note(self, model: object, usage: object, inputs: list[str], outputs: list[str]) -> None:
        """Keep a model's name and token counts. Counts are running totals, so the latest wins."""
        self._answering_model.name(model)
        for given in objects([usage]):
            for counts, names in ((self._inputs, inputs), (self._outputs, outputs)):
                for name in names:
                    if type(given.get(name)) is int and given[name] >= 0:
                        counts[name] = given[name]


def _parse(data: bytes | bytearray) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _reports_error(part: object) -> bool:
    """Whether a body or an event reports an error, in the form of any protocol.

    Proxies translate answers between protocols, but often leave errors as they came.
    """
    if not isinstance(part, dict):
        return False
    return bool(
        part.get("error")
        or part.keys() == {"error"}
        or part.get("type") in ("error", "response.failed")
        or "error" in (part.get("object"), part.get("event_type"))
        or member(part, "response", "error")
        or any(
            # vLLM says "abort" when its engine gave up on the request.
            choice.get("error") or choice.get("finish_reason") in ("error", "abort")
            for choice in objects(part.get("choices"))
        )
    )
