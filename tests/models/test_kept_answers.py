"""Answers that are kept as they arrive, and a gateway that goes on from them."""

from contextlib import suppress
from http.client import IncompleteRead

import pytest

from samerun.models.kept_answers import AnswerLogs, read_answers
from support.provider import answer, break_off, fail

IDENTITY = "sha256:" + "0" * 64


@pytest.fixture
def logs(tmp_path):
    return AnswerLogs(tmp_path / "logs")


@pytest.fixture
def execute(serve, logs, tmp_path):
    def start(**route):
        kept = read_answers(logs.unfinished(), tmp_path)
        log = logs.new(IDENTITY, "2026-06-01T12:00:00Z")
        return serve(record=True, log=log, kept=kept, **route)

    return start


@pytest.mark.parametrize("stream", [False, True])
def test_a_resumed_answer_is_the_same_and_can_be_replayed(stream, execute, serve, provider):
    def ask(gateway):
        response = gateway.post(stream=stream)
        return response.status, response.read(), sorted(response.getheaders())

    first = execute()
    given = ask(first)
    (paid,) = first.record().requests
    second = execute()
    assert ask(second) == given
    (resumed,) = second.record().requests
    assert (resumed.resumed.request, resumed.usage) == (paid.id, paid.usage)
    assert ask(serve(replay=second.recording())) == given and len(provider.log) == 1


@pytest.mark.parametrize("fault", [fail(500), break_off, answer(version="a-002")])
def test_only_a_whole_answer_of_the_planned_model_is_resumed(fault, execute, provider):
    provider.script = [fault]
    for _ in range(2):
        gateway = execute(version="a-001")
        with suppress(IncompleteRead):
            gateway.post(stream=True).read()
        (request,) = gateway.record().requests
    assert (request.outcome, request.resumed, len(provider.log)) == ("completed", None, 2)


def test_a_cut_or_changed_line_costs_only_its_own_answer(execute, logs, tmp_path):
    gateway = execute()
    for seed in range(3):
        gateway.post(seed=seed).read()
    ids = [request.id for request in gateway.record().requests]
    (log,) = logs.unfinished()
    whole = log.read_bytes()
    for size in range(0, len(whole), 97):
        log.write_bytes(whole[:size])
        kept = read_answers([log], tmp_path)
        assert [intact.record.id for intact in kept] == ids[: whole[:size].count(b"\n")]
    log.write_bytes(whole.replace(b"Hello", b"Jello", 1))
    assert [kept.record.id for kept in read_answers([log], tmp_path)] == ids[1:]
