"""How a command's notes become its verdict, on evidence that is written by hand."""

import json
import traceback

import pytest
from hypothesis import given, strategies as st

from samerun.core.formats.verdict import Expected
from samerun.core.judge.evidence import CommandNotes, Evidence
from samerun.core.judge.logs import without_source
from samerun.core.judge.verdicts import judge
from samerun.core.rules import RULES
from samerun.run.search import search
from support.records import identity

KNOWN = Expected(tests=["command"], outcome="failed", match="known bug", reason="")
SHELL = 2


def judged(rules=3, program="sh", status=1, log=b"", **notes):
    cell = identity(
        kind="command", arguments=[program], expectations=[KNOWN], outputs=[], rules=rules
    )
    evidence = Evidence(cell, status, log=log, notes=CommandNotes(**notes))
    return judge(evidence, RULES[rules], search)


def lines(events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


def run_of(messages):
    tests = [
        {"event": "test", "id": f"t{number}", "reports": [["failed", message]]}
        for number, message in enumerate(messages)
    ]
    return lines([*tests, {"event": "finished"}])


FAILURE = st.tuples(
    st.sampled_from(["test", "exception", "tool"]), st.sampled_from(["known bug", "regression"])
)


@pytest.mark.slow
@given(st.lists(FAILURE, min_size=1, max_size=4))
def test_a_declared_failure_hides_no_other(failures):
    tests, exceptions, exits = [], [], []
    for process, (kind, message) in enumerate(failures, SHELL + 1):
        chain = [process, SHELL]
        if kind == "test":
            tests.append(message)
            continue
        kinds = {"is_starter": False, "is_helper": False}
        exits.append({"chain": chain, "words": ["tool"], "call": process, "status": 1, **kinds})
        if kind == "exception":
            exceptions.append({"chain": chain, "type": "E", "message": message, "traceback": ""})
    log = "\n".join(message for _, message in failures).encode()
    notes = {"runs": [run_of(tests)] if tests else [], "exceptions": lines(exceptions)}
    verdict = judged(status=int(bool(exits)), log=log, exits=lines(exits), **notes).verdict

    kinds, messages = (set(column) for column in zip(*failures, strict=True))
    can_tell = kinds in ({"test"}, {"exception"}) or len(failures) == 1
    assert (verdict.status == "as-expected") == (can_tell and messages == {"known bug"})


def test_without_the_kernels_help_only_a_single_tool_has_a_verdict():
    assert judged(program="mypy", log=b"known bug").verdict.status == "as-expected"
    assert judged(program="./lint.sh", log=b"known bug").error.kind == "unwatched"


def test_without_the_kernels_help_exit_status_0_hides_no_tool():
    """As in `ruff check; pytest || true`, where a kernel's report of ruff would count."""
    notes = {"status": 0, "runs": [run_of(["known bug"])]}
    assert judged(exits=b"", **notes).verdict.status == "as-expected"
    assert judged(**notes).error.kind == "unwatched"


def test_damaged_notes_are_an_error():
    assert judged(exits=b"", exceptions=b"{").error.kind == "bad_report"


def test_rules_2_still_match_the_quoted_line():
    log = b'  File "a.py", line 1\n    assert typo, "known bug"\nNameError: typo'
    statuses = [judged(rules, log=log, exits=b"").verdict.status for rules in (2, 3)]
    assert statuses == ["as-expected", "unexpected"]


def test_source_lines_are_left_out_of_groups_and_warnings():
    try:
        try:
            raise KeyError("inner")  # quoted
        except KeyError as error:
            raise ExceptionGroup("outer", [error]) from None  # quoted
    except ExceptionGroup:
        log = traceback.format_exc() + "a.py:1: UserWarning: old\n  f()  # quoted\n    indented"
    assert log.count("# quoted") == 3
    left = without_source(log)
    assert "# quoted" not in left
    assert all(words in left for words in ("KeyError: 'inner'", "UserWarning: old", "indented"))
