"""Where a response says who answered, and what the gateway does about a hand-over."""

import json

import anthropic
import pytest
from hypothesis import given, strategies as st

from samerun.core.formats.routes import Behaviour
from samerun.core.judge.attribution import attribute
from samerun.models.answering_model import TELLING_HEADERS
from samerun.models.answers import Answer
from samerun.models.calls import Call
from samerun.models.journal import Journal
from samerun.models.ledger import Ledger
from samerun.reporting.descriptions import describe_request
from support.provider import Received, parts, stream
from support.records import changed, decision, earlier, request, routing, traffic

A, B = "a-2026-06-01", "b-2026-01-01"
CHAT, RESPONSES, MESSAGES = "openai-chat", "openai-responses", "anthropic-messages"
BLOCK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": B}}
FELL_BACK = "a proxy fell back"


def chat(model=A, message=None, **more):
    choice = {"message": {"content": "Hi", **(message or {})}, "finish_reason": "stop"}
    return {"model": model, "choices": [choice], **more}


def message(*iterations, model=A, content=()):
    usage = {"iterations": [{"type": kind, "model": name} for kind, name in iterations]}
    return {"type": "message", "model": model, "content": list(content), "usage": usage}


def response(model=A, **more):
    return {"model": model, "status": "completed", **more}


def vercel(*models):
    attempts = [{"canonicalSlug": each} for each in models]
    return chat(
        message={"provider_metadata": {"gateway": {"routing": {"modelAttempts": attempts}}}}
    )


def openrouter(*models):
    return chat(openrouter_metadata={"attempts": [{"model": each} for each in models]})


def read(protocol, body, headers=None, is_stream=False, status=200):
    """Read `body` whole, or as the last event of a stream."""
    if is_stream and protocol == RESPONSES:
        body = {"type": "response.completed", "response": body}
    data = json.dumps(body).encode()
    answer = Answer(protocol, status, is_stream, headers, asked="prod")
    answer.feed(b"data: %b\n\n" % data if is_stream else data)
    assert answer.conclude(True)[0] == ("completed" if status == 200 else "failed")
    return answer


HAND_OVERS = [
    (CHAT, chat(), {"x-litellm-attempted-fallbacks": "1", "x-litellm-model-group": "b"}, "'b'"),
    (CHAT, chat(), {"x-litellm-attempted-fallbacks": "10"}, "LiteLLM"),
    (CHAT, chat(), {"cf-aig-step": "1", "cf-aig-model": "@cf/meta/b"}, "'@cf/meta/b'"),
    (CHAT, chat(), {"helicone-fallback-index": "2"}, "Helicone"),
    (CHAT, chat(), {"x-model-router-fallback-occurred": "True"}, "Azure"),
    (CHAT, chat(), {"openai-model": "b"}, "'b' answered"),
    (CHAT, chat("a"), {"openai-model": "a-mini"}, "'a-mini' answered"),
    (CHAT, chat(), {"x-openai-model": "a-2026-07-01"}, "'a-2026-07-01' answered"),
    (CHAT, chat(), {"x-ms-served-model": B}, B),
    (CHAT, chat(), {"llm_provider-openai-model": B}, B),
    (CHAT, chat("b-0125"), {"llm_provider-openai-model": "a"}, "'a' answered"),
    (CHAT, vercel("x/a", "y/b"), {}, "'y/b'"),
    (CHAT, openrouter("x/a", "x/a", "y/b"), {}, "'y/b'"),
    (RESPONSES, response(headers={"OpenAI-Model": ["b"]}), {}, "'b' answered"),
    (MESSAGES, message(content=[BLOCK]), {}, "a fallback block"),
    (MESSAGES, message(content=[{"type": "fallback"}]), {}, "a fallback block"),
    (MESSAGES, message(("fallback_message", B), model=B), {}, "usage.iterations"),
    (MESSAGES, message(("message", A), ("message", B)), {}, B),
]
HONEST = [
    (CHAT, chat(), {"x-litellm-attempted-fallbacks": "0", "x-litellm-model-group": "smart"}),
    (CHAT, chat(), {"x-litellm-attempted-retries": "2", "x-litellm-model-name": "azure/prod"}),
    (CHAT, chat(), {"cf-aig-step": "0", "cf-aig-model": "prod", "helicone-fallback-index": "0"}),
    (CHAT, chat(), {"x-model-router-fallback-occurred": "false", "cf-aig-step": ""}),
    (CHAT, chat(), {"x-portkey-last-used-option-index": "config.targets[1]"}),
    (CHAT, chat(), {"x-ms-spillover-from-deployment": "ptu", "x-ms-deployment-name": "prod"}),
    (CHAT, chat(), {"openai-model": "a"}),
    (CHAT, chat(), {"openai-model": "openai/A-latest"}),
    (CHAT, chat(), {"openai-model": "a-20260601"}),
    (CHAT, chat(), {"openai-model": "not a name"}),
    (CHAT, chat("a"), {"openai-model": A}),
    (CHAT, chat(""), {"openai-model": A}),
    (CHAT, chat("prod"), {"llm_provider-x-ms-served-model": A}),
    (CHAT, chat(moderation={"input": {"model": "moderator"}}), {}),
    (CHAT, vercel("x/a"), {}),
    (CHAT, openrouter("x/a", "x/a"), {}),
    (RESPONSES, response("prod"), {"x-ms-served-model": A}),
    (RESPONSES, response(tools=[{"type": "image_generation", "model": "painter"}]), {}),
    (MESSAGES, message(("message", "a"), ("message", None)), {}),
    (MESSAGES, message(("advisor_message", B), ("compaction", B), ("message", A)), {}),
    (MESSAGES, message(content=[{"type": "tool_use", "input": BLOCK}]), {}),
]
streamed_or_not = pytest.mark.parametrize("is_stream", [False, True])


