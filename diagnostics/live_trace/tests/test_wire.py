"""The real Runner and live evaluation loop against the scripted server, whose log is the truth."""

import dataclasses
import functools
import json

import pytest

from live_trace import counting
from live_trace.replay import events_of
from live_trace.tests.support import CASES, check_counts
from live_trace.wire.drivers import through_eval_loop, through_runner
from live_trace.wire.scenarios import SCENARIOS, SUB_AGENT, Scenario

ONE_QUESTION = [name for name, scenario in SCENARIOS.items() if len(scenario.questions) == 1]
WITH_TOOL = ["tool", "gemini-3-tool"]


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return functools.cache(
        lambda name: through_runner(SCENARIOS[name], tmp_path_factory.mktemp("db") / "sessions.db")
    )


@functools.cache
def eval_loop(name):
    return through_eval_loop(SCENARIOS[name])


def evaluated(name):
    run = eval_loop(name)
    if run.invocations is None:
        pytest.fail("timed out, though the server had completed its answer")
    return run.invocations


def counts(invocations):
    return invocations and {
        "requests": counting.requests(invocations).per_invocation,
        "tokens": counting.tokens(invocations).per_invocation,
    }


@pytest.fixture(scope="module")
def table(out, runner):
    """Every run's log beside ADK's counts."""
    rows = {}
    for name in SCENARIOS:
        run = eval_loop(name)
        rows[f"{name}, eval loop"] = {
            "server": dataclasses.asdict(run.log),
            "counted": counts(run.invocations) or "timed out",
        }
    for name in ONE_QUESTION:
        run = runner(name)
        rows[f"{name}, Runner"] = {
            "server": dataclasses.asdict(run.log),
            "counted": counts(counting.convert(run.streamed)),
            "counted_from_sqlite": counts(counting.convert(run.stored)),
        }
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items())
    (out / "wire.json").write_text(f"{{\n{lines}\n}}\n")
    return rows


def test_the_server_played_every_script_to_its_end(table):
    for row_name, row in table.items():
        connections = SCENARIOS[row_name.split(",")[0]].connections
        assert row["server"]["connections"] == len(connections), row_name
        assert sum(row["server"]["requests"]) == sum(map(len, connections)), row_name


@pytest.mark.parametrize("name", ONE_QUESTION)
def test_runner_requests(runner, name):
    run = runner(name)
    check_counts("requests", counts(counting.convert(run.streamed))["requests"], run.log.requests)


@pytest.mark.parametrize("name", ONE_QUESTION)
def test_runner_requests_after_sqlite(runner, name):
    run = runner(name)
    check_counts("requests", counts(counting.convert(run.stored))["requests"], run.log.requests)


@pytest.mark.parametrize("events", ["streamed", "stored"])
def test_runner_tokens(runner, events):
    run = runner("usage")
    check_counts("tokens", counts(counting.convert(getattr(run, events)))["tokens"], run.log.tokens)


@pytest.mark.parametrize("name", WITH_TOOL)
def test_runner_tool_runs(runner, name):
    check_tool_runs(runner(name).log)


def test_runner_hands_over_to_the_sub_agent(runner):
    answer = [event for event in runner("sub-agent").streamed if event.content][-1]
    assert (answer.author, answer.live_session_id) == (SUB_AGENT, "b")


@pytest.mark.parametrize("name", SCENARIOS)
def test_eval_requests(name):
    check_counts("requests", counts(evaluated(name))["requests"], eval_loop(name).log.requests)


@pytest.mark.parametrize("name", ["usage", "two-turns", "late-usage"])
def test_eval_tokens(name):
    check_counts("tokens", counts(evaluated(name))["tokens"], eval_loop(name).log.tokens)


@pytest.mark.parametrize("name", ["text", "speech", "tool", "two-turns"])
def test_eval_answer(name):
    assert counting.final_text(evaluated(name)[-1]) == SCENARIOS[name].last_words


@pytest.mark.parametrize("name", WITH_TOOL)
def test_eval_tool_runs(name):
    check_tool_runs(eval_loop(name).log)


def check_tool_runs(log):
    assert log.tool_calls == 1
    check_counts("tool runs", [log.tool_runs], [log.tool_calls])
    check_counts("tool responses", [log.tool_responses], [log.tool_calls])


@pytest.mark.parametrize(
    "case_id",
    [
        "text-3",
        "text-empty-chunk",
        "text-gemini-3",
        "audio-raw-bytes",
        "audio-with-transcript",
        "heard-interleaved",
        "usage-on-partial",
        "usage-total-only",
        "thought-then-answer",
        "interruption",
    ],
)
def test_in_process_replay_has_the_runners_events(case_id, tmp_path):
    case = CASES[case_id]
    question, *answer = case.steps
    scenario = Scenario([question.user], [[answer]], case.model)
    over_the_wire = through_runner(scenario, tmp_path / "sessions.db").streamed
    assert comparable(events_of(case)) == comparable(over_the_wire)


def comparable(events):
    varying = {"id", "invocation_id", "timestamp", "node_info"}
    return [event.model_dump(exclude=varying, exclude_none=True) for event in events]
