"""Declared hangs and crashes, on evidence that is written by hand."""

import json
import re

import pytest

from samerun.core.formats.verdict import Expected
from samerun.core.judge.breakdowns import STACK
from samerun.core.judge.evidence import CellError, ErrorKind, Evidence
from samerun.core.judge.stacks import stacks_of_crash, stacks_of_hang
from samerun.core.judge.verdicts import judge
from samerun.core.rules import RULES
from support.records import identity

DUMP = """
--- at the time limit ---
Thread 0x01 (most recent call first):
  File "/usr/lib/python3.12/threading.py", line 355 in wait

Current thread 0x02 (most recent call first):
  File "/usr/lib/python3.12/queue.py", line 171 in get
  File "/src/caf\\xe9.py", line 3 in wait_for_ever
  File "/venv/lib/python3.12/site-packages/_pytest/python.py", line 159 in pytest_pyfunc_call
"""
HANG = {"breakdown": CellError(ErrorKind.TIMED_OUT, "late"), "exit_status": -9, "stacks": DUMP}
CRASH = {"breakdown": CellError(ErrorKind.CRASHED, "crashed"), "exit_status": -11}
MEMORY = {"breakdown": CellError(ErrorKind.OVER_LIMIT, "too much"), "exit_status": -9}


def search(queries, rules):
    return {query: [found.span() for found in re.finditer(*query)] for query in queries}


def rule(match, test="command", outcome="error", **more):
    return Expected(tests=[test], outcome=outcome, match=match, reason="", **more)


def judged(*expect, rules=3, **facts):
    cell = identity(kind="pytest", expectations=[*expect], routing=None, outputs=[], rules=rules)
    return judge(Evidence(cell, **facts), RULES[rules], search)


def ran(*more, **tests):
    lines = [{"event": "test", "id": test, "reports": [result]} for test, result in tests.items()]
    return b"".join(json.dumps(line).encode() + b"\n" for line in [*lines, *more])


@pytest.mark.parametrize(
    ("facts", "match", "is_declared"),
    [
        (HANG, "^hang", True),
        (HANG, "^hang.* in wait_for_ever", True),
        (HANG, "in another_function", False),
        (HANG, "^crash", False),
        (HANG, ".", False),
        (HANG, None, False),
        (CRASH, "^crash: signal 11", True),
        (CRASH, "^crash: signal 6", False),
        (MEMORY, "too much", False),
    ],
)
def test_only_the_named_breakdown_has_a_verdict(facts, match, is_declared):
    conclusion = judged(rule(match), **facts)
    if is_declared:
        assert conclusion.verdict.status == "as-expected"
        assert conclusion.verdict.tests == {"command": "error"}
    else:
        assert conclusion.error.kind == facts["breakdown"].kind


def test_a_hang_is_an_error_without_its_own_declaration_and_under_older_rules():
    for expect in ([], [rule("^hang", outcome="failed")], [rule("^hang", test="*")]):
        conclusion = judged(*expect, **HANG)
        assert conclusion.error.message == "late"
        assert "in wait_for_ever" in conclusion.report.tracebacks[STACK]
    assert judged(rule("^hang"), rules=2, **HANG).error.message == "late"


def test_a_declared_hang_that_ends_is_unexpected():
    verdict = judged(rule("^hang"), report=ran({"event": "finished"}, a=["passed", ""])).verdict
    assert verdict.status == "unexpected"


def test_a_declared_hang_hides_no_earlier_failure():
    report = ran(a=["passed", ""], b=["failed", "KeyError"]) + b'{"half a li'
    assert judged(rule("^hang"), report=report, **HANG).verdict.status == "unexpected"
    verdict = judged(rule("^hang"), rule("KeyError", "b", "failed"), report=report, **HANG).verdict
    assert (verdict.status, verdict.tests) == ("as-expected", {"b": "failed", "command": "error"})


def test_a_literal_star_names_one_test():
    report = ran({"event": "finished"}, **{"t[*]": ["failed", "x"], "t[+]": ["passed", ""]})
    for literal, status in ((True, "as-expected"), (None, "unexpected")):
        expected = rule(None, "t[*]", "failed", literal=literal)
        assert judged(expected, report=report).verdict.status == status


def test_a_stack_has_neither_idle_threads_nor_the_runners_frames():
    stacks = stacks_of_hang(DUMP)
    assert stacks.function == "wait_for_ever"
    assert str(stacks).splitlines()[1:] == [
        '  File "/src/café.py", line 3, in wait_for_ever',
        '  File "/usr/lib/python3.12/queue.py", line 171, in get',
    ]
    assert stacks_of_crash(DUMP).function is None