@streamed_or_not
@pytest.mark.parametrize(("protocol", "body", "headers", "said"), HAND_OVERS)
def test_a_hand_over_is_noticed_from_the_listed_headers(protocol, body, headers, said, is_stream):
    assert said in read(protocol, body, headers, is_stream).handed_over
    assert headers.keys() <= TELLING_HEADERS


@streamed_or_not
@pytest.mark.parametrize(("protocol", "body", "headers"), HONEST)
def test_an_honest_response_names_one_version(protocol, body, headers, is_stream):
    answer = read(protocol, body, headers, is_stream)
    assert (answer.models, answer.handed_over) == ([A], None)


def test_no_header_is_read_that_a_recording_would_drop():
    asked = set()

    class Watched(dict):
        def get(self, name, default=None):
            asked.add(name)
            return "1"

    Answer(CHAT, 200, False, Watched(any="1"))
    assert asked - {""} == TELLING_HEADERS


def test_an_alias_in_a_header_is_not_taken_for_a_version_while_the_body_is_awaited():
    answer = Answer(CHAT, 200, True, {"openai-model": "a"})
    answer.feed(b'data: {"model": "", "choices": []}\n\n')
    assert answer.models == []
    answer.feed(b"data: %b\n\n" % json.dumps(chat()).encode())
    assert answer.models == [A]


def test_a_header_cannot_hide_a_model_that_the_stream_names_later():
    answer = Answer(CHAT, 200, True, {"x-ms-served-model": "a"}, asked="a")
    for name in "ab":
        answer.feed(b"data: %b\n\n" % json.dumps(chat(name)).encode())
    assert answer.models == ["a", "b"]


def test_a_second_edition_of_an_embedding_model_is_no_hand_over():
    assert not read(CHAT, chat("ada-002-v2"), {"openai-model": "ada-002"}).handed_over


def test_nobody_answered_an_http_error():
    headers = {"x-litellm-attempted-fallbacks": "1", "openai-model": "b"}
    answer = read(CHAT, chat(), headers, status=503)
    assert (answer.models, answer.handed_over) == ([], None)


def test_no_free_text_enters_the_note_of_a_hand_over():
    headers = {"x-litellm-attempted-fallbacks": "1", "x-litellm-model-group": "my secret plan"}
    assert "secret" not in read(CHAT, chat(), headers).handed_over


KEYS = st.sampled_from(
    [
        *("type", "model", "to", "content", "content_block", "usage", "iterations", "response"),
        *("headers", "openai-model", "openrouter_metadata", "attempts", "choices", "delta"),
        *("provider_metadata", "gateway", "routing", "modelAttempts", "data", "embedding", "error"),
    ]
)
NAMES = st.sampled_from(["fallback", "fallback_message", "message", "a", A, B, "\ud800", "/:\n"])
JSON = st.recursive(
    st.none() | st.integers() | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=20,
)


