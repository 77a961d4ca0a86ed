"""Plays a case's steps in process and collects the events that an evaluation would see."""

import asyncio
from dataclasses import dataclass, field

from google.adk.events import Event
from google.adk.flows.llm_flows.single_flow import SingleFlow
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from live_trace.cases import Case, Step
from live_trace.messages import Json, call_id, live_message, sse_message
from live_trace.streams import LiveStream, SseStream, Stream

TOOL_RESPONSE = {"result": "sunny"}


@dataclass
class Played:
    """A step, the message that it sent, and the events that followed from it."""

    step: Step
    message: Json | None = None
    events: list[Event] = field(default_factory=list)


def replay(case: Case) -> list[Played]:
    return asyncio.run(_Player(case).play())


def events_of(case: Case) -> list[Event]:
    return [event for played in replay(case) for event in played.events]


class _Player:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._streams: dict[tuple[str, str], Stream] = {}
        self._invocation_id = ""
        self._flow = SingleFlow()

    async def play(self) -> list[Played]:
        try:
            return [await self._play(step) for step in self._case.steps]
        finally:
            for stream in self._streams.values():
                await stream.cancel()

    async def _play(self, step: Step) -> Played:
        if step.user is not None:
            self._invocation_id = Event.new_id()
            return Played(step, events=[self._typed(step.user)])
        if step.user_more is not None:
            return Played(step, events=[self._typed(step.user_more)])
        if step.tool_result is not None:
            return Played(step, events=[self._tool_result(step, step.tool_result)])

        stream = self._stream(step)
        message = None
        responses = []
        if step.is_message:
            over_sse = self._case.transport == "sse"
            message = sse_message(step, self._case.model) if over_sse else live_message(step)
            responses += await stream.deliver(message)
        if step.drop is not None:
            responses += await stream.drop(step.drop)
        if step.cancel:
            await stream.cancel()
        return Played(step, message, [self._from_model(step, each) for each in responses])

    def _stream(self, step: Step) -> Stream:
        key = (step.author, step.conn)
        if key not in self._streams:
            if self._case.transport == "sse":
                self._streams[key] = SseStream()
            else:
                self._streams[key] = LiveStream(self._case.model, self._session_id(step))
        return self._streams[key]

    def _session_id(self, step: Step) -> str | None:
        return step.conn if self._case.transport == "live" and self._case.session_ids else None

    def _event(self, author: str, **fields: object) -> Event:
        return Event(invocation_id=self._invocation_id, author=author, **fields)

    def _typed(self, text: str) -> Event:
        return self._event("user", content=types.UserContent(parts=[types.Part(text=text)]))

    def _tool_result(self, step: Step, tool: str) -> Event:
        response = types.FunctionResponse(id=call_id(tool), name=tool, response=TOOL_RESPONSE)
        content = types.Content(role="user", parts=[types.Part(function_response=response)])
        return self._event(step.author, content=content, live_session_id=self._session_id(step))

    def _from_model(self, step: Step, response: LlmResponse) -> Event:
        """The wire tests hold these events against those of ADK's own live flow."""
        if heard := response.input_transcription:
            return self._event("user", input_transcription=heard, partial=response.partial)
        if said := response.output_transcription:
            return self._event(step.author, output_transcription=said, partial=response.partial)
        return self._flow._finalize_model_response_event(
            LlmRequest(), response, self._event(step.author)
        )
