"""What the gateway sends, what it passes back, and when it writes."""

import gzip
import http.client
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from live_trace.wire.certificate import trusted_server_context
from samerun.models import ledger
from support.provider import Provider, answer, fail, hang, hang_up, parts


@pytest.mark.parametrize(
    ("status", "body"),
    [(429, b'{"error": {}}'), (500, b"<h1>\xff</h1>"), (200, b'{"choices": [')],
)
def test_a_failure_reaches_the_client_as_it_came_and_is_not_retried(
    gateway, provider, status, body
):
    provider.script = [fail(status, body, {"Retry-After": 3})]
    response = gateway.post()
    assert (response.status, response.read()) == (status, body)
    assert response.headers["Retry-After"] == "3"
    assert [(each.outcome, each.status) for each in gateway.record().requests] == [
        ("failed", status)
    ]
    assert len(provider.log) == 1


def test_a_dropped_connection_is_dropped_for_the_client_and_not_retried(gateway, provider):
    provider.script = [answer(), hang_up]  # on a kept connection, which clients like to retry
    gateway.post().read()
    with pytest.raises(ConnectionError):
        gateway.post()
    assert gateway.outcomes() == ["completed", "unknown"]
    assert len(provider.log) == 2


def test_the_clients_time_out_ends_the_request_and_leaves_unknown(gateway, provider):
    hung_up = threading.Event()
    provider.script = [lambda handler: handler.rfile.read(1) or hung_up.set()]
    client = http.client.HTTPConnection("127.0.0.1", gateway.port)
    client.request("POST", "/primary/chat/completions", '{"model": "a"}')
    provider.wait_for(1)
    client.sock.settimeout(0.01)
    with pytest.raises(TimeoutError):
        client.getresponse()
    client.close()
    assert hung_up.wait(60)
    assert gateway.outcomes() == ["unknown"]


