"""The judge, on evidence that is written by hand."""

import json
import re

import pytest
from hypothesis import given, strategies as st

from samerun.core.formats.verdict import Expected
from samerun.core.judge.evidence import CellError, ErrorKind, Evidence, Observed, SnapshotCode
from samerun.core.judge.verdicts import judge
from samerun.core.rules import RULES
from support.records import identity

HASH = "a" * 64
FINISHED = {"event": "finished"}


def search(queries, rules):
    return {query: [found.span() for found in re.finditer(*query)] for query in queries}


def judged(rules=2, kind="pytest", expect=(), cell=None, **facts):
    fields = {"kind": kind, "expectations": list(expect), "routing": None, "outputs": []}
    return judge(Evidence(identity(**fields | (cell or {})), **facts), RULES[rules], search)


def events(*lines):
    return b"".join(json.dumps(line).encode() + b"\n" for line in lines)


def ran(*more, **tests):
    """pytest's report of these tests, each with its outcome and message."""
    lines = [{"event": "test", "id": test, "reports": [result]} for test, result in tests.items()]
    return events({"event": "collected", "ids": list(tests)}, *lines, *more, FINISHED)


def declared(test, match=None):
    return Expected(tests=[test], outcome="failed", match=match, reason="")


PASSES = ran(a=["passed", ""])


@pytest.mark.parametrize(("rules", "format"), [(1, 1), (2, 2)])
def test_a_pass_has_its_rules_format_and_its_outputs(rules, format):
    outputs = {"table.txt": HASH, "scratch": HASH}
    verdict = judged(rules, report=PASSES, outputs=outputs, cell={"outputs": ["table.txt"]}).verdict
    assert (verdict.status, verdict.format) == ("as-expected", format)
    assert verdict.tests == {"a": "passed"}
    assert verdict.outputs == {"table.txt": f"sha256:{HASH}"}


@pytest.mark.parametrize(
    ("message", "status"), [("KeyError: 'x'", "as-expected"), ("TypeError", "unexpected")]
)
def test_a_declared_failure_must_have_its_message(message, status):
    verdict = judged(report=ran(a=["failed", message]), expect=[declared("a", "KeyError")]).verdict
    assert verdict.status == status


MISSING_MODULE = ran(a=["failed", "ModuleNotFoundError: No module named 'x'"])
TWINS = b"<testsuite><testcase name='a'/><testcase name='a'><skipped/></testcase></testsuite>"


@pytest.mark.parametrize(
    ("facts", "first", "second"),
    [
        ({"report": MISSING_MODULE, "expect": [declared("a")]}, "as-expected", "unexpected"),
        ({"kind": "command", "changed_files": ["a.py"]}, "as-expected", "unexpected"),
        ({"kind": "command", "log": b"Ran 0 tests in 0.000s"}, "as-expected", "error"),
        ({"kind": "command", "log": b"sh: find: not found"}, "as-expected", "error"),
        ({"kind": "command", "report": TWINS}, "error", "as-expected"),
    ],
)
def test_each_set_of_rules_keeps_its_own_verdict(facts, first, second):
    verdicts = [judged(rules, **facts).verdict for rules in (1, 2)]
    assert [verdict.status if verdict else "error" for verdict in verdicts] == [first, second]


IMPORTED = {"event": "imports", "imports": {"shop": "/src/tests/shop.py"}}
SHOP = SnapshotCode(frozenset({"shop.py"}), ["/src"])


@pytest.mark.parametrize(
    ("facts", "kind"),
    [
        ({"breakdown": CellError(ErrorKind.TIMED_OUT, "late"), "report": PASSES}, "timed_out"),
        ({"report": b"{"}, "bad_report"),
        ({"report": "too large"}, "bad_report"),
        ({"kind": "command", "report": "link"}, "bad_report"),
        ({"report": events({"event": "collection-error", "id": "t.py"})}, "not_collected"),
        ({"report": events({"event": "collected", "ids": ["a"]}, FINISHED)}, "incomplete_run"),
        ({"report": None}, "no_last_event"),
        ({"report": events(FINISHED), "exit_status": 4}, "bad_arguments"),
        ({"report": events(FINISHED), "exit_status": 5}, "nothing_tested"),
        ({"exit_status": 5, "cell": {"partial": True}}, "nothing_selected"),
        ({"report": ran(a=["skipped", ""])}, "nothing_tested"),
        ({"report": ran({"event": "keyboard"}, a=["passed", ""])}, "debugged"),
        ({"kind": "command", "exit_status": 127}, "missing_program"),
        ({"kind": "command", "exit_status": 139}, "crashed"),
        ({"report": PASSES, "observed": Observed(needed_modules=["a.b"])}, "incomplete_wheel"),
        ({"report": ran(IMPORTED, a=["passed", ""]), "code": SHOP}, "wrong_import"),
        ({"report": PASSES, "expect": [declared("b")]}, "bad_expectation"),
        ({"report": PASSES, "cell": {"outputs": ["table.txt"]}}, "bad_output"),
        ({"report": PASSES, "cell": {"scores": {"f1": 0.1}}, "scores": b"{}"}, "bad_output"),
        ({"report": MISSING_MODULE, "observed": Observed(system_tables=["iconv"])}, "old_image"),
    ],
)
def test_an_error_has_its_kind(facts, kind):
    conclusion = judged(**facts)
    assert (conclusion.verdict, conclusion.error.kind) == (None, kind)


@given(
    st.sampled_from(list(RULES)),
    st.sampled_from(["pytest", "command"]),
    st.integers(1, 255),
    st.sampled_from([None, PASSES, MISSING_MODULE, TWINS]),
    st.binary(max_size=40),
)
def test_with_nothing_declared_a_failing_status_is_never_as_expected(
    rules, kind, status, report, log
):
    conclusion = judged(rules, kind, exit_status=status, report=report, log=log)
    assert conclusion.error or conclusion.verdict.status == "unexpected"
