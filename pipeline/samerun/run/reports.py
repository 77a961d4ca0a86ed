"""Read each test's outcome from a cell's pytest report, JUnit file or exit status.

A test run that did not finish is an error, whatever outcomes it reported before it stopped.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring
from pydantic import ValidationError

from samerun.core.formats.document import Model, Outcome
from samerun.core.formats.verdict import Identity
from samerun.core.rules.failures import (
    CHANGED_FILES,
    suspects,
    why_nothing_was_tested,
    without_colours,
)
from samerun.core.rules.status import COMMAND_TEST, FAILURES
from samerun.core.text import some
from samerun.runtime.sandbox import JobResult
from samerun.store.tree import File

PYTEST_REPORT = "run/pytest.jsonl"
JUNIT_REPORT = "out/junit.xml"
MAX_REPORT_BYTES = 512 * 2**20

END_OF_LOG = "the end of the log"  # stands for a test among the tracebacks
NOTHING_SELECTED = "none of its tests was selected"

_END_OF_BEFORE = "--- end of `before` ---\n"  # the launcher logs this
_LONGEST_MESSAGE = 16_000
_LAST_LINES = 15
_SEVERITY = ["passed", "xpassed", "skipped", "xfailed", "failed", "error"]
_SHELL_EXITS = {
    126: "a program could not be run",
    127: "a program was not found",
    **{128 + number: f"a program crashed with signal {number}" for number in range(1, 32)},
}
_NOT_RUN = {"disabled", "ignored", "notrun", "skipped", "suppressed"}
_INTERRUPTED, _INTERNAL_ERROR, _USAGE_ERROR, _NO_TESTS = 2, 3, 4, 5
_DEBUGGED = "it was debugged, so its outcomes do not count"
_QUIT = "it was ended in a debugger"
_NEEDS_NO_LOG = (None, NOTHING_SELECTED, _DEBUGGED, _QUIT)
_NOT_FOUND = re.compile("^ERROR: not found: ", re.MULTILINE)
_UNFINISHED = "pytest did not run to its end"
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Warning): .*", re.MULTILINE)
_PYTEST_EXITS = {
    _INTERRUPTED: "pytest was interrupted",
    _INTERNAL_ERROR: "pytest had an internal error",
    _USAGE_ERROR: "pytest could not use its arguments or settings",
    _NO_TESTS: "pytest collected no tests",
}


@dataclass
class Report:
    """The test outcomes that a cell reported, before they are compared with the plan."""

    tests: dict[str, Outcome] = field(default_factory=dict)
    messages: dict[str, list[str]] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)  # the file of each imported module
    tracebacks: dict[str, str] = field(default_factory=dict)  # also of what was not collected
    paths: list[str] = field(default_factory=list)  # the paths and test ids that the user gave
    absent: list[str] = field(default_factory=list)  # those of them that the cell lacks
    not_run: int = 0  # how many of the collected tests have no outcome
    stopped: bool = False  # as the user asked, with `-x` or in a debugger
    lacked_keyboard: bool = False  # it opened a debugger, and nobody could type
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

    def account_for_exit(self, status: int, log: str, explained: bool) -> None:
        """Record a non-zero exit status as a failure of the test "command".

        If a failure in the report can have caused it (`explained`), status 1 adds none. The
        statuses by which a shell reports a crash or a missing program put the cell in error.
        """
        if status in _SHELL_EXITS:
            self.error = f"it exited {status}, by which a shell means that {_SHELL_EXITS[status]}"
        elif status > 1 or (status and not (explained and self.has_failures)):
            self.add(COMMAND_TEST, "failed", f"{log}\nexit status {status}".lstrip())

    def account_for_changes(self, changed: Sequence[str]) -> None:
        """Fail the test "command" for changing these files, beside any failure that it has."""
        before = self.messages.pop(COMMAND_TEST, [])
        self.tests[COMMAND_TEST] = "failed"
        self.messages[COMMAND_TEST] = ["\n".join([*before, CHANGED_FILES + some(changed)])]

    @property
    def has_failures(self) -> bool:
        return not set(FAILURES).isdisjoint(self.tests.values())


class _Event(Model):
    """One line of the report that the harness's pytest plugin writes."""

    event: Literal[
        "paths",
        "absent",
        "collected",
        "collection-error",
        "traceback",
        "test",
        "debugger",
        "keyboard",
        "stopped",
        "listed",
        "imports",
        "finished",
    ]
    id: str = ""
    text: str = ""
    ids: list[str] | None = None
    reports: list[tuple[Outcome, str]] | None = None
    imports: dict[str, str] | None = None


