"""A recording and its replay, seen from the client's side."""

import asyncio
import http.client
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from unittest.mock import Mock

import anthropic
import openai
import pytest
from google import genai
from google.genai import types
from hypothesis import given, strategies as st

from samerun.core.formats.document import Malformed
from samerun.core.formats.recording import RecordedRequest, split_lines
from samerun.core.rules import RULES
from samerun.models.recorder import readable_texts
from samerun.models.replay import Replay, request_key
from support.provider import answer, break_off, fail, hang, hang_up, parts

ASKED = [{"role": "user", "content": "Who goes there?"}]


def chat(url, stream, **settings):
    client = openai.OpenAI(base_url=url, api_key="cell", **settings)
    reply = client.chat.completions.create(model="a", messages=ASKED, stream=stream)
    return list(reply) if stream else (reply, reply._request_id)


def responses(url, stream, **settings):
    client = openai.OpenAI(base_url=url, api_key="cell", **settings)
    reply = client.responses.create(model="a", input="Who goes there?", stream=stream)
    return list(reply) if stream else (reply, reply._request_id)


def messages(url, stream, **settings):
    client = anthropic.Anthropic(base_url=url, api_key="cell", **settings)
    reply = client.messages.create(model="a", messages=ASKED, max_tokens=9, stream=stream)
    return list(reply) if stream else (reply, reply._request_id)


def gemini(url, stream):
    retrying = types.HttpRetryOptions(attempts=3, initial_delay=0.001, jitter=0.001)
    options = types.HttpOptions(base_url=url, retry_options=retrying)
    with genai.Client(api_key="cell", vertexai=False, http_options=options) as client:
        if stream:  # its objects hold every header of the response
            return list(client.models.generate_content_stream(model="a", contents="Who?"))
        return client.models.generate_content(model="a", contents="Who?")


def with_headers(handler):
    """Answer as a real provider does, with headers that name the account."""
    whole, events = parts(handler.received)
    headers = {"X-Request-Id": "req-1", "Request-Id": "req-1", "Openai-Organization": "org-private"}
    headers |= {"Date": "Mon, 01 Jun 2026 12:00:00 GMT", "Set-Cookie": "session=private"}
    if handler.received.streams:
        return handler.reply(200, b"".join(events), headers | {"Content-Type": "text/event-stream"})
    return handler.reply(200, whole, headers)


def facts(gateway):
    """What the gateway recorded, without the ids that are new each time."""
    requests = gateway.recording().traffic.requests
    return [each.model_dump(exclude={"id", "repeats", "exchange"}) for each in requests]


def numbered(handler):
    handler.reply(200, {"model": "a-001", "choices": [{"message": len(handler.server.log)}]})


def said(response):
    return json.loads(response.read())["choices"][0]["message"]


@pytest.mark.parametrize("ask", [chat, responses, messages, gemini])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_each_sdk_gets_the_same_objects(ask, stream, serve, provider):
    provider.script, provider.default = [fail(500), fail(429)], with_headers
    live = serve(record=True)
    objects = ask(live.url, stream)
    replay = serve(replay=live.recording())
    assert objects and ask(replay.url, stream) == objects
    assert facts(replay) == facts(live)
    assert [each["status"] for each in facts(replay)] == [500, 429, 200]
    assert (len(provider.log), replay.ledger.error, replay.replay.summary().unused) == (3, None, [])
    recorded = live.recording().file.read()
    assert b"private" not in recorded and b"cell" not in recorded and b"req-1" in recorded


@pytest.mark.parametrize("ask", [chat, responses, messages])
@pytest.mark.parametrize("fault", [break_off, hang_up, hang, fail(400, b"\xff not UTF-8")])
def test_each_failure_fails_in_the_same_way(ask, fault, serve, provider):
    def failure(gateway):
        with pytest.raises(Exception) as caught:
            ask(gateway.url, True, max_retries=0, timeout=0.3 if fault is hang else 60)
        return type(caught.value), re.sub(r"127.0.0.1:\d+", "", str(caught.value))

    provider.default = fault
    live = serve(record=True)
    expected = failure(live)
    replay = serve(replay=live.recording())
    assert failure(replay) == expected
    assert facts(replay) == facts(live) and len(provider.log) == 1


