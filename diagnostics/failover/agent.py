"""An ADK agent with an entry step, a main model with a fallback, and a child agent."""

import os

from google.adk.agents import LlmAgent
from google.adk.models import FallbackModel, Gemini
from google.adk.runners import InMemoryRunner
from google.genai import types


async def ask(question: str) -> list[tuple[str, str]]:
    """Who said what, in order."""
    entry = LlmAgent(
        name="entry",
        model=_model("ENTRY", "model-a"),
        instruction="Name the topic of the question in one word.",
        generate_content_config=types.GenerateContentConfig(max_output_tokens=64),
    )
    child = LlmAgent(
        name="child",
        description="Does sums.",
        model=_model("CHILD", "model-c"),
        instruction="Answer with a number alone.",
        generate_content_config=types.GenerateContentConfig(max_output_tokens=128),
    )
    main = LlmAgent(
        name="main",
        model=FallbackModel(models=[_model("PRIMARY", "model-a"), _model("BACKUP", "model-b")]),
        instruction="Hand sums to the child agent.",
        generate_content_config=types.GenerateContentConfig(max_output_tokens=512),
        sub_agents=[child],
    )
    said = await _run(entry, question)
    return said + await _run(main, f"Topic: {said[-1][1]}. {question}")


def _model(route: str, name: str) -> Gemini:
    # The client insists on a key. The gateway drops it, and would add the route's own.
    return Gemini(
        model=name,
        base_url=os.environ[f"SAMERUN_ROUTE_{route}"],
        client_kwargs={"api_key": "unused"},
    )


async def _run(agent: LlmAgent, message: str) -> list[tuple[str, str]]:
    events = await InMemoryRunner(agent=agent).run_debug(message, quiet=True)
    return [
        (event.author, part.text)
        for event in events
        for part in (event.content.parts if event.content else None) or []
        if part.text
    ]
