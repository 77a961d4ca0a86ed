"""Each case's story against what ADK counts and keeps. Known limits are tested apart."""

import pytest

from live_trace.counting import final_text, kept_audio
from live_trace.tests.support import CASES, check_counts, reading

ORDINARY = [case for case in CASES.values() if not case.is_limit]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.id)


@each(ORDINARY)
def test_requests(case):
    check_counts("requests", reading(case.id).requests.per_invocation, case.expect.requests)


@each(ORDINARY)
def test_tokens(case):
    check_counts("tokens", reading(case.id).tokens.per_invocation, case.expect.tokens)


@each([case for case in ORDINARY if case.expect.answer])
def test_answer(case):
    graded = [final_text(each) for each in reading(case.id).invocations]
    assert graded == case.expect.answer, f"other answer: graded {graded}"


@each([case for case in ORDINARY if any(step.audio_bytes for step in case.steps)])
def test_bytes_are_kept(case):
    sent = b"".join(step.audio_bytes or b"" for step in case.steps)
    assert b"".join(kept_audio(each) for each in reading(case.id).invocations) == sent


def test_adk_scores_the_mean_and_total_count_is_the_sum():
    requests = reading("two-invocations-uneven").requests
    assert (requests.adk_mean, requests.total_count) == (1.5, 3)


def test_a_total_of_unknown_usage_is_unknown():
    tokens = reading("two-invocations-uneven").tokens
    assert (tokens.adk_mean, tokens.total_count) == (None, None)