def test_an_unreachable_provider_is_recorded(serve):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        gateway = serve(url=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(ConnectionError):
            gateway.post()
    (request,) = gateway.record().requests
    assert (request.outcome, request.problem) == ("failed", "the provider could not be reached")


def test_the_key_goes_to_no_server_whose_certificate_is_not_trusted(serve):
    impostor = Provider()
    with trusted_server_context() as context:  # trusted inside this block alone
        impostor.socket = context.wrap_socket(impostor.socket, server_side=True)
    with impostor:
        gateway = serve(url=impostor.url.replace("http", "https"))
        with pytest.raises(ConnectionError):
            gateway.post()
    assert ([each.problem for each in gateway.record().requests], impostor.log) == (
        ["TLS failed"],
        [],
    )


def test_a_request_is_on_disk_before_it_is_sent(gateway, provider, monkeypatch):
    synced, at_arrival, real_fsync = [], [], os.fsync

    def fsync(descriptor):
        written = gateway.so_far().requests
        real_fsync(descriptor)
        synced.extend(written)

    monkeypatch.setattr(os, "fsync", fsync)
    provider.script = [answer(first=lambda: at_arrival.extend(synced))]
    gateway.post().read()
    assert [(each.id, each.outcome) for each in at_arrival] == [(provider.ids[0], "unknown")]


def test_a_request_that_cannot_be_recorded_is_not_sent(serve, provider, tmp_path):
    (tmp_path / "file").touch()
    gateway = serve(journal=Path(tmp_path, "file", "journal"))
    assert gateway.post().status == 403
    assert "could not be recorded" in gateway.ledger.error
    assert provider.log == []


def test_a_request_under_way_at_the_end_is_unknown(gateway, provider):
    provider.script = [hang]
    client = http.client.HTTPConnection("127.0.0.1", gateway.port)
    client.request("POST", "/primary/chat/completions", '{"model": "a"}')
    provider.wait_for(1)
    (request,) = gateway.record().requests
    client.close()
    assert (request.outcome, request.problem) == ("unknown", "no response came")


def test_each_chunk_is_passed_on_before_the_next_exists(gateway, provider):
    heard, sent = threading.Semaphore(0), []

    def in_step(handler):
        handler.begin_stream()
        for event in parts(handler.received)[1]:
            sent.append(event)
            handler.chunk(event)
            heard.acquire()
        handler.chunk(b"")

    provider.script = [in_step]
    response = gateway.post(stream=True)
    for _ in range(4):
        assert response.read1() == sent[-1]
        heard.release()
    assert response.read() == b""
    assert gateway.outcomes() == ["completed"]


def test_no_record_is_lost_at_100_streams_at_once(gateway, provider):
    provider.default = answer(first=threading.Barrier(100, timeout=120).wait)
    with ThreadPoolExecutor(100) as pool:
        bodies = list(pool.map(lambda _: gateway.post(stream=True).read(), range(100)))
    assert all(body.endswith(b"[DONE]\n\n") for body in bodies)
    requests = gateway.record().requests
    assert sorted(each.id for each in requests) == sorted(provider.ids)
    assert [each.outcome for each in requests] == ["completed"] * 100


def test_a_redirect_is_not_followed_by_anyone(gateway, provider):
    with Provider() as elsewhere:
        provider.script = [fail(307, headers={"Location": f"{elsewhere.url}/v1/chat/completions"})]
        response = gateway.post()
        assert (response.status, response.headers["Location"]) == (307, None)
        assert (gateway.outcomes(), elsewhere.log) == (["failed"], [])


@pytest.mark.parametrize(
    "call",
    [
        {"method": "GET"},
        {"path": "/primary/moderations"},
        {"path": "/primary/v1/messages/batches"},
        {"path": "/primary/v1beta/models/a:predictLongRunning"},
        {"path": "/primary/../files/chat/completions"},
        {"path": "/primary/models/..%2Ffiles:generateContent"},
        {"path": "/nowhere/chat/completions"},
        {"path": "/primary/models/a:generateContent", "body": '{"model": "b"}'},
        {"body": '{"model": "b", "model": "a"}'},
        {"body": '{"model": "a", "Model": "b"}'},
        {"body": '{"messages": []}'},
        {"body": "[" * 100_000},
        {"body": b"\xff"},
    ],
    ids=lambda call: str(call)[:60],
)
def test_other_calls_are_not_sent_and_spoil_no_sibling(gateway, provider, call):
    assert gateway.post(**call).status == 403
    assert gateway.post().read()
    record = gateway.record()
    assert (record.unidentified, [each.id for each in record.requests]) == (1, provider.ids)
    assert len(provider.log) == 1


def test_the_cell_chooses_neither_address_nor_account(gateway, provider):
    with Provider() as elsewhere:
        headers = {"Host": elsewhere.url[7:], "OpenAI-Project": "other", "Cookie": "a=b"}
        path = f"{elsewhere.url}/primary/chat/completions?key=mine&api-version=1"
        body = b'{ "model" : "a" }'
        gateway.post(path, body, headers=headers).read()
        assert elsewhere.log == []
    (received,) = provider.log
    assert (received.path, received.raw) == ("/v1/chat/completions?api-version=1", body)
    assert received.headers["host"] == provider.url[7:]
    assert not {"openai-project", "cookie"} & received.headers.keys()


def test_a_key_that_the_provider_quotes_does_not_reach_the_cell(gateway, provider):
    key = gateway.key.encode()

    def quote_in_two_chunks(handler):
        handler.begin(401, {"Transfer-Encoding": "chunked", "X-Key": gateway.key})
        handler.chunk(b"bad key " + key[:9])
        provider.released.wait()
        handler.chunk(key[9:] + b" sk")
        handler.chunk(b"")

    provider.script = [
        quote_in_two_chunks,
        fail(401, gzip.compress(key), {"Content-Encoding": "gzip"}),
        answer(version=gateway.key),
    ]
    response = gateway.post()
    assert response.read1() == b"bad key "
    provider.released.set()
    assert response.read() == b"*" * len(key) + b" sk"
    assert gateway.key not in str(response.headers)
    assert gateway.post().read() == b"*" * len(key)
    assert key not in gateway.post().read()
    gateway.record()
    assert key not in gateway.ledger.journal.path.read_bytes()


@pytest.mark.parametrize("odd_one", [{"model": "b"}, {"max_tokens": 65}, {"max_tokens": None}])
def test_a_known_difference_stops_this_request_and_every_later_one(serve, provider, odd_one):
    gateway = serve(max_output_tokens=64)
    statuses = [gateway.post(**{"max_tokens": 64} | each).status for each in ({}, odd_one, {})]
    assert statuses == [200, 403, 403]
    assert gateway.outcomes()[1:] == ["refused", "refused"]
    assert len(provider.log) == 1


def test_another_version_stops_the_next_request_while_its_stream_is_still_open(serve, provider):
    def stall(handler):
        handler.begin_stream()
        handler.chunk(parts(handler.received, "a-002")[1][0])
        hang(handler)

    gateway, provider.script = serve(version="a-001"), [stall]
    assert gateway.post(stream=True).read1()
    assert "a response named 'a-002'" in json.load(gateway.post())["error"]["message"]
    assert len(provider.log) == 1


def test_a_declared_fallback_stops_nothing_and_is_its_own_record(gateway, provider):
    provider.script = [fail(503)]
    gateway.post().read()
    gateway.post("/backup/chat/completions", model="b").read()
    gateway.post().read()
    assert [(r.route, r.role, r.model, r.outcome) for r in gateway.record().requests] == [
        ("primary", "main", "a", "failed"),
        ("backup", "main", "b", "completed"),
        ("primary", "main", "a", "completed"),
    ]


def test_equal_requests_with_equal_answers_stay_two_records(gateway, provider):
    assert gateway.post().read() == gateway.post().read()
    first, second = gateway.record().requests
    assert [first.id, second.id] == provider.ids
    assert first.behaviour == second.behaviour


def test_the_cap_holds_for_requests_that_arrive_together(serve, provider):
    gateway = serve(max_requests=3)
    with ThreadPoolExecutor(10) as pool:
        statuses = sorted(pool.map(lambda _: gateway.post().status, range(10)))
    assert statuses == [200] * 3 + [403] * 7
    assert len(provider.log) == 3
    assert "max_requests" in gateway.ledger.error


def test_calls_that_are_turned_away_cannot_fill_the_disk(gateway, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_TURNED_AWAY", 3)
    for _ in range(6):
        gateway.post(method="GET")
    assert gateway.record().unidentified == 3
    assert "turned away" in gateway.ledger.error
