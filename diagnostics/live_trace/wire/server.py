"""A scripted Live API server that keeps its own log."""

import json
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from string import ascii_lowercase

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

from live_trace.messages import Json, call_id, live_message
from live_trace.wire.certificate import HOST, trusted_server_context
from live_trace.wire.scenarios import SUB_AGENT, TOOL, TRANSFER, Generation, Scenario


@dataclass
class Log:
    requests: list[int] = field(default_factory=list)
    """Generations started, for each question."""
    tokens: list[int | None] = field(default_factory=list)
    """Usage reported, for each question."""
    connections: int = 0
    tool_calls: int = 0
    tool_responses: int = 0
    tool_runs: int = 0


class ScriptedServer:
    def __init__(self, scenario: Scenario, *, hang_up: bool) -> None:
        """With `hang_up` the server closes normally once it has nothing more to say."""
        self.log = Log()
        self._questions = deque(scenario.questions)
        self._scripts = deque(deque(script) for script in scenario.connections)
        self._hang_up = hang_up
        self._open_calls: set[str] = set()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Yields the base URL for the client."""
        with trusted_server_context() as tls:
            async with serve(self._converse, HOST, 0, ssl=tls, ping_interval=None) as server:
                yield f"https://{HOST}:{server.sockets[0].getsockname()[1]}"

    async def get_weather(self) -> dict[str, str]:
        """Tells the weather."""  # The agents' tool: it lives here so that every run is logged.
        self.log.tool_runs += 1
        return {"result": "sunny"}

    async def _converse(self, socket: ServerConnection) -> None:
        script = self._scripts.popleft()
        session_id = ascii_lowercase[self.log.connections]
        self.log.connections += 1
        with suppress(ConnectionClosed):
            await socket.recv()  # The setup message.
            await socket.send(json.dumps({"setupComplete": {"sessionId": session_id}}))
            async for frame in socket:
                if self._asks_for_generation(json.loads(frame)) and script:
                    await self._generate(socket, script.popleft())
                    if self._hang_up and not script and not self._scripts:
                        return

    def _asks_for_generation(self, message: Json) -> bool:
        # The client writes snake_case for some messages and camelCase for others.
        ((kind, body),) = _camel_or_snake(message).items()
        body = _camel_or_snake(body)
        if kind == "toolresponse":
            return self._take_tool_responses(body["functionresponses"])
        if self._questions and json.dumps(self._questions[0]) in json.dumps(body):
            self._questions.popleft()
            self.log.requests.append(0)
            self.log.tokens.append(None)
        return bool(body.get("turncomplete") or body.get("text"))

    def _take_tool_responses(self, responses: list[Json]) -> bool:
        """Only the first response to a call starts a generation; a repeat is merely logged."""
        self.log.tool_responses += sum(response["name"] == TOOL for response in responses)
        answered = self._open_calls & {response["id"] for response in responses}
        self._open_calls -= answered
        return bool(answered)

    async def _generate(self, socket: ServerConnection, generation: Generation) -> None:
        self.log.requests[-1] += 1
        for step in generation:
            message = live_message(step)
            if step.usage:
                self.log.tokens[-1] = (self.log.tokens[-1] or 0) + step.usage.tokens
            if step.tool_call:
                self._open_calls.add(call_id(step.tool_call))
                self.log.tool_calls += step.tool_call == TOOL
            if step.tool_call == TRANSFER:
                message["toolCall"]["functionCalls"][0]["args"] = {"agent_name": SUB_AGENT}
            await socket.send(json.dumps(message))


def _camel_or_snake(members: Json) -> Json:
    return {key.replace("_", "").lower(): value for key, value in members.items()}
