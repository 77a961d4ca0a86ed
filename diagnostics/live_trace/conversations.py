"""Generated conversations, each of which can be sent whole or in chunks. Needs no ADK.

Hypothesis is not used: it seeds its examples with constants from whatever local modules are
loaded, and here a counter-example is part of a verdict, which only the seed may decide.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Literal, Self, TypeVar

from live_trace.cases import DEFAULT_MODEL, Case

T = TypeVar("T")
Step = dict[str, Any]
Ending = Literal["done", "interrupted", "tool"]

_GEMINI_3 = "gemini-3.1-flash-live-preview"
_SSE_MODEL = "gemini-2.5-flash"
_USAGE = {"usage": {"in": 10, "out": 5}}
_TEXT_SHAPES = [["text"], ["thought", "text"]]
_AUDIO_SHAPES = [["audio_hex"], ["audio_hex", "transcript"], ["thought", "audio_hex"]]


@dataclass(frozen=True)
class Kind:
    """What a family of conversations does beyond cutting answers into chunks."""

    session_ids: bool = True
    empty_chunks: bool = False
    marker_on_chunk: bool = False
    """In chunks, the last message of an answer also carries its marker."""


@dataclass(frozen=True)
class Payload:
    key: str
    """A step key such as `text`."""
    chunks: list[str]

    def simpler(self) -> Iterator[Self]:
        yield from (replace(self, chunks=rest) for rest in _less_one(self.chunks) if any(rest))
        simplest = "00" if self.key == "audio_hex" else "a"
        for index, chunk in enumerate(self.chunks):
            if chunk not in ("", simplest):
                yield replace(self, chunks=_with(self.chunks, index, simplest))
        if self.key != "text":
            yield replace(self, key="text")


@dataclass(frozen=True)
class Answer:
    """What one request yields."""

    payloads: list[Payload]
    usage: Literal["first", "last"] | None
    ending: Ending
    follows_question: bool

    def steps(self, model: str, *, chunked: bool, marker_on_chunk: bool) -> list[Step]:
        steps: list[Step] = [_USAGE] if self.usage == "first" else []
        for each in self.payloads:
            chunks = each.chunks if chunked else ["".join(each.chunks)]
            steps += [{each.key: chunk} for chunk in chunks]
        if self.usage == "last":
            steps.append(_USAGE)
        if self.ending == "tool":
            marker = [] if model == _GEMINI_3 else [{"done": True}]
            return [*steps, {"tool_call": "look_up"}, *marker, {"tool_result": "look_up"}]
        if chunked and marker_on_chunk:
            return [*steps[:-1], {**steps[-1], self.ending: True}]
        return [*steps, {self.ending: True}]

    def simpler(self) -> Iterator[Self]:
        yield from (replace(self, payloads=rest) for rest in _less_one(self.payloads))
        if self.usage:
            yield replace(self, usage=None)
        if self.ending != "done":
            yield replace(self, ending="done")
        if self.follows_question:
            yield replace(self, follows_question=False)
        for index, payload in enumerate(self.payloads):
            for simpler in payload.simpler():
                yield replace(self, payloads=_with(self.payloads, index, simpler))


@dataclass(frozen=True)
class Conversation:
    kind: Kind
    model: str
    answers: list[Answer]

    def case(self, name: str, *, chunked: bool) -> Case:
        steps: list[Step] = [{"user": "Hi"}]
        for index, answer in enumerate(self.answers):
            if index and answer.follows_question:
                steps.append({"user": "Go on"})
            steps += answer.steps(
                self.model, chunked=chunked, marker_on_chunk=self.kind.marker_on_chunk
            )
        return Case.model_validate(
            {
                "id": name,
                "model": self.model,
                "transport": "sse" if self.model == _SSE_MODEL else "live",
                "session_ids": self.kind.session_ids,
                "steps": steps,
            }
        )

    def simpler(self) -> Iterator[Self]:
        """Every conversation that is one step simpler, the largest steps first."""
        yield from (replace(self, answers=rest) for rest in _less_one(self.answers))
        if self.model != DEFAULT_MODEL:
            yield replace(self, model=DEFAULT_MODEL)
        for index, answer in enumerate(self.answers):
            for simpler in answer.simpler():
                yield replace(self, answers=_with(self.answers, index, simpler))


def generate(random: Random, kind: Kind) -> Conversation:
    model = random.choice([DEFAULT_MODEL, _GEMINI_3, _SSE_MODEL])
    answers = [_answer(random, kind, model != _SSE_MODEL) for _ in range(random.randint(1, 3))]
    return Conversation(kind, model, answers)


def _answer(random: Random, kind: Kind, live: bool) -> Answer:
    shape = random.choice(_TEXT_SHAPES + _AUDIO_SHAPES if live else _TEXT_SHAPES)
    endings: list[Ending] = ["done", "tool", "interrupted"] if live else ["done", "tool"]
    return Answer(
        [_payload(random, kind, key) for key in shape],
        random.choice((None, "first", "last")),
        random.choice(endings),
        follows_question=random.random() < 0.5,
    )


def _payload(random: Random, kind: Kind, key: str) -> Payload:
    sizes = [random.randint(1, 3) for _ in range(random.randint(1, 4))]
    if kind.empty_chunks:
        sizes.insert(random.randint(0, len(sizes)), 0)
    if key == "audio_hex":
        return Payload(key, [random.randbytes(size).hex() for size in sizes])
    return Payload(key, ["".join(random.choices("ab \né☕", k=size)) for size in sizes])


def _less_one(items: list[T]) -> list[list[T]]:
    """The list without each of its items in turn, but never an empty list."""
    return [items[:i] + items[i + 1 :] for i in range(len(items))] if len(items) > 1 else []


def _with(items: list[T], index: int, item: T) -> list[T]:
    return [*items[:index], item, *items[index + 1 :]]
