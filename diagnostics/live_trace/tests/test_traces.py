"""Writes each case's trace and the results table."""

import json
from pathlib import Path

import pytest
from google.adk import __version__ as adk_version

from live_trace.reading import Reading
from live_trace.results import results_table
from live_trace.tests.support import CASES, reading

GOLDEN = Path(__file__).parent.parent / "golden"


@pytest.fixture(scope="module")
def traces(out):
    folder = out / "traces"
    folder.mkdir(exist_ok=True)
    for case_id in CASES:
        (folder / f"{case_id}.json").write_text(reading(case_id).trace())
    return folder


def test_a_second_replay_leaves_the_same_traces(traces):
    for case in CASES.values():
        assert Reading.of(case).trace() == (traces / f"{case.id}.json").read_text()


def test_a_count_leads_back_to_its_messages(traces):
    trace = json.loads((traces / "audio-1.json").read_text())
    step = trace["steps"][1]
    (invocation,) = trace["conversion"]
    (event,) = step["events"]
    sent = step["message_received"]["serverContent"]["modelTurn"]

    assert trace["requests"] == {"per_invocation": [1], "adk_mean": 1, "total_count": 1}
    assert invocation["invocationId"] == event["invocationId"]
    assert invocation["finalResponse"] == event["content"] == sent


def test_regression_guard_golden_summary_is_unchanged(out):
    """Says only that nothing moved. The golden file holds wrong counts too."""
    table = results_table([reading(case_id) for case_id in CASES])
    (out / "results.md").write_text(table)
    assert table == (GOLDEN / f"{adk_version}.md").read_text()
