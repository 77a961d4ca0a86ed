"""Does a count survive being stored? The Runner's own use of SQLite is among the wire tests."""

import pytest

from live_trace import counting
from live_trace.replay import events_of
from live_trace.storage import through_json, through_sqlite
from live_trace.tests.support import CASES, HELLO_WORLD, check_counts, reading

WITH_USAGE = ["usage-before-done", "usage-zero", "call-round-trip"]


def after_json(case_id):
    return through_json(reading(case_id).invocations)


def after_sqlite(case_id, folder):
    return counting.convert(through_sqlite(events_of(CASES[case_id]), folder / "sessions.db"))


def check_requests(invocations, case_id):
    counted = counting.requests(invocations).per_invocation
    check_counts("requests", counted, CASES[case_id].expect.requests)


def check_tokens(invocations, case_id):
    counted = counting.tokens(invocations).per_invocation
    check_counts("tokens", counted, CASES[case_id].expect.tokens)


@pytest.fixture(scope="module", autouse=True)
def summary(out, tmp_path_factory):
    def hello_world(stored):
        return " / ".join(str(counting.requests(stored(each)).total_count) for each in HELLO_WORLD)

    in_sqlite = hello_world(lambda case_id: after_sqlite(case_id, tmp_path_factory.mktemp("db")))
    line = f"after JSON: {hello_world(after_json)}; after SQLite: {in_sqlite}\n"
    (out / "stored.txt").write_text(f'"Hello world" in 1 / 2 / 3 chunks {line}')


@pytest.mark.parametrize("case_id", HELLO_WORLD)
def test_requests_after_json(case_id):
    check_requests(after_json(case_id), case_id)


@pytest.mark.parametrize("case_id", WITH_USAGE)
def test_tokens_after_json(case_id):
    check_tokens(after_json(case_id), case_id)


@pytest.mark.parametrize(
    "case_id", [*HELLO_WORLD, "call-round-trip", "interruption", "two-invocations", "sse-text"]
)
def test_requests_after_sqlite(case_id, tmp_path):
    check_requests(after_sqlite(case_id, tmp_path), case_id)


@pytest.mark.parametrize("case_id", [*WITH_USAGE, "sse-text", "sse-running-usage"])
def test_tokens_after_sqlite(case_id, tmp_path):
    check_tokens(after_sqlite(case_id, tmp_path), case_id)
