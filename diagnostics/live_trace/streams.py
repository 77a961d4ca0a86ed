"""Hands server messages, one at a time, to ADK's own stream readers. Only the socket is ours."""

import asyncio
import functools
import json
from typing import Any, Protocol

from google.adk.models.gemini_llm_connection import GeminiLlmConnection
from google.adk.models.llm_response import LlmResponse
from google.adk.utils.streaming_utils import StreamingResponseAggregator
from google.genai import Client, errors, types
from google.genai.live import AsyncSession
from websockets.exceptions import ConnectionClosedError
from websockets.frames import Close

from live_trace.messages import Json


class Stream(Protocol):
    """Each call returns all that ADK yields before it waits for the server again."""

    async def deliver(self, message: Json) -> list[LlmResponse]: ...

    async def drop(self, code: int) -> list[LlmResponse]: ...

    async def cancel(self) -> None: ...


class _Socket:
    """The receiving end of a WebSocket, which tells when its reader waits for more."""

    def __init__(self) -> None:
        self.frames: asyncio.Queue[bytes | Close] = asyncio.Queue()
        self.reader_idle = asyncio.Event()

    async def recv(self, decode: bool = False) -> bytes:
        if self.frames.empty():
            self.reader_idle.set()
        frame = await self.frames.get()
        if isinstance(frame, bytes):
            return frame
        raise ConnectionClosedError(frame, None)


@functools.cache
def _client() -> Client:
    """Never connects: a session only asks it which API's messages to parse."""
    return Client(vertexai=False, api_key="unused")


class LiveStream:
    """One lasting connection: google-genai's session under ADK's GeminiLlmConnection."""

    def __init__(self, model: str, session_id: str | None) -> None:
        self._socket = _Socket()
        socket: Any = self._socket  # A session that only receives needs nothing but recv().
        session = AsyncSession(_client()._api_client, socket, session_id=session_id)
        self._connection = GeminiLlmConnection(session, model_version=model)
        self._responses: list[LlmResponse] = []
        self._reader: asyncio.Task[None] | None = None

    async def deliver(self, message: Json) -> list[LlmResponse]:
        return await self._feed(json.dumps(message).encode())

    async def drop(self, code: int) -> list[LlmResponse]:
        return await self._feed(Close(code, "dropped by the case"))

    async def cancel(self) -> None:
        if self._reader:
            self._reader.cancel()
            await asyncio.wait([self._reader])

    async def _feed(self, frame: bytes | Close) -> list[LlmResponse]:
        self._socket.reader_idle.clear()
        self._socket.frames.put_nowait(frame)
        self._reader = self._reader or asyncio.create_task(self._read())
        await self._socket.reader_idle.wait()
        if self._reader.done():
            # A dropped connection is meant to raise this; anything else is ADK failing.
            try:
                self._reader.result()
            except errors.APIError:
                if isinstance(frame, bytes):
                    raise
        responses, self._responses = self._responses, []
        return responses

    async def _read(self) -> None:
        try:
            while True:  # receive() returns at every completion marker.
                async for response in self._connection.receive():
                    self._responses.append(response)
        finally:
            self._socket.reader_idle.set()


class SseStream:
    """One HTTP response after another, each with its own aggregator."""

    def __init__(self) -> None:
        self._aggregator = StreamingResponseAggregator()

    async def deliver(self, message: Json) -> list[LlmResponse]:
        chunk = types.GenerateContentResponse.model_validate_json(json.dumps(message))
        responses = [response async for response in self._aggregator.process_response(chunk)]
        if chunk.candidates and chunk.candidates[0].finish_reason:
            if merged := self._aggregator.close():
                responses.append(merged)
            self._aggregator = StreamingResponseAggregator()
        return responses

    async def drop(self, code: int) -> list[LlmResponse]:
        await self.cancel()
        return []

    async def cancel(self) -> None:
        self._aggregator = StreamingResponseAggregator()
