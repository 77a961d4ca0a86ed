"""Azure, Vertex, interactions and token counts, through the makers' own SDKs."""

import json
from urllib.parse import urlsplit

import anthropic
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials
from hypothesis import given, strategies as st

from samerun.core.formats.document import Malformed
from samerun.core.formats.routes import Usage
from samerun.core.judge.attribution import Tokens, attribute
from samerun.models.calls import read_call
from samerun.models.upstream import address
from support.provider import answer, fail, hang, stream

ASKED = [{"role": "user", "content": "Who goes there?"}]
PROJECT = "/v1/projects/ours/locations/here"
GEMINI, CLAUDE = (f"{PROJECT}/publishers/{maker}/models" for maker in ("google", "anthropic"))
KEY_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}


def azure(url, **settings):
    settings = settings or {"api_key": "cell"}
    return openai.AzureOpenAI(azure_endpoint=url, api_version="2024-10-21", **settings)


def gemini(url):
    return genai.Client(api_key="cell", vertexai=False, http_options={"base_url": url})


def vertex(url):
    # With credentials of its own, the client does not look for the host's.
    place = {"project": "theirs", "location": "there", "credentials": Credentials("cell")}
    return genai.Client(vertexai=True, http_options={"base_url": url}, **place)


def claude(url, **settings):
    return anthropic.Anthropic(base_url=url, api_key="cell", **settings)


def claude_on_vertex(url):
    place = {"project_id": "theirs", "region": "there", "access_token": "cell"}
    return anthropic.AnthropicVertex(base_url=url, **place)


def foundry(url):
    return anthropic.AnthropicFoundry(base_url=url, api_key="cell")


def entra(url):
    return azure(url, azure_ad_token="cell")


def chat(client, streams=False, model="a"):
    return client.chat.completions.create(model=model, messages=ASKED, max_tokens=9, stream=streams)


def respond(client, streams=False, model="a"):
    return client.responses.create(model=model, input="Who?", max_output_tokens=9, stream=streams)


def message(client, streams=False, model="a", **more):
    return client.messages.create(model=model, messages=ASKED, max_tokens=9, stream=streams, **more)


def generate(client, streams=False, model="a"):
    call = client.models.generate_content_stream if streams else client.models.generate_content
    return call(model=model, contents="Who?", config={"max_output_tokens": 9})


def interact(client, streams=False, model="a", **more):
    config = {"max_output_tokens": 9, "thinking_level": "low"}
    return client.interactions.create(
        model=model, input="Who?", generation_config=config, stream=streams, **more
    )


CALLS = [
    (azure, chat, "", "/openai/deployments/a/chat/completions?api-version=", "api-key"),
    (entra, chat, "/openai", "/openai/deployments/a/chat/completions?", "authorization"),
    (azure, respond, "", "/openai/responses?api-version=", "api-key"),
    (foundry, message, "/anthropic", "/anthropic/v1/messages", "api-key x-api-key"),
    (vertex, generate, PROJECT, f"{GEMINI}/a:", "authorization"),
    (vertex, interact, PROJECT, f"{PROJECT}/interactions", "authorization"),
    (gemini, interact, "/v1beta", "/v1beta/interactions", "x-goog-api-key"),
    (claude_on_vertex, message, PROJECT, f"{CLAUDE}/a:", "authorization"),
]


def attributed(gateway):
    return attribute(gateway.ledger.routing, gateway.record())


def facts(gateway):
    ids = {"id", "repeats", "exchange"}
    return [request.model_dump(exclude=ids) for request in gateway.record().requests]


@pytest.mark.parametrize(("connect", "ask", "ending", "path", "key_headers"), CALLS)
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
def test_a_call_is_sent_attributed_and_replayed(
    serve, provider, connect, ask, ending, path, key_headers, streams
):
    def reply(gateway):
        with connect(gateway.url) as client:
            return list(ask(client, True)) if streams else ask(client)

    route = {"url": provider.url + ending, "version": "a-001", "max_output_tokens": 9}
    live = serve(**route, record=True)
    objects = reply(live)
    assert "Hello" in str(objects)
    (request,), (received,) = live.record().requests, provider.log
    assert received.path.startswith(path)
    assert KEY_HEADERS & received.headers.keys() == set(key_headers.split())
    assert all(received.headers[name].endswith(live.key) for name in key_headers.split())
    assert (request.outcome, request.answered_by) == ("completed", ["a-001"])
    assert request.usage == Usage(input_tokens=7, output_tokens=2)
    assert attributed(live).attribution == "as-planned"

    replay = serve(**route, replay=live.recording())
    assert reply(replay) == objects
    assert (facts(replay), len(provider.log)) == (facts(live), 1)


