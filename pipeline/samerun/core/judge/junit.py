"""Read the outcomes in the JUnit file that a command wrote."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from samerun.core.formats.document import Outcome
from samerun.core.judge.evidence import CellError, ErrorKind
from samerun.core.judge.logs import suspects
from samerun.core.judge.report import LONGEST_MESSAGE, Report, unreadable
from samerun.core.rules import Rules

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

JUNIT_REPORT = "out/junit.xml"

_OUTCOMES: dict[str, Outcome] = {"failure": "failed", "error": "error", "skipped": "skipped"}
_NOT_RUN = {"disabled", "ignored", "notrun", "skipped", "suppressed"}


def read_junit(document: bytes, rules: Rules) -> Report:
    # XML parsers are slow to import, and most checks write no such file.
    from defusedxml.ElementTree import ParseError, fromstring  # noqa: PLC0415

    try:
        root = fromstring(document)
    except (ParseError, ValueError, LookupError) as error:
        return unreadable(f"/{JUNIT_REPORT} cannot be read: {error}")
    for suite in root.iter("testsuite"):
        if any(child.tag in ("error", "failure") for child in suite):
            return unreadable(f"/{JUNIT_REPORT} has an error outside any test")
    if not (cases := list(root.iter("testcase"))):
        return unreadable(f"/{JUNIT_REPORT} lists no test")

    report, seen = Report(), Counter[str]()
    for case in cases:
        test = "::".join(filter(None, (case.get("classname"), case.get("name"))))
        if not test:  # what pytest writes for a test that it left half-way
            return unreadable(f"/{JUNIT_REPORT} has a test without a name or an outcome")
        results = list(_results(case, rules))
        if rules.strict_junit:
            results = results or _result_in_attributes(case)
            # pytest lists a failed test a second time if its tear-down fails too.
            if not (seen[test] and results and results[0][1].startswith("failed on teardown")):
                seen[test] += 1
            if seen[test] > 1:
                test += f" #{seen[test]}"
        report.add(test, "passed", "")
        for outcome, message in results:
            if (outcome, message) == ("error", "collection failure"):  # pytest's words
                problem = f"the command could not collect {test}"
                report.error = CellError(ErrorKind.NOT_COLLECTED, problem)
            report.add(test, outcome, message[:LONGEST_MESSAGE])
    if rules.strict_junit and not report.has_failures and _counts_a_failure(root):
        problem = f"/{JUNIT_REPORT} counts a failure that it does not list"
        report.error = CellError(ErrorKind.BAD_REPORT, problem)
    return report


def _counts_a_failure(root: "Element") -> bool:
    for suite in root.iter("testsuite"):
        if suite.get("failures", "0").strip("0") or suite.get("errors", "0").strip("0"):
            return True
    return False


def _result_in_attributes(case: "Element") -> list[tuple[Outcome, str]]:
    """The outcome that GoogleTest, CTest and others give only as an attribute of the test."""
    words = {case.get(key, "").lower() for key in ("status", "result")}
    if words & {"fail", "failed", "failure", "error"}:
        return [("failed", "")]
    return [("skipped", "")] if words & _NOT_RUN else []


def _results(case: "Element", rules: Rules) -> Iterator[tuple[Outcome, str]]:
    for child in case:
        if outcome := _OUTCOMES.get(child.tag):
            kind, message = child.get("type", ""), child.get("message") or child.text or ""
            # Some runners name the exception only here.
            if rules.strict_junit and kind not in message and any(suspects(kind)):
                message = f"{kind}: {message}"
            yield "xfailed" if kind == "pytest.xfail" else outcome, message
