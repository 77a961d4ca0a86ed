"""The gateway's own parsers: calls, answers, the key mask and the journal."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

from samerun.core.formats.document import Malformed
from samerun.core.formats.routes import Request, Usage
from samerun.models.answers import Answer
from samerun.models.calls import read_call
from samerun.models.journal import replay
from samerun.models.upstream import KeyMask, address
from support.provider import Received, parts

PATHS = {
    "openai-chat": "/chat/completions",
    "openai-responses": "/responses",
    "anthropic-messages": "/v1/messages",
    "gemini-generate": "/v1beta/models/a:generateContent",
}
ADD, SUBTRACT = {"name": "add"}, {"name": "subtract"}
WORDS = st.sampled_from(
    [
        "model",
        "messages",
        "input",
        "role",
        "system",
        "content",
        "text",
        "parts",
        "tools",
        "functionDeclarations",
        "prompt",
        "usage",
        "generationConfig",
        "max_tokens",
        "choices",
        "candidates",
        "message",
        "response",
        "type",
        "status",
        "error",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


def body_of(protocol, rules="Be brief.", tools=(ADD, SUBTRACT), effort="low", limit=9, **rest):
    talk, heat, tools = rest.get("talk", ["Hi"]), rest.get("heat", 0.5), list(tools)
    turns = [{"role": "user", "content": text} for text in talk]
    common = {"model": "a", "tools": tools, "temperature": heat, "metadata": rest.get("run")}
    return {
        "openai-chat": common
        | {"messages": [{"role": "developer", "content": rules}, *turns], "user": rest.get("run")}
        | {"reasoning_effort": effort, "max_completion_tokens": limit},
        "openai-responses": common
        | {"instructions": rules, "input": turns, "previous_response_id": rest.get("run")}
        | {"reasoning": {"effort": effort}, "max_output_tokens": limit},
        "anthropic-messages": common
        | {"system": [{"type": "text", "text": rules}], "messages": turns}
        | {"output_config": {"effort": effort}, "max_tokens": limit},
        "gemini-generate": {
            "systemInstruction": {"parts": [{"text": rules}]},
            "contents": turns,
            "labels": rest.get("run"),
            "tools": [{"functionDeclarations": tools}],
            "generation_config": {"temperature": heat, "max_output_tokens": limit}
            | {"thinkingConfig": {"thinking_level": effort}},
        },
    }[protocol]


def behaviour(protocol, headers=None, **changes):
    body = json.dumps(body_of(protocol, **changes)).encode()
    return read_call(PATHS[protocol], headers or {}, body).behaviour


def pieces(data, cuts):
    return [data[a:b] for a, b in pairwise([0, *sorted(cuts), len(data)])]


@pytest.mark.parametrize("protocol", PATHS)
@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("instructions", {"rules": "Be brief. Skill: sums."}),
        ("tools", {"tools": [SUBTRACT, ADD]}),
        ("tools", {"tools": [ADD | {"description": "Adds."}, SUBTRACT]}),
        ("effort", {"effort": "high"}),
        ("max_output_tokens", {"limit": 10}),
        ("parameters", {"heat": 0.6}),
        ("parameters", {"headers": {"anthropic-beta": "x"}}),
    ],
)
def test_what_controls_a_request_is_behaviour(protocol, field, change):
    assert getattr(behaviour(protocol), field) != getattr(behaviour(protocol, **change), field)


@pytest.mark.parametrize("protocol", PATHS)
@given(talk=st.lists(st.text(), max_size=3))
def test_questions_history_and_its_compaction_are_not_behaviour(protocol, talk):
    assert behaviour(protocol, talk=talk) == behaviour(protocol)


@pytest.mark.parametrize("protocol", PATHS)
def test_attempt_and_run_ids_are_not_behaviour(protocol):
    retry = {"x-stainless-retry-count": "1", "idempotency-key": "k"}
    assert behaviour(protocol, retry, run="run-2") == behaviour(protocol, run="run-1")


def test_text_in_any_parameter_is_kept_as_a_digest():
    body = {"model": "a", "stop": ["secret"], "suffix": "secret", "a secret key": 1}
    call = read_call("/responses", {}, json.dumps(body).encode())
    assert len(call.behaviour.parameters) == 3
    assert b"secret" not in call.behaviour.encode()


def test_two_output_limits_that_disagree_pass_for_neither():
    body = b'{"model": "a", "max_tokens": 64, "max_completion_tokens": 9000}'
    assert read_call("/chat/completions", {}, body).behaviour.max_output_tokens is None


@given(path=st.sampled_from(list(PATHS.values())), fields=st.dictionaries(WORDS, JSON, max_size=5))
def test_any_body_is_read_or_turned_away(path, fields):
    try:
        call = read_call(path, {}, json.dumps(fields | {"model": "a"}).encode())
    except Malformed:
        return
    assert call.model == "a"


@given(protocol=st.sampled_from(list(PATHS)), value=JSON, is_stream=st.booleans())
def test_any_response_has_an_outcome(protocol, value, is_stream):
    answer = Answer(protocol, 200, is_stream)
    answer.feed(b"data: " * is_stream + json.dumps(value).encode())
    outcome, problem = answer.conclude(whole=True)
    assert (outcome == "completed") == (problem is None)


def stream_of(protocol):
    return parts(Received(PATHS[protocol], {}, b'{"model": "a"}'))[1]


@pytest.mark.parametrize("protocol", PATHS)
@given(cuts=st.lists(st.integers(0, 900)), ending=st.sampled_from([b"\n", b"\r", b"\r\n"]))
def test_a_stream_reads_the_same_however_it_is_cut(protocol, cuts, ending):
    data = ending.join(b"".join(stream_of(protocol)).splitlines()) + ending
    answer = Answer(protocol, 200, True)
    for piece in pieces(data.replace(b'", "', b'",' + ending + b'data: "'), cuts):
        answer.feed(piece)
    assert answer.conclude(whole=True) == ("completed", None)
    assert answer.usage("completed") == Usage(input_tokens=7, output_tokens=2)
    assert answer.models == ["a-001"]


@pytest.mark.parametrize("protocol", PATHS)
@pytest.mark.parametrize(
    ("rest", "outcome"),
    [
        (b"", "unknown"),
        (b'data: {"error": {"code": 500}}\n\n', "failed"),
        (b"data: {\n\n", "failed"),
    ],
)
def test_a_stream_that_ends_in_good_order_has_not_thereby_completed(protocol, rest, outcome):
    answer = Answer(protocol, 200, True)
    answer.feed(stream_of(protocol)[0] + rest)
    assert answer.conclude(whole=True)[0] == outcome


def test_cached_and_thinking_tokens_are_counted():
    claude, gemini = Answer("anthropic-messages", 200, False), Answer("gemini-generate", 200, False)
    claude.feed(b'{"type": "message", "usage": {"input_tokens": 1, "cache_read_input_tokens": 9}}')
    gemini.feed(
        b'[{"candidates": [{}], "usageMetadata": '
        b'{"candidatesTokenCount": 2, "thoughtsTokenCount": 5}}]'
    )
    assert claude.usage(claude.conclude(True)[0]) == Usage(input_tokens=10)
    assert gemini.usage(gemini.conclude(True)[0]) == Usage(output_tokens=7)


@given(
    fragments=st.lists(st.sampled_from([b"sk-sk-0123", b"sk-", b"0123", b" ", b"s"])),
    cuts=st.lists(st.integers(0, 40)),
)
def test_the_key_is_masked_however_it_is_cut_and_nothing_else_changes(fragments, cuts):
    data, mask = b"".join(fragments), KeyMask("sk-sk-0123")
    passed = b"".join(map(mask.passing, pieces(data, cuts))) + mask.rest()
    assert passed == data.replace(b"sk-sk-0123", b"*" * 10)


@pytest.mark.parametrize(
    ("url", "path", "due"),
    [
        ("https://h/v1/", "/chat/completions", "https://h/v1/chat/completions"),
        ("https://h/v1", "/v1/messages", "https://h/v1/messages"),
        ("https://h", "/v1/messages", "https://h/v1/messages"),
        ("https://v1", "/v1/messages", "https://v1/v1/messages"),
        ("https://openai", "/openai/responses", "https://openai/openai/responses"),
        ("https://h/openai", "/openai/responses", "https://h/openai/responses"),
        ("https://h/openai/v1", "/openai/v1/responses", "https://h/openai/v1/responses"),
        ("https://h/openai/v1", "/deployments/a/embeddings", "https://h/openai/v1/embeddings"),
        ("https://h/deployments/d", "/v1/embeddings", "https://h/deployments/d/v1/embeddings"),
        ("https://h", "/v1/projects/p/locations/l/interactions", "https://h/v1/interactions"),
    ],
)
def test_the_api_version_stands_once(url, path, due):
    assert address(url, path) == due


@given(cut=st.integers(1, 200))
def test_a_line_cut_short_by_a_crash_leaves_unknown_and_not_a_gap(cut):
    begun = Request(
        id="1",
        route="r",
        role="main",
        provider="h",
        model="a",
        protocol="openai-chat",
        behaviour=behaviour("openai-chat"),
        outcome="unknown",
    )
    settled = begun.model_copy(update={"outcome": "completed"})
    lines = [begun.model_dump_json().encode(), settled.model_dump_json().encode()[:cut]]
    attempt = replay("sha256:" + "0" * 64, lines)
    assert (attempt.requests, attempt.unidentified) == ([begun], 1)


@pytest.mark.parametrize(
    "quoted", [rb"se\/cr+et==", rb"se\\/cr\u002Bet\u003d\u003d", b"se%2Fcr%2bet%3D%3D"]
)
@given(cuts=st.lists(st.integers(0, 40)))
def test_the_key_is_masked_however_it_is_escaped(quoted, cuts):
    mask = KeyMask("se/cr+et==")
    passed = b"".join(map(mask.passing, pieces(b"<" + quoted + b">", cuts))) + mask.rest()
    assert passed == b"<" + b"*" * len(quoted) + b">"
