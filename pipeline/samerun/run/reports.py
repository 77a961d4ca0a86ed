"""Read each test's outcome from a cell's pytest report, JUnit file or exit status.

A test run that did not finish is an error, whatever outcomes it reported before it stopped.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring
from pydantic import ValidationError

from samerun.core.formats.document import Model, Outcome
from samerun.core.rules.status import FAILURES
from samerun.core.text import some
from samerun.runtime.sandbox import JobResult
from samerun.store.tree import File

PYTEST_REPORT = "run/pytest.jsonl"
JUNIT_REPORT = "out/junit.xml"
COMMAND_TEST = "command"
MAX_REPORT_BYTES = 512 * 2**20

_LONGEST_MESSAGE = 16_000
_SEVERITY = ["passed", "xpassed", "skipped", "xfailed", "failed", "error"]
_SHELL_EXITS = {
    126: "a program could not be run",
    127: "a program was not found",
    **{128 + number: f"a program crashed with signal {number}" for number in range(1, 32)},
}
_INTERNAL_ERROR = 3
_PYTEST_EXITS = {
    2: "pytest was interrupted",
    _INTERNAL_ERROR: "pytest had an internal error",
    4: "pytest could not use its arguments or settings",
    5: "pytest collected no tests",
}


@dataclass
class Report:
    """The test outcomes that a cell reported, before they are compared with the plan."""

    tests: dict[str, Outcome] = field(default_factory=dict)
    messages: dict[str, list[str]] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)  # the file of each imported module
    error: str | None = None  # why these outcomes cannot make a verdict

    def add(self, test: str, outcome: Outcome, message: str) -> None:
        """Record an outcome. A test may have several, such as a pass and then a teardown error.

        The worst one counts. Every failure keeps its message, so that none hides another.
        """
        earlier = self.tests.get(test, "passed")
        self.tests[test] = max(earlier, outcome, key=_SEVERITY.index)
        if outcome in FAILURES and earlier in FAILURES:
            self.messages[test].append(message)
        elif outcome in FAILURES or (message and outcome == self.tests[test]):
            self.messages[test] = [message]

    def account_for_exit(self, result: JobResult) -> None:
        """Record a non-zero exit status as a failure of the test "command".

        Status 1 adds no failure if the report already lists one. The statuses by which a shell
        reports a crash or a program that it cannot run put the cell in error instead.
        """
        status = result.status or 0
        if status in _SHELL_EXITS:
            self.error = f"it exited {status}, by which a shell means that {_SHELL_EXITS[status]}"
        elif status > 1 or (status and not set(FAILURES).intersection(self.tests.values())):
            said = result.log_tail(_LONGEST_MESSAGE).rstrip()
            self.add(COMMAND_TEST, "failed", f"{said}\nexit status {status}".lstrip())


class _Event(Model):
    """One line of the report that the harness's pytest plugin writes."""

    event: Literal["collected", "collection-error", "test", "imports", "finished"]
    id: str = ""
    ids: list[str] | None = None
    reports: list[tuple[Outcome, str]] | None = None
    imports: dict[str, str] | None = None


def read_report(kind: Literal["pytest", "command"], result: JobResult) -> Report:
    """Read the outcomes of a finished job. A missing or damaged pytest report sets `error`.

    A command may write /out/junit.xml. If it does not, it counts as one test named "command".
    """
    file = result.files.get(PYTEST_REPORT if kind == "pytest" else JUNIT_REPORT)
    if result.broke_down:
        return Report(error=result.broke_down)
    if isinstance(file, File) and file.size > MAX_REPORT_BYTES:
        return Report(error="its report is larger than 512 MiB")
    if kind == "pytest":
        report = _from_pytest(file.read() if isinstance(file, File) else b"", result.status)
    elif isinstance(file, File):
        report = _from_junit(file.read())
    elif file:
        return Report(error=f"/{JUNIT_REPORT} is a link")
    else:
        report = Report({} if result.status else {COMMAND_TEST: "passed"})
    if not report.error:
        report.account_for_exit(result)
    return report


def _from_pytest(lines: bytes, status: int | None) -> Report:
    report = Report()
    collected: list[str] = []
    broken: list[str] = []
    finished = False
    for line in io.BytesIO(lines):
        try:
            event = _Event.model_validate_json(line)
        except ValidationError:
            return Report(error="pytest's report is damaged")
        for outcome, message in event.reports or []:
            report.add(event.id, outcome, message)
        if event.event == "collection-error":
            broken.append(event.id or ".")
        collected += event.ids or []
        report.imports |= event.imports or {}
        finished |= event.event == "finished"
    if broken:
        report.error = f"pytest could not collect {some(broken)}"
    elif status == _INTERNAL_ERROR:  # the cause of any missing outcome
        report.error = _PYTEST_EXITS[status]
    elif silent := [test for test in dict.fromkeys(collected) if test not in report.tests]:
        report.error = f"pytest ended without an outcome for {some(silent, 3)}"
    elif status not in (0, 1):
        report.error = _PYTEST_EXITS.get(status or 0, f"pytest ended with exit status {status}")
    elif not finished:
        report.error = "pytest did not run to its end"
    return report


def _from_junit(document: bytes) -> Report:
    report = Report()
    try:
        root = fromstring(document)
    except (ParseError, ValueError, LookupError) as error:
        return Report(error=f"/{JUNIT_REPORT} cannot be read: {error}")
    if any(
        child.tag in ("error", "failure") for suite in root.iter("testsuite") for child in suite
    ):
        return Report(error=f"/{JUNIT_REPORT} has an error outside any test")
    if not (cases := list(root.iter("testcase"))):
        return Report(error=f"/{JUNIT_REPORT} lists no test")
    for case in cases:
        test = "::".join(filter(None, (case.get("classname"), case.get("name"))))
        if not test:  # what pytest writes for a test that it left half-way
            return Report(error=f"/{JUNIT_REPORT} has a test without a name or an outcome")
        report.add(test, "passed", "")
        for outcome, message in _junit_results(case):
            if (outcome, message) == ("error", "collection failure"):  # pytest's words
                report.error = f"the command could not collect {test}"
            report.add(test, outcome, message[:_LONGEST_MESSAGE])
    return report


def _junit_results(case: Element) -> Iterator[tuple[Outcome, str]]:
    outcomes: dict[str, Outcome] = {"failure": "failed", "error": "error", "skipped": "skipped"}
    for child in case:
        if outcome := outcomes.get(child.tag):
            expected = child.get("type") == "pytest.xfail"
            yield "xfailed" if expected else outcome, child.get("message") or child.text or ""
