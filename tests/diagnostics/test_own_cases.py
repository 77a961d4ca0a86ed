"""Our own cases say all that the tests in a cell rely on."""

import pytest

from live_trace.cases import Step, load_cases

CASES = load_cases()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_has_a_story_and_one_expectation_per_invocation(case):
    invocations = sum(step.user is not None for step in case.steps)
    assert case.story
    assert len(case.expect.requests) == len(case.expect.tokens) == invocations
    assert case.expect.answer is None or len(case.expect.answer) == invocations


def test_tokens_are_unknown_exactly_where_no_usage_is_sent():
    for case in CASES:
        reported = []
        for step in case.steps:
            if step.user is not None:
                reported.append(False)
            reported[-1] |= step.usage is not None
        assert [tokens is not None for tokens in case.expect.tokens] == reported, case.id


def test_known_limits_are_a_class_of_their_own():
    for case in CASES:
        assert case.id.startswith("limit-") == case.is_limit == bool(case.limit), case.id
        if case.limit:
            assert (case.limit.reads_as.requests != case.expect.requests) == case.undecidable


def test_every_step_key_is_used():
    used = {key for case in CASES for step in case.steps for key in step.model_fields_set}
    assert used == set(Step.model_fields)