def declares_failure(identity: Identity) -> bool:
    """Whether the cell's pytest is told to leave the tests' failures out of its exit status."""
    return bool(identity.rules) and any(e.outcome in FAILURES for e in identity.expectations)


def read_report(identity: Identity, result: JobResult) -> Report:
    """Read the outcomes of a finished job. A missing or damaged pytest report sets `error`.

    A command may write /out/junit.xml. If it does not, it counts as one test named "command".
    """
    is_pytest, status = identity.kind == "pytest", result.status or 0
    file = result.files.get(PYTEST_REPORT if is_pytest else JUNIT_REPORT)
    if result.broke_down:
        return Report(error=result.broke_down)
    if isinstance(file, File) and file.size > MAX_REPORT_BYTES:
        return Report(error="its report is larger than 512 MiB")
    if is_pytest:
        report = _from_pytest(file.read() if isinstance(file, File) else b"", status, identity)
        status = min(status, 1) if report.stopped else status
    elif isinstance(file, File):
        report = _from_junit(file.read(), strictly=bool(identity.rules))
    elif file:
        return Report(error=f"/{JUNIT_REPORT} is a link")
    else:
        report = Report({} if status else {COMMAND_TEST: "passed"})

    log = result.log_tail(_LONGEST_MESSAGE)
    log = (log.rpartition(_END_OF_BEFORE)[2] if identity.before else log).rstrip()
    explained = not (is_pytest and declares_failure(identity))
    if identity.rules:
        log = without_colours(log)
    if report.error == _UNFINISHED and (raised := _EXCEPTION.findall(log[-1000:])):
        report.error += f": {raised[-1]}"
    if (
        report.error == _PYTEST_EXITS[_USAGE_ERROR]
        and report.paths
        and len(_NOT_FOUND.findall(log)) + len(report.absent) == len(report.paths)
    ):
        report.error = NOTHING_SELECTED
    if is_pytest and report.error not in _NEEDS_NO_LOG and not report.tracebacks:
        # pytest gave no report of the cause, as for an error in conftest.py.
        report.tracebacks[END_OF_LOG] = "\n".join(log.splitlines()[-_LAST_LINES:])
    if identity.rules and not is_pytest:
        # With a JUnit file, a run that exits 0 has said which tests it ran.
        if status or not file:
            report.error = report.error or why_nothing_was_tested(log, bool(status))
        explained = not any(each.what == "a coverage gate" for each in suspects(log))
    if not report.error:
        report.account_for_exit(status, log, explained)
    return report


