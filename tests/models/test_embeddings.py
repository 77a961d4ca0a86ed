"""Embeddings, from the makers' SDKs to the record."""

import json
from itertools import pairwise

import openai
import pytest
from google import genai
from google.genai import types
from hypothesis import given, strategies as st

from samerun.core.formats.document import Malformed
from samerun.core.formats.routes import Usage
from samerun.core.judge.attribution import Tokens, attribute
from samerun.models import answers
from samerun.models.answers import Answer
from samerun.models.calls import read_call
from samerun.models.framing import BodyWithoutVectors
from support.provider import embed
from support.records import request, routing, traffic

TEXT, TITLE = "confidential", "Minutes"
ONE, BATCH = "/v1beta/models/a:embedContent", "/v1beta/models/a:batchEmbedContents"


def with_openai(url):
    client = openai.OpenAI(base_url=url, api_key="cell")
    return client.embeddings.create(model="a", input=[TEXT, TEXT], dimensions=2).data[1].embedding


def with_gemini(url):
    config = types.EmbedContentConfig(title=TITLE, output_dimensionality=2)
    options = types.HttpOptions(base_url=url)
    with genai.Client(api_key="cell", vertexai=False, http_options=options) as client:
        reply = client.models.embed_content(model="a", contents=[TEXT, TEXT], config=config)
    return reply.embeddings[1].values


@pytest.mark.parametrize("ask", [with_openai, with_gemini])
def test_embeddings_are_replayed(ask, serve, provider):
    provider.default = embed()
    live = serve(record=True)
    vector = ask(live.url)
    assert TEXT.encode() in live.recording().file.read()
    replay = serve(replay=live.recording())
    assert (ask(replay.url), len(provider.log)) == (vector, 1)
    assert [each.outcome for each in replay.record().requests] == ["completed"]


@pytest.mark.parametrize(
    ("ask", "protocol", "header", "named", "parameter"),
    [
        (with_openai, "openai-embeddings", "authorization", ["a-001"], "dimensions"),
        (with_gemini, "gemini-embed", "x-goog-api-key", [], "outputDimensionality"),
    ],
)
def test_embeddings_are_recorded(gateway, provider, ask, protocol, header, named, parameter):
    provider.default = embed()
    assert ask(gateway.url) == [0.5, -1.0]
    record = gateway.record()
    (made,), (received,) = record.requests, provider.log
    assert received.headers[header].endswith(gateway.key)
    assert (made.protocol, made.model, made.outcome) == (protocol, "a", "completed")
    assert (made.answered_by, made.usage) == (named, Usage(input_tokens=5))
    assert made.behaviour.parameters[parameter] == "2"
    attributed = attribute(gateway.ledger.routing, record)
    assert attributed.attribution == "as-planned"
    assert attributed.roles["main"].output_tokens == Tokens(None, 0)
    written = gateway.ledger.journal.path.read_text()
    assert TEXT not in written and TITLE not in written


def test_geminis_single_embedding_passes_too(gateway, provider):
    provider.default = embed()
    body = json.dumps({"content": {"parts": [{"text": TEXT}]}})
    assert json.load(gateway.post(f"/primary{ONE}", body))["embedding"] == {"values": [0.5, -1.0]}
    assert gateway.outcomes() == ["completed"]


def behaviour(path, body):
    return read_call(path, {}, json.dumps(body).encode()).behaviour


@given(texts=st.lists(st.text(), min_size=1, max_size=4))
def test_neither_the_texts_nor_their_number_is_behaviour(texts):
    def both(texts):
        batch = [{"content": each, "embed_content_config": {"title": each}} for each in texts]
        turns = [{"role": "system", "content": each} for each in texts]
        return (
            behaviour("/embeddings", {"model": "a", "input": texts, "messages": turns}),
            behaviour(BATCH, {"requests": batch}),
            behaviour(ONE, {"content": texts[0], "title": texts[0]}),
        )

    assert both(texts) == both(["Hi"])


def test_every_setting_in_a_batch_is_behaviour_in_any_order():
    def tasks(*names):
        return behaviour(BATCH, {"requests": [{"task_type": each} for each in names]})

    assert tasks("X", "Y") == tasks("Y", "X", "Y")
    assert len({tasks(*names).digest() for names in ("X", "Y", "XY", "XZ")}) == 4


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (ONE, {"model": "models/b"}),
        (ONE, {"requests": [{"model": "models/b"}]}),
        (BATCH, {"requests": [{"model": "models/a"}, {"model": "models/b"}]}),
        (BATCH, {"requests": [{"model": "models/a", "Model": "models/b"}]}),
        (BATCH, {"requests": [{"model": ["models/a"]}]}),
        (BATCH, {"requests": [{"embedContentConfig": {"model": "b"}}]}),
        (BATCH, {"requests": [{}], "model": "b"}),
        (BATCH, {"Requests": [{"model": "models/b"}]}),
        (BATCH, {"requests": {"model": "models/b"}}),
        (BATCH, {"requests": [[{"model": "models/b"}]]}),
    ],
)
def test_a_batch_brings_in_no_other_model(path, body):
    with pytest.raises(Malformed):
        behaviour(path, body)


def test_a_revision_of_an_embedding_model_is_that_model():
    def attribution(protocol):
        made = request(protocol=protocol, answered_by=["a-v2"])
        return attribute(routing(primary={"version": None}), traffic(made)).attribution

    assert attribution("openai-embeddings") == "as-planned"
    assert attribution("openai-chat") == "unknown"


@pytest.mark.parametrize("protocol", ["openai-embeddings", "gemini-embed"])
@pytest.mark.parametrize(
    "body", [b"{}", b'{"error": {"code": 1}}', b'{"data": [{"embedding": [1, 2', b'{"data": []}']
)
def test_a_response_without_vectors_has_failed(protocol, body):
    answer = Answer(protocol, 200, False)
    answer.feed(body)
    assert answer.conclude(True)[0] == "failed"


def test_vectors_do_not_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(answers, "MAX_READ_BYTES", 1000)
    data = [{"embedding": [0.25] * 3072}, {"embedding": "A" * 16384}]
    body = json.dumps({"data": data, "model": "a", "usage": {"prompt_tokens": 3}}, indent=2)
    answer = Answer("openai-embeddings", 200, False)
    for at in range(0, len(body), 4096):
        answer.feed(body[at : at + 4096].encode())
    assert answer.conclude(True) == ("completed", None)
    assert (answer.models, answer.usage("completed")) == (["a"], Usage(input_tokens=3))


@given(
    vectors=st.lists(st.lists(st.floats(-1, 1), max_size=60) | st.text("A/+=", max_size=200)),
    note=st.sampled_from(["", '"embedding": [1', '"values": "', "]"]),
    indent=st.sampled_from([None, 2]),
    cuts=st.lists(st.integers(0, 2000), max_size=60),
)
def test_only_the_vectors_are_dropped_however_the_body_is_cut(vectors, note, indent, cuts):
    def document(vectors):
        data = [{"note": note, "embedding": v, "inner": {"values": v}} for v in vectors]
        return {"data": data, "model": note}

    data, body = json.dumps(document(vectors), indent=indent).encode(), BodyWithoutVectors()
    for start, end in pairwise([0, *sorted(cuts), len(data)]):
        body.feed(data[start:end])
    assert json.loads(body.kept) == document([each[:0] for each in vectors])
