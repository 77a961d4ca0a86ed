"""Hold the messages of a cell's failures against the `match` patterns of its expectations."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from samerun.core.formats.verdict import Expected, Identity
from samerun.core.judge.expectations import (
    COMMAND_TEST,
    FAILURES,
    assign_expectations,
    covered_by_command,
    declared_breakdowns,
)
from samerun.core.judge.logs import Suspect, failed_tests, suspects
from samerun.core.judge.report import Report
from samerun.core.rules import Rules

MAX_SEARCH_SECONDS = 5

Query = tuple[str, str]  # a pattern, and the text to find it in
Span = Sequence[int]  # where one occurrence starts and ends
Spans = Mapping[Query, Sequence[Span]]
# A stranger's pattern can run for years, so the caller supplies a search that raises TimeoutError.
Search = Callable[[list[Query], Rules], Spans]

# A pattern that also matches this says nothing about one failure in particular.
_ANY_FAILURE = "Traceback\nAssertionError: assert 1 == 2\nexit status 1"
_OUTSIDE_TESTS = "trouble outside the tests"


class Matched(NamedTuple):
    """What the messages of a cell's tests show, as its verdict records it."""

    matches: dict[str, bool]  # by test with a `match`: whether every message has every pattern
    undeclared: dict[str, str]  # by declared test: trouble that its expectations do not name


def match_messages(identity: Identity, report: Report, rules: Rules, search: Search) -> Matched:
    """Hold each declared test's messages against its expectations. Raises TimeoutError."""
    declared, _ = assign_expectations(report.tests, identity.expectations)
    is_command = rules.reports_commands and identity.kind == "command"
    covered = covered_by_command(report.tests, declared) if is_command else {}
    declared |= covered
    queries: dict[str, list[Query]] = {}
    every: set[Query] = set()
    for test, expectations in declared.items():
        for expected in expectations:
            if expected.match is not None:
                own = [(expected.match, text) for text in report.messages.get(test, [""])]
                queries.setdefault(test, []).extend(own)
                every.update([*own, (expected.match, _ANY_FAILURE)])
    spans = search(list(every), rules) if every else {}

    matches = {test: all(spans[query] for query in own) for test, own in queries.items()}
    undeclared = {}
    for test, expectations in declared.items():
        is_due = rules.finds_undeclared and report.tests[test] in FAILURES
        if is_due and (trouble := _undeclared(test, report, expectations, spans)):
            undeclared[test] = trouble
    if is_command and report.tests.get(COMMAND_TEST) == "failed" and COMMAND_TEST in declared:
        patterns = _telling(declared[COMMAND_TEST], spans)
        failures = len(covered) if report.stands_for_tests else len(report.messages[COMMAND_TEST])
        if covered and not report.stands_for_tests:
            undeclared.setdefault(COMMAND_TEST, _OUTSIDE_TESTS)
        elif failures > 1 and not (patterns and matches[COMMAND_TEST]):
            undeclared.setdefault(COMMAND_TEST, "a second failure")
    has_broken_down = report.tests.get(COMMAND_TEST) == "error"
    breakdowns = declared_breakdowns(identity, rules)
    if has_broken_down and breakdowns and not _telling(breakdowns, spans):
        undeclared.setdefault(COMMAND_TEST, "a breakdown")
    return Matched(matches, undeclared)


def _telling(expectations: Sequence[Expected], spans: Spans) -> list[str]:
    """The `match` patterns that do not fit just any failure."""
    patterns = [expected.match for expected in expectations if expected.match]
    return [pattern for pattern in patterns if not spans[pattern, _ANY_FAILURE]]


def _undeclared(
    test: str, report: Report, expectations: Sequence[Expected], spans: Spans
) -> str | None:
    """The first trouble in a failed test's messages that no `match` of it touches."""
    telling = _telling(expectations, spans)
    for message in report.messages.get(test, []):
        found = [span for pattern in telling for span in spans[pattern, message]]
        lines = list(suspects(message))
        # One cause may be reported in several lines, and a `match` need be in only one of them.
        named = {line.what for line in lines if _touches(found, line)}
        for line in lines:
            if line.what not in named:
                return line.what
        parts = failed_tests(message) if test == COMMAND_TEST else []
        if len({_touches(found, part) for part in parts}) > 1:
            return parts[0].what
    is_beside_tests = test == COMMAND_TEST and len(report.tests) > 1
    if is_beside_tests and not any(COMMAND_TEST in expected.tests for expected in expectations):
        return _OUTSIDE_TESTS
    return None


def _touches(spans: Sequence[Span], suspect: Suspect) -> bool:
    return any(start < suspect.end and suspect.start < end for start, end in spans)