@pytest.mark.parametrize(("connect", "ask"), [call[:2] for call in CALLS])
def test_another_model_is_not_sent(gateway, provider, connect, ask):
    with connect(gateway.url) as client, pytest.raises(Exception, match="asked for 'b'"):
        ask(client, model="b")
    assert (attributed(gateway).attribution, provider.log) == ("contradicted", [])


@pytest.mark.parametrize(("connect", "ask"), [call[:2] for call in CALLS])
def test_calls_that_earlier_rules_refused_stay_refused_under_them(serve, provider, connect, ask):
    gateway = serve(rules=None)
    with connect(gateway.url) as client:
        if connect is foundry:
            assert ask(client)
            return
        with pytest.raises(Exception, match="generateContent or embeddings"):
            ask(client)
    assert (gateway.record().unidentified, provider.log) == (1, [])


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/openai/deployments/b/chat/completions", {"model": "a"}),
        ("/openai/deployments/a/chat/completions", {"model": "b"}),
        ("/openai/deployments/a/chat/completions", {"Model": "b"}),
        ("/openai/deployments/../chat/completions", {"model": ".."}),
        (f"{GEMINI}/b:countTokens", {}),
        (f"{GEMINI}/a:countTokens", {"generate_content_request": {"model": "models/b"}}),
        (f"{GEMINI}/a:predict", {"instances": [{"prompt": "a picture"}]}),
        (f"{CLAUDE}/a:rawPredict", {"model": "b"}),
        (f"{CLAUDE}/count-tokens:rawPredict", {"model": "b"}),
        (f"{PROJECT}/publishers/other/models/a:generateContent", {}),
        (f"{PROJECT}/endpoints/a:generateContent", {}),
        ("/v1beta/interactions", {"model": "a", "agent": "research"}),
        ("/v1beta/interactions", {"model": "a", "generation_config": {"model": "b"}}),
    ],
)
def test_no_spelling_reaches_another_model(gateway, provider, path, body):
    assert gateway.post(f"/primary{path}", json.dumps(body)).status == 403
    assert provider.log == []


def test_the_routes_url_may_name_a_deployment_that_differs_from_its_model(serve, provider):
    gateway = serve(f"{provider.url}/openai/deployments/prod")
    chat(azure(gateway.url, api_key="cell", azure_deployment="prod"))
    chat(azure(gateway.url))
    assert attribute(gateway.ledger.routing, gateway.so_far()).attribution == "as-planned"
    with pytest.raises(openai.PermissionDeniedError, match="deployment and its model differ"):
        chat(azure(gateway.url, api_key="cell", azure_deployment="other"))
    paths = [urlsplit(received.path).path for received in provider.log]
    assert paths == ["/openai/deployments/prod/chat/completions"] * 2


@given(
    st.sampled_from(["", "/v1", "/openai", "/openai/v1", "/openai/deployments/a", PROJECT]),
    st.lists(
        st.sampled_from(["/v1", "/openai", "/..", "/projects/x/locations/y", "/deployments/a"]),
        max_size=3,
    ),
    st.sampled_from(["/responses", "/interactions", "/models/a:countTokens", "/embeddings"]),
)
def test_an_accepted_path_stays_under_the_routes_url_and_names_no_project(ending, start, call):
    url, path = f"https://h{ending}", "".join(start) + call
    try:
        read_call(path, {}, b'{"model": "a"}', url)
    except Malformed:
        return
    sent = address(url, path)
    assert sent.startswith(f"{url}/") and sent.endswith(call)
    assert ".." not in sent and "projects/x" not in sent


@pytest.mark.parametrize(("planned", "sent"), [(None, "wrkspc_cell"), ("wrkspc_1", "wrkspc_1")])
def test_the_routes_workspace_overrules_the_cells(serve, provider, planned, sent):
    gateway = serve(workspace=planned, record=True)
    message(claude(gateway.url), workspace_id="wrkspc_cell")
    assert provider.log[0].headers["anthropic-workspace-id"] == sent
    assert b"wrkspc" not in gateway.recording().file.read()


def test_without_a_placeholder_the_key_goes_in_the_protocols_usual_header(gateway, provider):
    for path in ("/responses", "/v1/messages", "/models/a:generateContent"):
        gateway.post(f"/primary{path}").read()
    used = [KEY_HEADERS & received.headers.keys() for received in provider.log]
    assert used == [{"authorization"}, {"x-api-key"}, {"x-goog-api-key"}]