@pytest.mark.slow
@given(
    protocol=st.sampled_from([CHAT, RESPONSES, MESSAGES, "openai-embeddings", "gemini-embed"]),
    events=st.lists(st.dictionaries(KEYS, JSON), max_size=3),
    headers=st.dictionaries(st.sampled_from(sorted(TELLING_HEADERS)), NAMES | st.text()),
    size=st.integers(1, 50),
)
def test_any_response_is_attributed_the_same_however_it_is_cut(protocol, events, headers, size):
    data = b"".join(b"data: %b\n\n" % json.dumps(each).encode() for each in events)
    whole, cut = (Answer(protocol, 200, True, headers) for _ in range(2))
    whole.feed(data)
    for at in range(0, len(data), size):
        cut.feed(data[at : at + size])
    assert whole.conclude(True) == cut.conclude(True)
    assert (whole.models, whole.handed_over) == (cut.models, cut.handed_over)
    assert request(answered_by=cut.models, handed_over=cut.handed_over).encode()


@pytest.mark.parametrize("version", [A, None])
def test_anthropics_sdk_and_the_record_agree_on_a_fallback(serve, provider, version):
    start, *_, delta, stop = parts(Received("/v1/messages", {}, b"{}"), A)[1]
    block = {"type": "content_block_start", "index": 0, "content_block": BLOCK}
    provider.script = [stream(start, block, delta, stop)]
    gateway = serve(version=version)
    client = anthropic.Anthropic(base_url=gateway.url, api_key="cell")
    with client.beta.messages.stream(model="a", max_tokens=9, messages=[]) as reply:
        assert reply.get_final_message().model == B
    assert gateway.post().status == 403
    record = gateway.record()
    assert record.requests[0].answered_by == [A, B]
    assert attribute(gateway.ledger.routing, record).reasons == [
        f"routes.primary.model is 'a', but the provider fell back to '{B}' (a fallback block)"
    ]


@pytest.mark.parametrize("route", ["entry", "primary", "child"])
@pytest.mark.parametrize("pinned", [{}, {"version": None}])
def test_a_hand_over_contradicts_the_plan_in_any_role(route, pinned):
    requests = [request(), request(route, handed_over=FELL_BACK)]
    assert attribute(routing(**{route: pinned}), traffic(*requests)).attribution == "contradicted"
    assert decision(earlier(requests)).answer == "refused"
    assert FELL_BACK in describe_request(requests[1])


@pytest.fixture
def cell(tmp_path):
    """Make the ledgers of one run's cells."""
    replaced, journals = {}, []

    def make(expects=None):
        journals.append(Journal(tmp_path / str(len(journals))))
        return Ledger(changed(routing(), attribution=expects), journals[-1], replaced)

    yield make
    for each in journals:
        each.close()


def ask(ledger, **parameters):
    behaviour = Behaviour(tools=[], max_output_tokens=64, parameters=parameters)
    return ledger.admit("primary", "models.example.org", Call(CHAT, "a", behaviour), b"")


@pytest.mark.parametrize(("expects", "then"), [(None, "refused"), ("contradicted", "unknown")])
def test_a_hand_over_stops_only_its_own_cell_and_only_if_unexpected(cell, expects, then):
    ledger = cell(expects)
    named = changed(ask(ledger), answered_by=[B])
    ledger.settle(named)  # the announcement may be the stream's last event
    ledger.settle(changed(named, handed_over=FELL_BACK, outcome="completed"))
    assert (ask(ledger).outcome, ledger.error) == (then, None)
    assert ask(cell()).outcome == "unknown"


@pytest.mark.parametrize(("allowed", "then"), [({}, "refused"), ({"models": "x"}, "unknown")])
def test_another_version_stops_other_cells_unless_the_request_allowed_it(cell, allowed, then):
    ledger = cell()
    ledger.settle(changed(ask(ledger, **allowed), answered_by=[B], outcome="completed"))
    assert ask(ledger).outcome == "refused"
    assert ask(cell()).outcome == then