def test_a_provider_that_could_not_be_reached(serve):
    live = serve("http://127.0.0.1:1/v1", record=True)
    for gateway in (lambda: live, lambda: serve(replay=live.recording())):
        with pytest.raises(http.client.RemoteDisconnected):
            (last := gateway()).post()
        assert [each["problem"] for each in facts(last)] == ["the provider could not be reached"]


def test_what_was_refused_is_refused_and_what_was_answered_is_answered(serve, provider):
    """Live, a wrong version stops later requests. Which ones came too late is in the recording."""
    provider.default = answer(version="a-002")
    live = serve(record=True, version="a-001")
    assert b"a-002" in live.post(n=1).read()  # only the body tells the gateway the version
    assert live.post(n=2).status == 403
    replay = serve(replay=live.recording(), version="a-001")
    assert [replay.post(n=n).status for n in (2, 1)] == [403, 200]
    assert facts(replay) == facts(live)[::-1] and not replay.ledger.error

    capped = serve(replay=live.recording(), version="a-001", max_requests=1)
    assert [capped.post(n=n).status for n in (1, 2)] == [200, 403] and not capped.ledger.error
    # Once the plan names that version, the refusal would pass for the model's wrong answer.
    corrected = serve(replay=live.recording(), version="a-002")
    assert [corrected.post(n=n).status for n in (1, 2)] == [200, 403]
    assert "number 2 was never sent, since routes.primary.version" in corrected.ledger.error


def test_samerun_s_own_error_is_never_replayed_as_an_answer(serve):
    stopped = serve(record=True, changed=iter([None, "quiz.py"]).__next__)
    for _ in ("live", "its replay", "a replay of that"):
        assert [stopped.post(n=n).status for n in (1, 2)] == [200, 403]
        assert stopped.ledger.error and stopped.recording().file.read().count(b"\n") == 1
        stopped = serve(replay=stopped.recording())


def test_a_request_whose_answer_never_came_says_so(serve, provider):
    provider.default, live = hang, serve(record=True)
    with pytest.raises(TimeoutError):
        live.post(wait=0.1)
    replay = serve(replay=live.recording())
    with pytest.raises(TimeoutError):
        replay.post(wait=0.1)
    assert replay.post().status == 403 and "the check hung up first" in replay.ledger.error


def test_a_hand_over_in_a_header_is_replayed(serve, provider):
    told = {"X-LiteLLM-Attempted-Fallbacks": "1", "X-LiteLLM-Model-Group": "spare"}
    provider.default = lambda handler: handler.reply(200, parts(handler.received)[0], told)
    live = serve(record=True)
    live.post().read()
    replay = serve(replay=live.recording())
    replay.post().read()
    assert facts(replay) == facts(live) and "spare" in facts(replay)[0]["handed_over"]


def test_the_key_is_masked_in_the_recording_too(serve, provider):
    live = serve(record=True)
    provider.default = fail(401, f"{live.key} is wrong".encode(), {"X-Request-Id": live.key})
    live.post("/primary/chat/completions?key=own-key", headers={"Authorization": "own-key"}).read()
    recorded = live.recording().file.read()
    assert b"* is wrong" in recorded and b"own-key" not in recorded
    assert live.key.encode() not in recorded


def test_equal_requests_get_their_own_answers_in_order_and_no_more(serve, provider):
    provider.default = numbered
    live = serve(record=True)
    assert [said(live.post(seed=seed)) for seed in (1, 2, 1, 1)] == [1, 2, 3, 4]
    replay = serve(replay=live.recording())
    laid_out_otherwise = '{ "seed": 1.0, "messages": [], "model": "a" }'
    assert [said(replay.post(body=laid_out_otherwise)) for _ in range(3)] == [1, 3, 4]
    assert replay.post(seed=1).status == 403
    assert "every answer to it has been used" in replay.ledger.error
    assert replay.replay.summary().unused == ["number 2 (main on primary, a)"]


