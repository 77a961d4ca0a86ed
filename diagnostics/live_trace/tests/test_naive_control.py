"""The obvious fix passes the plain chunk check, and other cases catch it."""

import pytest

from live_trace import counting
from live_trace.naive import naive_invocations
from live_trace.tests.support import CASES, HELLO_WORLD, check_counts


def naive_requests(case_id):
    return counting.requests(naive_invocations(CASES[case_id])).per_invocation


@pytest.mark.parametrize("case_id", HELLO_WORLD)
def test_passes_the_plain_chunk_check(case_id):
    assert naive_requests(case_id) == [1]


@pytest.mark.parametrize(
    ("case_id", "whole_events"), [("thought-then-answer", 2), ("text-then-call", 2), ("audio-3", 3)]
)
def test_splits_one_request(case_id, whole_events):
    assert CASES[case_id].expect.requests == [1]
    assert naive_requests(case_id) == [whole_events]


def test_misses_a_request_that_sent_only_partials():
    assert naive_requests("limit-disconnect-after-partial") == [0]


@pytest.mark.parametrize("case_id", ["usage-on-partial", "sse-text"])
def test_keeps_usage_that_came_with_a_partial(case_id):
    case = CASES[case_id]
    check_counts(
        "tokens", counting.tokens(naive_invocations(case)).per_invocation, case.expect.tokens
    )
