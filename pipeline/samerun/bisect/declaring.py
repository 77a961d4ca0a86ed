"""Declare the failures that a bisection has seen, as the expectations of a plan's check."""

import shlex
from collections.abc import Mapping, Sequence

from samerun.bisect.failure_signature import IN_BEFORE, WHOLE_CHECK, Failure, as_pattern
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.plan.model import Check
from samerun.project.derived_plans import Table

# A hang, a crash or a failed collection puts a cell in error, which no plan can declare. This
# turns it into a failure. The `>` keeps samerun from reading that output as a test runner's.
_AS_A_FAILURE = (
    'timeout --kill-after=5 {seconds} "$@" >/tmp/output 2>&1 && exec cat /tmp/output; status=$?; '
    "sed 's/^/> /' /tmp/output; echo; echo It ended with the status $status.; exit 1"
)
_SPARE_SECONDS = 30


def declared_checks(
    name: str, check: Table, snapshots: list[str], failing: Mapping[str, Mapping[str, Failure]]
) -> Table:
    """The plan's checks, which run on `snapshots`. `failing` has the failures of some of them."""
    good = [snapshot for snapshot in snapshots if snapshot not in failing]
    own = [rule | {"snapshot": good} for rule in check.get("expect", ())]
    check = check | {"snapshots": snapshots}
    wholes = {snapshot: _as_a_whole(failures) for snapshot, failures in failing.items()}
    if not any(wholes.values()):
        declared = [rule for item in failing.items() for rule in _expectations(*item)]
        return {name: check | {"expect": [*own, *declared]}}
    declared = [r for s, w in wholes.items() if w for r in _expectations(s, {COMMAND_TEST: w})]
    with_before = any(whole and whole.cause == IN_BEFORE for whole in wholes.values())
    command = _as_a_command(check, with_before) | {"expect": declared}
    if not (own or "pytest" in check):
        return {name: command}
    # The check itself shows which tests pass, and allows for those that may fail.
    return {
        name: check | {"snapshots": good} | ({"expect": own} if own else {}),
        f"{name}-whole": command | ({"snapshots": list(failing)} if own else {}),
    }


def _as_a_whole(failures: Mapping[str, Failure]) -> Failure | None:
    """The failure to declare for the whole check, if it cannot be declared test by test."""
    # In a plan, `*` stands for any text, so such an id would also name tests that pass.
    if starred := [test for test in failures if "*" in test]:
        matches = [f"(FAILED|ERROR) {as_pattern(starred[0])}"]
        return Failure(outcome="failed", cause="", matches=matches)
    return failures.get(WHOLE_CHECK)


def _expectations(snapshot: str, failures: Mapping[str, Failure]) -> list[Table]:
    tests: dict[tuple[str, str | None], list[str]] = {}
    for test, failure in failures.items():
        matches: Sequence[str | None] = failure.matches or [None]
        for match in matches if failure.outcome in FAILURES else ():
            tests.setdefault((failure.outcome, match), []).append(test)
    return [
        {"snapshot": snapshot, "tests": named, "outcome": outcome}
        | ({"match": match} if match else {})
        for (outcome, match), named in tests.items()
    ]


def _as_a_command(check: Table, with_before: bool) -> Table:
    usual = Check(command=["true"]).timeout
    seconds = check.get("timeout", usual)
    seconds = min(seconds, usual - _SPARE_SECONDS) if seconds <= usual else seconds
    pytest = ["python", "-m", "pytest", *([] if check.get("cwd") else ["--rootdir=/src"])]
    words = check.get("command") or [*pytest, *check["pytest"]]
    if with_before:
        check = dict(check)
        words = ["sh", "-c", " && ".join(map(shlex.join, [*check.pop("before"), words]))]
    command = ["sh", "-c", _AS_A_FAILURE.format(seconds=seconds), "sh", *words]
    kept = {key: value for key, value in check.items() if key not in ("pytest", "expect")}
    environment = check.get("env", {}) | {"SAMERUN_REPORT": "0"}  # its log is what is declared
    return kept | {"command": command, "env": environment, "timeout": seconds + _SPARE_SECONDS}