def count_input(client):
    return client.responses.input_tokens.count(model="a", input="Who?").input_tokens


def count_messages(client):
    return client.messages.count_tokens(model="a", messages=ASKED).input_tokens


def count_contents(client):
    return client.models.count_tokens(model="a", contents="Who?").total_tokens


@pytest.mark.parametrize(
    ("connect", "count", "ask", "field"),
    [
        (azure, count_input, respond, "input_tokens"),
        (claude, count_messages, message, "input_tokens"),
        (claude_on_vertex, count_messages, message, "input_tokens"),
        (gemini, count_contents, generate, "totalTokens"),
        (vertex, count_contents, generate, "totalTokens"),
    ],
)
def test_a_count_is_neither_an_answer_nor_a_cost(serve, provider, connect, count, ask, field):
    provider.script = [lambda handler: handler.reply(200, {field: 500})]
    route = {"version": "a-001", "max_output_tokens": 9}
    live = serve(**route, record=True)
    with connect(live.url) as client:
        assert count(client) == 500
        so_far = attribute(live.ledger.routing, live.so_far())
        assert so_far.reasons == ["no main request was seen to complete"]
        ask(client)
    main = attributed(live).roles["main"]
    assert (main.grounds.attribution, main.outcomes) == ("as-planned", {"completed": 2})
    assert (main.input_tokens, main.output_tokens) == (Tokens(7, 0), Tokens(2, 0))
    assert live.recording().traffic.record_format == 3

    replay = serve(**route, replay=live.recording())
    with connect(replay.url) as client:
        assert count(client) == 500 and ask(client)
    assert facts(replay) == facts(live)


def test_a_count_is_no_retry_of_the_request_with_the_same_body(gateway, provider):
    provider.script = [fail(500), lambda handler: handler.reply(200, {"totalTokens": 1})]
    for method in ("generateContent", "countTokens"):
        gateway.post(f"/primary/models/a:{method}").read()
    assert [request.repeats for request in gateway.record().requests] == [None, None]


def test_vertexs_embeddings(serve, provider):
    prediction = {"embeddings": {"values": [0.5], "statistics": {"token_count": 3}}}
    provider.script = [lambda handler: handler.reply(200, {"predictions": [prediction] * 2})]
    gateway = serve(provider.url + PROJECT)
    with vertex(gateway.url) as client:
        reply = client.models.embed_content(model="a", contents=["one", "two"])
    assert [embedding.values for embedding in reply.embeddings] == [[0.5]] * 2
    (request,) = gateway.record().requests
    assert (request.outcome, request.usage) == ("completed", Usage(input_tokens=6))
    assert (provider.log[0].path, request.behaviour.parameters) == (f"{GEMINI}/a:predict", {})


def test_an_interactions_behaviour_leaves_out_its_conversation(gateway):
    with gemini(gateway.url) as client:
        interact(client, system_instruction="Be brief.")
        interact(client, system_instruction="Be brief.", previous_interaction_id="i")
        interact(client, system_instruction="Go on.")
    first, second, third = (request.behaviour for request in gateway.record().requests)
    assert first == second and first.instructions != third.instructions
    assert (first.effort, first.max_output_tokens) == ("low", 9)


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        ({"event_type": "error"}, "failed"),
        ({"event_type": "interaction.completed", "interaction": {"status": "failed"}}, "failed"),
        ({"event_type": "interaction.status_update", "status": "requires_action"}, "completed"),
        ({"event_type": "step.stop", "index": 0}, "unknown"),
    ],
)
def test_how_an_interactions_stream_ends(gateway, provider, last, outcome):
    first = {"event_type": "interaction.created", "interaction": {"status": "in_progress"}}
    provider.script = [stream(first, last)]
    gateway.post("/primary/v1beta/interactions").read()
    assert gateway.outcomes() == [outcome]


@pytest.mark.parametrize(("rules", "due"), [(3, "as-planned"), (None, "unknown")])
def test_a_request_that_timed_out_and_was_retried(serve, provider, rules, due):
    def ask(gateway):
        chat(openai.OpenAI(base_url=gateway.url, api_key="cell", timeout=1, max_retries=5))

    provider.script, provider.default = [hang], answer()
    live = serve(version="a-001", rules=rules, record=True)
    ask(live)
    assert (live.outcomes()[0], attributed(live).attribution) == ("unknown", due)
    replay = serve(version="a-001", rules=rules, replay=live.recording())
    ask(replay)
    assert attributed(replay).attribution == due
