"""Each protocol through its maker's own SDK."""

import anthropic
import openai
import pytest
from google import genai
from google.genai import errors, types

from samerun.core.formats.routes import Usage
from support.provider import answer, break_off, fail

RULES, QUESTION = "Be very brief.", "Who goes there?"


def chat(url, stream, retries):
    reply = openai.OpenAI(
        base_url=url, api_key="cell", max_retries=retries
    ).chat.completions.create(
        model="a",
        messages=[{"role": "system", "content": RULES}, {"role": "user", "content": QUESTION}],
        max_completion_tokens=64,
        reasoning_effort="low",
        stream=stream,
    )
    if stream:
        return "".join(choice.delta.content for part in reply for choice in part.choices)
    return reply.choices[0].message.content


def responses(url, stream, retries):
    reply = openai.OpenAI(base_url=url, api_key="cell", max_retries=retries).responses.create(
        model="a",
        instructions=RULES,
        input=QUESTION,
        max_output_tokens=64,
        reasoning={"effort": "low"},
        stream=stream,
    )
    if stream:
        return "".join(part.delta for part in reply if part.type == "response.output_text.delta")
    return reply.output_text


def messages(url, stream, retries):
    reply = anthropic.Anthropic(base_url=url, api_key="cell", max_retries=retries).messages.create(
        model="a",
        system=RULES,
        messages=[{"role": "user", "content": QUESTION}],
        max_tokens=64,
        output_config={"effort": "low"},
        stream=stream,
    )
    if stream:
        return "".join(part.delta.text for part in reply if part.type == "content_block_delta")
    return reply.content[0].text


def gemini(url, stream, retries):
    retrying = types.HttpRetryOptions(attempts=retries + 1, initial_delay=0.001, jitter=0.001)
    options = types.HttpOptions(base_url=url, retry_options=retrying)
    config = types.GenerateContentConfig(
        system_instruction=RULES,
        max_output_tokens=64,
        thinking_config=types.ThinkingConfig(thinking_level="LOW"),
    )
    asked = {"model": "a", "contents": QUESTION, "config": config}
    with genai.Client(api_key="cell", vertexai=False, http_options=options) as client:
        if stream:
            return "".join(part.text for part in client.models.generate_content_stream(**asked))
        return client.models.generate_content(**asked).text


WIRE = {
    chat: ("openai-chat", "/v1/chat/completions", "authorization"),
    responses: ("openai-responses", "/v1/responses", "authorization"),
    messages: ("anthropic-messages", "/v1/messages", "authorization"),
    gemini: ("gemini-generate", "/v1/models/a:", "x-goog-api-key"),
}
REFUSALS = (openai.APIStatusError, anthropic.APIStatusError, errors.APIError)

every_sdk = pytest.mark.parametrize("ask", WIRE)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@every_sdk
@streamed_or_not
def test_a_call_is_answered_and_recorded(serve, provider, ask, stream):
    gateway = serve(version="a-001", max_output_tokens=64)
    assert ask(gateway.url, stream, 0) == "Hello there"

    protocol, path, key_header = WIRE[ask]
    (request,), (received,) = gateway.record().requests, provider.log
    assert received.path.startswith(path)
    assert received.headers[key_header].endswith(gateway.key)
    assert not any(value.endswith("cell") for value in received.headers.values())
    assert (request.id, request.model, request.provider) == (received.id, "a", "127.0.0.1")
    assert (request.protocol, request.outcome, request.status) == (protocol, "completed", 200)
    assert request.answered_by == ["a-001"]
    assert request.usage == Usage(input_tokens=7, output_tokens=2)
    assert request.behaviour.instructions
    assert (request.behaviour.effort.lower(), request.behaviour.max_output_tokens) == ("low", 64)
    written = gateway.ledger.journal.path.read_text()
    assert not any(text in written for text in (RULES, QUESTION, "Hello", gateway.key))


@every_sdk
@streamed_or_not
def test_with_retries_on_the_record_equals_the_providers_log(gateway, provider, ask, stream):
    provider.script = [fail(500), fail(429)]
    assert ask(gateway.url, stream, 2) == "Hello there"
    requests = gateway.record().requests
    assert [each.id for each in requests] == provider.ids
    assert [(each.outcome, each.status) for each in requests] == [
        ("failed", 500),
        ("failed", 429),
        ("completed", 200),
    ]
    assert [each.repeats for each in requests] == [None, *provider.ids[:2]]


@every_sdk
@streamed_or_not
def test_no_usage_is_not_zero_usage(gateway, provider, ask, stream):
    provider.script = [answer(tokens=None), answer(tokens=(0, 0))]
    for _ in range(2):
        ask(gateway.url, stream, 0)
    usages = [each.usage for each in gateway.record().requests]
    assert usages == [None, Usage(input_tokens=0, output_tokens=0)]


@every_sdk
def test_a_broken_stream_breaks_for_the_client_and_is_unknown(gateway, provider, ask):
    provider.script = [break_off]
    with pytest.raises(Exception, match=r"(?i)incomplete|connection"):
        ask(gateway.url, True, 0)
    (request,) = gateway.record().requests
    assert (request.id, request.outcome) == (provider.ids[0], "unknown")
    assert request.usage is None or request.usage.output_tokens is None


@every_sdk
def test_a_refusal_is_shown_and_not_retried(serve, provider, ask):
    gateway = serve(max_output_tokens=32)
    with pytest.raises(REFUSALS, match="max_output_tokens is 32, but a request had 64"):
        ask(gateway.url, False, 2)
    assert (gateway.outcomes(), provider.log) == (["refused"], [])