def _from_pytest(lines: bytes, status: int, identity: Identity) -> Report:
    report = Report()
    collected: list[str] = []
    broken: list[str] = []
    seen: set[str] = set()
    for line in io.BytesIO(lines):
        try:
            event = _Event.model_validate_json(line)
        except ValidationError:
            return Report(error="pytest's report is damaged")
        seen.add(event.event)
        for outcome, message in event.reports or []:
            # Such a run may be in colour, which must not decide a `match`.
            report.add(event.id, outcome, without_colours(message) if identity.partial else message)
        if event.event == "collection-error":
            broken.append(event.id or ".")
        elif event.event == "traceback":
            report.tracebacks.setdefault(event.id, without_colours(event.text))
        listed = {"paths": report.paths, "absent": report.absent}.get(event.event, collected)
        listed += event.ids or []
        report.imports |= event.imports or {}
    is_stopped = "stopped" in seen and status <= _INTERRUPTED
    report.stopped = bool(identity.partial and is_stopped and report.tests)
    report.lacked_keyboard = "debugger" in seen and "keyboard" not in seen
    silent = [test for test in dict.fromkeys(collected) if test not in report.tests]
    report.not_run = 0 if "listed" in seen else len(silent)
    if broken:
        report.error = f"pytest could not collect {some(broken)}"
    elif identity.partial and status == _NO_TESTS:
        report.error = NOTHING_SELECTED
    elif "keyboard" in seen and not identity.partial:
        report.error = _DEBUGGED
    elif "debugger" in seen and silent and not (report.stopped and report.has_failures):
        report.error = _QUIT
    elif report.stopped or ("listed" in seen and identity.partial and status <= 1):
        pass
    elif status in (_INTERNAL_ERROR, _USAGE_ERROR):  # the cause of any missing outcome
        report.error = _PYTEST_EXITS[status]
    elif silent and "stopped" in seen and report.has_failures:
        report.error = (
            f"pytest stopped at a failure, without an outcome for {some(silent, 3)}. Take `-x` or "
            "`--maxfail` out of the check's and pytest's settings"
        )
    elif silent:
        report.error = f"pytest ended without an outcome for {some(silent, 3)}"
    elif status not in (0, 1):
        report.error = _PYTEST_EXITS.get(status, f"pytest ended with exit status {status}")
    elif "finished" not in seen:
        report.error = _UNFINISHED
    elif identity.partial and not report.tests:
        report.error = "pytest ran no test"
    return report


def _from_junit(document: bytes, strictly: bool) -> Report:
    """Read JUnit XML. Unless `strictly`, equal names merge and attributes are ignored (rules 1)."""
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
    seen: Counter[str] = Counter()
    for case in cases:
        test = "::".join(filter(None, (case.get("classname"), case.get("name"))))
        if not test:  # what pytest writes for a test that it left half-way
            return Report(error=f"/{JUNIT_REPORT} has a test without a name or an outcome")
        results = list(_junit_results(case, strictly))
        if strictly:
            results = results or _junit_status(case)
            # pytest lists a failed test a second time if its tear-down fails too.
            continues = seen[test] and results and results[0][1].startswith("failed on teardown")
            seen[test] += not continues
            test += f" #{seen[test]}" * (seen[test] > 1)
        report.add(test, "passed", "")
        for outcome, message in results:
            if (outcome, message) == ("error", "collection failure"):  # pytest's words
                report.error = f"the command could not collect {test}"
            report.add(test, outcome, message[:_LONGEST_MESSAGE])
    counts = (
        each.get(key, "0") for each in root.iter("testsuite") for key in ("failures", "errors")
    )
    if strictly and not report.has_failures and any(count.strip("0") for count in counts):
        report.error = f"/{JUNIT_REPORT} counts a failure that it does not list"
    return report


def _junit_status(case: Element) -> list[tuple[Outcome, str]]:
    """The outcome that GoogleTest, CTest and others give only as an attribute of the test."""
    words = {case.get(key, "").lower() for key in ("status", "result")}
    if words & {"fail", "failed", "failure", "error"}:
        return [("failed", "")]
    return [("skipped", "")] if words & _NOT_RUN else []


def _junit_results(case: Element, strictly: bool) -> Iterator[tuple[Outcome, str]]:
    outcomes: dict[str, Outcome] = {"failure": "failed", "error": "error", "skipped": "skipped"}
    for child in case:
        if outcome := outcomes.get(child.tag):
            kind, message = child.get("type", ""), child.get("message") or child.text or ""
            # Some runners name the exception only here.
            if strictly and kind not in message and any(suspects(kind)):
                message = f"{kind}: {message}"
            yield "xfailed" if kind == "pytest.xfail" else outcome, message
