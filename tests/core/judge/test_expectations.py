import re
from random import Random
from typing import get_args

import pytest
from hypothesis import given, strategies as st

from samerun.core import patterns
from samerun.core.formats.document import Outcome
from samerun.core.formats.verdict import Expected
from samerun.core.judge.expectations import assign_expectations, compare_outcomes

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


def plainly_assigned(tests, expectations):
    declared, idle = {}, []
    for expectation in expectations:
        named = set()
        for pattern in expectation.tests:
            regex = ".*".join(map(re.escape, pattern.split("*")))
            found = {test for test in tests if re.fullmatch(regex, test, re.DOTALL)}
            named |= found
            if not found:
                idle.append(pattern)
        for test in sorted(named):
            declared.setdefault(test, []).append(expectation)
    return declared, idle


@pytest.mark.parametrize("seed", range(20))
def test_many_expectations_are_assigned_as_by_trying_each_on_every_test(seed):
    random = Random(seed)

    def text(letters):
        return "".join(random.choices(letters, k=random.randrange(9)))

    for count in (3, 30, 90):
        tests = {text("aab[é\0*"): "passed" for _ in range(80)}
        expectations = []
        for number in range(count):
            own = [text("aab[é\0***") for _ in range(random.randrange(1, 3))]
            expectations.append(Expected(tests=own, outcome="failed", reason=str(number)))
        declared, idle = assign_expectations(tests, expectations)
        right, right_idle = plainly_assigned(tests, expectations)
        assert (list(declared.items()), idle) == (list(right.items()), right_idle)


@pytest.mark.parametrize("shape", ["*::test_a[{}-x]", "a.py::test_a[{}-*", "*::test_a[{}-*]"])
def test_a_pattern_is_tried_only_on_likely_tests(shape, monkeypatch):
    tests = {f"a.py::test_a[{number}-x]": "failed" for number in range(1000)}
    tried = []
    monkeypatch.setattr(patterns, "matches_test", lambda *pair: not tried.append(pair))
    assign_expectations(tests, [expected(shape.format(number), "failed") for number in range(100)])
    assert len(tried) == 100
