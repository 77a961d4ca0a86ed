"""Search failure messages for the `match` patterns of a plan's expectations.

A plan may be a stranger's, and a regular expression can run for years, so each search is limited.
"""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samerun.core.formats.verdict import Expected, Identity
from samerun.core.rules.failures import Suspect, failed_tests, suspects
from samerun.core.rules.status import COMMAND_TEST, FAILURES, assign_expectations
from samerun.run.reports import Report

MAX_SEARCH_SECONDS = 5

# `re` has no time limit and cannot be interrupted in a thread, so it gets a process of its own.
_SEARCH = f"""
import json, re, signal, sys
def spans(pattern, text):
    signal.alarm({MAX_SEARCH_SECONDS})
    return [found.span() for found in re.finditer(pattern, text)]
json.dump([spans(*each) for each in json.load(sys.stdin)], sys.stdout)
"""
# A pattern that also matches this says nothing about one failure in particular.
_ANY_FAILURE = "Traceback\nAssertionError: assert 1 == 2\nexit status 1"

_Search = tuple[str, str]  # a pattern, and the text to find it in


class Matched(NamedTuple):
    """What the messages of a cell's tests show, as its verdict records it."""

    matches: dict[str, bool]  # by test with a `match`: whether every message has every pattern
    undeclared: dict[str, str]  # by declared test: trouble that its expectations do not name


def match_messages(identity: Identity, report: Report) -> Matched:
    """Hold each declared test's messages against its expectations. Raises TimeoutError."""
    declared = assign_expectations(report.tests, identity.expectations)[0]
    patterns = {
        test: found
        for test, expectations in declared.items()
        if (found := [each.match for each in expectations if each.match is not None])
    }
    searches = {
        test: [(pattern, text) for pattern in found for text in report.messages.get(test, [""])]
        for test, found in patterns.items()
    }
    if identity.rules is None:
        return Matched({test: _all_found_by_rules_1(each) for test, each in searches.items()}, {})

    every = {search for each in searches.values() for search in each}
    spans = _search([*every, *{(pattern, _ANY_FAILURE) for pattern, _ in every}])
    undeclared = {
        test: what
        for test, expectations in declared.items()
        if report.tests[test] in FAILURES
        and (what := _undeclared(test, report, expectations, spans))
    }
    matches = {test: all(map(spans.get, each)) for test, each in searches.items()}
    return Matched(matches, undeclared)


def _undeclared(
    test: str,
    report: Report,
    expectations: Sequence[Expected],
    spans: Mapping[_Search, list[list[int]]],
) -> str | None:
    """The first trouble in a failed test's messages that no `match` of it touches."""
    patterns = [e.match for e in expectations if e.match and not spans[e.match, _ANY_FAILURE]]
    for message in report.messages.get(test, []):
        found = [span for pattern in patterns for span in spans[pattern, message]]
        lines = list(suspects(message))
        # One cause may be reported in several lines, and a `match` need be in only one of them.
        named = {each.what for each in lines if _touches(found, each)}
        if what := next((each.what for each in lines if each.what not in named), None):
            return what
        parts = failed_tests(message) if test == COMMAND_TEST else []
        if len({_touches(found, part) for part in parts}) > 1:
            return parts[0].what
    beside_tests = test == COMMAND_TEST and len(report.tests) > 1
    if beside_tests and not any(COMMAND_TEST in each.tests for each in expectations):
        return "trouble outside the tests"
    return None


def _touches(spans: list[list[int]], suspect: Suspect) -> bool:
    return any(start < suspect.end and suspect.start < end for start, end in spans)


def _search(searches: list[_Search]) -> dict[_Search, list[list[int]]]:
    """Where each pattern is found in its text, by Python's own `re`."""
    if not searches:
        return {}
    command = [sys.executable, "-I", "-S", "-c", _SEARCH]
    done = subprocess.run(command, input=json.dumps(searches).encode(), capture_output=True)
    if done.returncode:
        raise TimeoutError
    return dict(zip(searches, json.loads(done.stdout), strict=True))


def _all_found_by_rules_1(searches: list[_Search]) -> bool:
    """Bundles of rules 1 were judged with `regex`, which reads some patterns differently."""
    import regex  # noqa: PLC0415 (slow to import, and only such bundles need it)

    return all(regex.search(*each, timeout=MAX_SEARCH_SECONDS) for each in searches)
