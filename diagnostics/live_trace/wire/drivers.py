"""Runs a scenario through Runner.run_live, or through ADK's live evaluation loop."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.agents.live_request_queue import LiveRequestQueue
from google.adk.evaluation.eval_case import Invocation
from google.adk.evaluation.evaluation_generator import EvaluationGenerator
from google.adk.events import Event
from google.adk.models.google_llm import Gemini
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types

from live_trace.wire.scenarios import SUB_AGENT, Scenario
from live_trace.wire.server import Log, ScriptedServer
from live_trace.wire.stall import TIMEOUT_SECONDS, SkippingLoop, StallWatch


@dataclass(frozen=True)
class RunnerRun:
    log: Log
    streamed: list[Event]
    """The question, and then what run_live yielded."""
    stored: list[Event]
    """What the Runner left in ADK's SQLite session store."""


@dataclass(frozen=True)
class EvalRun:
    log: Log
    invocations: list[Invocation] | None
    """None when the loop timed out."""


def through_runner(scenario: Scenario, database: Path) -> RunnerRun:
    """For scenarios with one question: run_live makes one invocation of a whole connection."""
    return asyncio.run(_through_runner(scenario, str(database)))


def through_eval_loop(scenario: Scenario) -> EvalRun:
    loop = SkippingLoop()
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(_through_eval_loop(scenario, loop))


async def _through_runner(scenario: Scenario, database: str) -> RunnerRun:
    (question,) = map(_content, scenario.questions)
    server = ScriptedServer(scenario, hang_up=True)
    sessions = SqliteSessionService(database)
    session = await sessions.create_session(app_name="live_trace", user_id="user")
    ids = {"user_id": session.user_id, "session_id": session.id}
    queue = LiveRequestQueue()
    queue.send_content(question)
    async with asyncio.timeout(TIMEOUT_SECONDS), server.listening() as url:
        agent = _agent(scenario, server, url)
        async with Runner(app_name="live_trace", agent=agent, session_service=sessions) as runner:
            events = [event async for event in runner.run_live(**ids, live_request_queue=queue)]
    stored = await SqliteSessionService(database).get_session(app_name="live_trace", **ids)
    asked = Event(author="user", content=question, invocation_id=events[0].invocation_id)
    return RunnerRun(server.log, [asked, *events], stored.events)


async def _through_eval_loop(scenario: Scenario, loop: SkippingLoop) -> EvalRun:
    server = ScriptedServer(scenario, hang_up=False)
    conversation = [Invocation(user_content=_content(each)) for each in scenario.questions]
    watch = StallWatch(loop, conversation, scenario.last_words)
    async with server.listening() as url:
        try:
            invocations = await EvaluationGenerator._generate_inferences_from_root_agent_live(
                _agent(scenario, server, url),
                watch.user,
                session_service=watch.sessions,
                live_timeout_seconds=TIMEOUT_SECONDS,
            )
        except TimeoutError:
            if not watch.stalled:
                raise
            invocations = None
    return EvalRun(server.log, invocations)


def _agent(scenario: Scenario, server: ScriptedServer, url: str) -> LlmAgent:
    # With a key and a back end given, the client looks for no credentials of the machine's.
    client = {"api_key": "unused", "vertexai": False}
    model = Gemini(model=scenario.model, base_url=url, client_kwargs=client)
    helpers = [LlmAgent(name=SUB_AGENT, model=model)] if len(scenario.connections) > 1 else []
    return LlmAgent(name="agent", model=model, tools=[server.get_weather], sub_agents=helpers)


def _content(text: str) -> types.Content:
    return types.Content(role="user", parts=[types.Part(text=text)])