@pytest.mark.slow
def test_concurrent_requests_get_their_answers_and_end_in_the_recorded_order(
    serve, provider, monkeypatch
):
    def last_first(handler):
        number = handler.received.body["seed"]
        handler.server.wait_for(len(turns))
        turns[number].wait()
        choice = {"message": number, "finish_reason": "stop"}
        handler.reply(200, {"model": "a-001", "choices": [choice]})

    def in_order_of_ending(gateway):
        with ThreadPoolExecutor(len(turns)) as pool:
            asking = {pool.submit(lambda n=n: said(gateway.post(seed=n))): n for n in range(12)}
            for future in as_completed(asking):
                assert future.result() == asking[future]
                yield asking[future]
                turns[asking[future] - 1].set()

    turns = [threading.Event() for _ in range(12)]
    turns[-1].set()
    provider.default, live = last_first, serve(record=True)
    assert list(in_order_of_ending(live)) == list(range(12))[::-1]
    replay = serve(replay=live.recording())
    assert len(list(in_order_of_ending(replay))) == 12
    lines = map(json.loads, replay.recording().file.read().splitlines())
    ended = sorted(lines, key=lambda each: each["ended"])
    assert [json.loads(each["request"]["body"])["seed"] for each in ended] == list(range(12))[::-1]

    # A client that asks one at a time is kept waiting for the others only once.
    monkeypatch.setattr(asyncio, "wait_for", waits := Mock(wraps=asyncio.wait_for))
    patient = serve(replay=live.recording())
    assert [said(patient.post(seed=n)) for n in range(12)] == list(range(12))
    assert waits.call_count == 1

    # One that gives up during that wait gets the answer when it tries again.
    hasty = serve(replay=live.recording())
    client = openai.OpenAI(base_url=hasty.url, api_key="cell", timeout=0.5)
    asked = {"model": "a", "messages": [], "seed": 0}
    assert client.chat.completions.create(**asked).choices[0].message == 0
    assert hasty.outcomes() == ["refused", "completed"] and not hasty.ledger.error


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"temperature": 1}, "body.temperature: 0.5 -> 1"),
        ({"model": "b"}, 'body.model: "a" -> "b"'),
        ({"messages": [*ASKED, *ASKED]}, "body.messages: 1 entries -> 2"),
        (
            {"messages": [{"role": "user", "content": "Long. " * 99 + "What is 2 + 3?"}]},
            'body.messages[0].content: "...ong. Long. Long. Long. What is 2 + 2?" -> "...ong. Lo',
        ),
    ],
)
def test_a_request_that_was_not_recorded_is_named_and_never_sent(
    change, difference, serve, provider
):
    def body(question):
        content = "Long. " * 99 + question
        return {
            "model": "a",
            "temperature": 0.5,
            "messages": [{"role": "user", "content": content}],
        }

    live = serve(record=True)
    for question in ("Who are you, and why?", "What is 2 + 2?", "Where is it all?"):
        live.post(body=json.dumps(body(question))).read()
    replay = serve(replay=live.recording())
    assert replay.post(body=json.dumps(body("What is 2 + 2?") | change)).status == 403
    assert "is not in the recording. The nearest, number" in replay.ledger.error
    assert difference.partition(': "...')[0] in replay.ledger.error
    assert "entries" in difference or "number 2, differs" in replay.ledger.error
    assert "..." not in difference or '2 + 2?" -> "...' in replay.ledger.error
    assert replay.post(body=json.dumps(body("Where is it all?"))).status == 403
    assert len(provider.log) == 3


