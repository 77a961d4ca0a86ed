from typing import get_args

from hypothesis import given, strategies as st

from samerun.core.formats.document import Outcome
from samerun.core.formats.verdict import Expected
from samerun.core.judge.expectations import compare_outcomes

OUTCOMES = st.sampled_from(get_args(Outcome))
RUNS = st.dictionaries(st.text("abc[]", min_size=1), OUTCOMES).map(
    lambda run: run | {"ok": "passed"}
)


def expected(test, outcome, match=None):
    return Expected(tests=[test], outcome=outcome, match=match, reason="")


@given(RUNS)
def test_without_expectations_no_test_may_fail(tests):
    failing = {test for test, outcome in tests.items() if outcome in ("failed", "error")}
    judgement = compare_outcomes(tests, {}, [])
    assert judgement.surprises.keys() == failing
    assert judgement.status == ("unexpected" if failing else "as-expected")


@given(RUNS, OUTCOMES, OUTCOMES)
def test_a_declared_outcome_holds_only_when_it_happens(tests, declared, happened):
    others = [expected(test, outcome) for test, outcome in tests.items()]
    judgement = compare_outcomes(tests | {"x": happened}, {}, [*others, expected("x", declared)])
    assert judgement.status == ("as-expected" if declared == happened else "unexpected")


@given(RUNS)
def test_an_expectation_without_a_test_is_an_error(tests):
    assert compare_outcomes(tests, {}, [expected("x*", "failed")]).status == "error"


@given(st.dictionaries(st.text(), st.sampled_from(["skipped", "xfailed", "xpassed", "error"])))
def test_a_run_in_which_nothing_passed_or_failed_is_an_error(tests):
    assert compare_outcomes(tests, {}, []).status == "error"
