"""Declare the failures that a bisection has seen, as the expectations of a plan's check."""

from collections.abc import Mapping, Sequence

from samerun.bisect.failure_signature import WHOLE_CHECK, Failure
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.project.derived_plans import Table


def declared_checks(
    name: str, check: Table, snapshots: list[str], failing: Mapping[str, Mapping[str, Failure]]
) -> Table:
    """The plan's checks, which run on `snapshots`. `failing` has the failures of some of them."""
    good = [snapshot for snapshot in snapshots if snapshot not in failing]
    rules = [rule | {"snapshot": good} for rule in check.get("expect", ())]
    for snapshot, failures in failing.items():
        rules += _expectations(snapshot, failures)
    return {name: check | {"snapshots": snapshots, "expect": rules}}


def _expectations(snapshot: str, failures: Mapping[str, Failure]) -> list[Table]:
    """One rule for each outcome and pattern, with all the tests that have them."""
    tests: dict[tuple[str, str | None], list[str]] = {}
    for test, failure in failures.items():
        if failure.outcome not in FAILURES:
            continue
        matches: Sequence[str | None] = failure.matches or [None]
        for match in matches:
            named = tests.setdefault((failure.outcome, match), [])
            named.append(COMMAND_TEST if test == WHOLE_CHECK else test)
    rules = []
    for (outcome, match), named in tests.items():
        rule: Table = {"snapshot": snapshot, "tests": named, "outcome": outcome}
        if any("*" in test for test in named):
            rule["literal"] = True
        if match:
            rule["match"] = match
        rules.append(rule)
    return rules
