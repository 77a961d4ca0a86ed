"""Errors inside a successful response, and the key that an error may quote."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

from samerun.models.answers import Answer
from samerun.models.upstream import KeyMask
from support.provider import Received, answer, fail, parts, stream

PATHS = {
    "openai-chat": "/chat/completions",
    "openai-responses": "/responses",
    "anthropic-messages": "/v1/messages",
    "gemini-generate": "/v1beta/models/a:generateContent",
}
ERRORS = [
    b'event: error\ndata: {"message": "TEXT"}\n\n',
    b"data: TEXT\nevent:error\n\n",
    b'error: {"message": "TEXT"}\n\n',
    b'data: {"error": "TEXT"}\r\n\r\n',
    b'data: {"message": "TEXT", "type": "error"}\n\n',
    b'data: {"object": "error", "message": "TEXT"}\n\n',
    b'data: {"type": "response.failed", "response": {"error": {"message": "TEXT"}}}\n\n',
    b'data: {"choices": [{"finish_reason": "stop", "error": {"message": "TEXT"}}]}\n\n',
    b'data: {"choices": [{"finish_reason": "abort", "stop_reason": "TEXT"}]}\n\n',
    b'{\n  "error": {\n    "code": 503,\n    "message": "TEXT"\n  }\n}\n',
    b'{"error": {"message": "TEXT"}}',
]
ORDINARY = [
    *("anything", "placeholder", "not-needed", "sk-no-key-required", "lm-studio", "dummy-key"),
    *("12345678", "sk-1234", "EMPTY", "ollama", "hunter2", "YOUR_OPENAI_API_KEY", "token-abc123"),
    *("sk-1234567890", "sk-" + "1" * 48, "correcthorse", "notNeeded"),
]
RANDOM = ["sk-proj-Xk9fQ2mZp7LwT4vB", "5f0c1d9e", "qzkvhwpxmtrbdlgnsfjc", "xK9$mQ2"]
RANDOM += ["correct-horse-battery-staple", "sk-proj-Acme-20261234"]
CUTS = st.lists(st.integers(0, 1200))
every_protocol = pytest.mark.parametrize("protocol", PATHS)


def honest(protocol, text="Hello"):
    whole, events = parts(Received(PATHS[protocol], {}, b'{"model": "a"}'))
    said = [each.replace(b"Hello", text.encode()) for each in (json.dumps(whole).encode(), *events)]
    return said[0], said[1:]


def pieces(data, cuts):
    return [data[a:b] for a, b in pairwise([0, *sorted(cuts), len(data)])]


def masked(key, data, protocol="openai-chat", status=200, is_stream=False, cuts=()):
    mask = KeyMask(key)
    mask.spare_answers(protocol, status, is_stream)
    passed = b"".join(map(mask.passing, pieces(data, cuts)))
    assert mask.rest() == mask.rest()
    return passed + mask.rest()


@every_protocol
@given(error=st.sampled_from(ERRORS), after=st.integers(0, 7), whole=st.booleans(), cuts=CUTS)
def test_an_error_anywhere_in_a_stream_is_a_failure(protocol, error, after, whole, cuts):
    reader = Answer(protocol, 200, True)
    for piece in pieces(b"".join(honest(protocol)[1][:after]) + error, cuts):
        reader.feed(piece)
    assert reader.conclude(whole) == ("failed", "the response reported an error")


@every_protocol
@pytest.mark.parametrize(
    "harmless",
    [
        b": PROCESSING\n\n",
        b"id: 1\nretry: 5\n\n",
        b"event: ping\ndata: ping\n\n",
        b'data: {"error": null, "choices": [{"error": null}], "response": {"error": null}}\n\n',
        b'data: {"type": "response.mcp_call.failed", "item": {"error": "A tool failed."}}\n\n',
    ],
)
def test_what_only_resembles_an_error_is_none(protocol, harmless):
    first, *rest = honest(protocol, r"event: error {\"error\": 1}")[1]
    reader = Answer(protocol, 200, True)
    reader.feed(b"".join([first, harmless, *rest]))
    assert reader.conclude(True) == ("completed", None)


@every_protocol
@given(key=st.sampled_from(ORDINARY), cuts=CUTS)
def test_a_key_that_honest_text_could_hold_garbles_no_answer(protocol, key, cuts):
    whole, events = honest(protocol, f"Ask {key} or {key}")
    assert masked(key, whole, protocol, cuts=cuts) == whole
    assert masked(key, b"".join(events), protocol, is_stream=True, cuts=cuts) == b"".join(events)


def test_an_event_that_holds_such_a_key_is_not_delayed():
    mask = KeyMask("anything")
    mask.spare_answers("openai-chat", 200, True)
    events = honest("openai-chat", "anything")[1]
    assert [mask.passing(each) for each in events] == events


@every_protocol
@given(
    key=st.sampled_from(ORDINARY),
    error=st.sampled_from([*ERRORS, b"Bad key TEXT\n", b'data: {"detail": "TEXT"}\n\n']),
    cuts=CUTS,
)
def test_such_a_key_is_masked_in_a_streams_error_and_nowhere_else(protocol, key, error, cuts):
    before = b"".join(honest(protocol, key)[1])
    data, due = (before + error.replace(b"TEXT", x.encode()) for x in (key, "*" * len(key)))
    assert masked(key, data, protocol, is_stream=True, cuts=cuts) == due


@given(
    key=st.sampled_from(ORDINARY + RANDOM),
    body=st.sampled_from([b'{"error": "TEXT"}', b'{"detail": "TEXT"}', b"<p>TEXT</p>", b"TEXT"]),
    status=st.sampled_from([200, 302, 401, 500]),
    cuts=st.lists(st.integers(0, 40)),
)
def test_any_key_is_masked_in_a_body_that_is_no_answer(key, body, status, cuts):
    data, due = (body.replace(b"TEXT", x.encode()) for x in (key, "*" * len(key)))
    assert masked(key, data, status=status, cuts=cuts) == due


@pytest.mark.parametrize("key", RANDOM)
def test_a_random_key_is_masked_even_in_an_answer(key):
    assert masked(key, honest("openai-chat", key)[0]) == honest("openai-chat", "*" * len(key))[0]


@pytest.mark.parametrize("key", ["x", "key", "null", "error"])
def test_masking_leaves_an_error_readable(key):
    error = b'{"error": {"message": "Your key expired.", "param": null}}'
    assert masked(key, error, status=401) == error


def test_such_a_key_is_masked_in_headers_except_those_that_name_the_model():
    mask = KeyMask("ollama")
    mask.spare_answers("openai-chat", 200, False)
    shown = mask.headers([("X-Key", "ollama"), ("X-LiteLLM-Model-Group", "ollama/b")])
    assert shown == [("X-Key", "******"), ("X-LiteLLM-Model-Group", "ollama/b")]


def test_the_gateway_tells_answers_from_errors(serve, provider, monkeypatch):
    monkeypatch.setattr("samerun.models.live_server.KeyMask", lambda _: KeyMask("Hello"))
    error = {"error": {"message": "Bad key Hello"}}
    provider.script = [answer(), fail(401, error), stream(honest("openai-chat")[1][0], error)]
    gateway = serve()
    bodies = [gateway.post().read() for _ in range(3)]
    assert [(b"Hello" in each, b"key *****" in each) for each in bodies] == [
        (True, False),
        (False, True),
        (True, True),
    ]
    assert gateway.outcomes() == ["completed", "failed", "failed"]