def nested(path, value):
    """`value` at a path such as "tools.[].function"."""
    for step in reversed(path.split(".") if path else []):
        value = [value] if step == "[]" else {step: value}
    return value


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("", False),
        ("messages.[]", False),
        ("messages.[].content.[]", False),
        ("tools.[].function", False),
        ("generationConfig", False),
        ("response_format.json_schema.schema.properties", True),
        ("text.format.schema.$defs.messages.properties", True),
        ("tools.[].input_schema.properties", True),
        ("generationConfig.responseSchema.properties", True),
        ("messages.[].content.[].input", True),
        ("contents.[].parts.[].functionResponse.response", True),
        ("a_field_of_tomorrow", True),
    ],
)
@given(order=st.permutations("abc"))
def test_the_order_of_keys_counts_wherever_a_model_may_see_it(path, counts, order):
    def keys(names):
        body = json.dumps(nested(path, dict.fromkeys(names, 1)))
        request = RecordedRequest(route="main", path="/", query={}, headers={}, body=body)
        return request_key(request), request_key(request, by_key_order=False)

    (new, new_before_rules_3), (old, old_before_rules_3) = keys(order), keys("abc")
    assert (new != old) == (counts and order != list("abc"))
    assert new_before_rules_3 == old_before_rules_3


def test_a_reordered_schema_is_named_and_older_rules_replay_it(serve):
    def schema(*names):
        return {"json_schema": {"schema": {"properties": {name: {} for name in names}}}}

    live = serve(record=True)
    live.post(response_format=schema("reasoning", "answer")).read()
    replay = serve(replay=live.recording())
    assert replay.post(response_format=schema("answer", "reasoning")).status == 403
    assert "order of the keys of body.response_format.json_schema.schema.pro" in replay.ledger.error
    body = {"model": "a", "messages": [], "response_format": schema("answer", "reasoning")}
    reordered = RecordedRequest(
        route="primary", path="/chat/completions", query={}, headers={}, body=json.dumps(body)
    )
    for number, is_answered in ((1, True), (2, True), (3, False)):
        answers = Replay(live.recording(), RULES[number].replays_by_key_order)
        assert bool(answers.take(reordered)) == is_answered


def test_a_secret_that_a_stream_cut_into_pieces_can_be_found(serve, provider):
    secret = "postgres://admin:hunter2@db.example.org"

    def spelling(handler):
        handler.begin_stream()
        for letter in secret:
            event = {"id": "c", "choices": [{"index": 0, "delta": {"content": letter}}]}
            handler.chunk(f"data: {json.dumps(event)}\n\n".encode())
        handler.chunk(b"")

    provider.default, live = spelling, serve(record=True)
    live.post(stream=True, system="line one\nline two").read()
    (text,) = readable_texts(live.recording().file.chunks())
    assert secret.encode() in text and b"line one\nline two" in text


@pytest.mark.parametrize(
    "body",
    [
        b'[{"parts": [{"text": "hun"}]},\n{"parts": [{"text": "ter2"}]}]',
        b'data: {"delta":\ndata: "hun"}\n\ndata: {"delta":\ndata: "ter2"}\n\n',
        b"".join(
            b'data: {"output_index": %d, "delta": "%b"}\n\n' % each
            for each in [(0, b"hun"), (1, b"other"), (0, b"ter2")]
        ),
    ],
)
def test_pieces_are_joined_in_each_form_of_stream(body, serve, provider):
    provider.default, live = lambda handler: handler.reply(200, body), serve(record=True)
    live.post().read()
    assert b"hunter2" in b"".join(readable_texts(live.recording().file.chunks()))


@pytest.mark.slow
def test_an_exchange_that_is_too_large_puts_the_cell_in_error(serve, provider):
    provider.default = lambda handler: handler.reply(200, b" " * 2**26)
    live = serve(record=True)
    live.post().read()
    assert live.recording().file.size == 0 and "too large to record" in live.ledger.error


@given(st.lists(st.binary(max_size=6).map(lambda each: each.replace(b"\0", b"\n")), max_size=8))
def test_lines_are_split_wherever_the_chunks_end(chunks):
    whole = b"".join(chunks)
    if whole.endswith(b"\n") or not whole:
        assert list(split_lines(chunks)) == [each + b"\n" for each in whole.split(b"\n")[:-1]]
    else:
        with pytest.raises(Malformed):
            list(split_lines(chunks))
