"""Work out each test's outcome from a cell's report, its exit status and its log."""

import re

from pydantic import ValidationError

from samerun.core.formats.verdict import Identity
from samerun.core.judge.commands import (
    UNWATCHED,
    add_failures_left_out,
    causes_of_failure,
    join_runs,
    may_start_tools,
    stand_for_tests,
)
from samerun.core.judge.evidence import CellError, CommandNotes, ErrorKind, Evidence
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES, declared_breakdowns
from samerun.core.judge.junit import JUNIT_REPORT, read_junit
from samerun.core.judge.logs import (
    COVERAGE_GATE,
    suspects,
    why_nothing_was_tested,
    without_colours,
)
from samerun.core.judge.pytest_events import NOTHING_SELECTED, read_pytest_events
from samerun.core.judge.report import LONGEST_MESSAGE, Report, unreadable
from samerun.core.rules import Rules

# These stand for a test among the tracebacks, of a pytest check and of a command.
END_OF_LOG = "the end of the log"
END_OF_OUTPUT = "the end of the output"

_END_OF_BEFORE = "--- end of `before` ---\n"  # the launcher logs this
_LAST_LINES = 15
_LINES_OF_OUTPUT = 30
_NOT_FOUND = re.compile("^ERROR: not found: ", re.MULTILINE)
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Warning): .*", re.MULTILINE)


def declares_failure(identity: Identity, rules: Rules) -> bool:
    """Whether a test runner is told to leave its tests' failures out of its exit status."""
    breakdowns = declared_breakdowns(identity, rules)
    outcomes = {rule.outcome for rule in identity.expectations if rule not in breakdowns}
    return rules.finds_undeclared and not outcomes.isdisjoint(FAILURES)


def read_report(evidence: Evidence, rules: Rules) -> Report:
    """The outcomes of a finished cell. If they cannot make a verdict, the report has an `error`."""
    if evidence.breakdown:
        report = _until_breakdown(evidence) if rules.declares_breakdowns else Report()
        report.error = evidence.breakdown
        return report
    if evidence.report == "too large" or evidence.notes == "too large":
        return unreadable("its report is larger than 512 MiB")
    log = without_colours(_own_log(evidence)) if rules.reads_logs else _own_log(evidence)
    if evidence.identity.kind == "pytest":
        return _of_pytest(evidence, log, rules)
    return _of_command(evidence, evidence.notes, log, rules)


def end_of_output(evidence: Evidence) -> str:
    """The last lines that a command printed. If its `before` failed, they are those of that."""
    log = without_colours(_own_log(evidence))
    # As on a terminal, a progress bar leaves only its last state.
    lines = [line.rstrip().rpartition("\r")[2] for line in log.split("\n")]
    if len(lines) > _LINES_OF_OUTPUT:
        lines = ["... earlier lines are in the log", *lines[-_LINES_OF_OUTPUT:]]
    return "\n".join(lines)


def _until_breakdown(evidence: Evidence) -> Report:
    """The outcomes of the tests that had ended, so that a declared hang hides no failure."""
    if evidence.report == "too large" or evidence.notes == "too large":
        return Report()
    if evidence.identity.kind == "command":
        return join_runs(evidence.notes, evidence.identity) or Report()
    lines = evidence.report if isinstance(evidence.report, bytes) else b""
    # A process that is killed may leave half a line.
    return read_pytest_events(lines[: lines.rfind(b"\n") + 1], 0, evidence.identity)


def _own_log(evidence: Evidence) -> str:
    log = evidence.log_tail(LONGEST_MESSAGE)
    if evidence.identity.before:
        log = log.rpartition(_END_OF_BEFORE)[2]
    return log.rstrip()


def _of_pytest(evidence: Evidence, log: str, rules: Rules) -> Report:
    identity, status = evidence.identity, evidence.exit_status or 0
    lines = evidence.report if isinstance(evidence.report, bytes) else b""
    report = read_pytest_events(lines, status, identity)
    if not (error := report.error):
        status = min(status, 1) if report.stopped else status
        report.account_for_exit(status, [log], explained=not declares_failure(identity, rules))
        if declared_breakdowns(identity, rules) and not identity.partial:
            report.add(COMMAND_TEST, "passed", "")
        return report

    if error.kind == ErrorKind.NO_LAST_EVENT and (raised := _EXCEPTION.findall(log[-1000:])):
        error = CellError(error.kind, f"{error}: {raised[-1]}")
    not_found = len(_NOT_FOUND.findall(log)) + len(report.absent)
    if error.kind == ErrorKind.BAD_ARGUMENTS and report.paths and not_found == len(report.paths):
        error = NOTHING_SELECTED
    if error.kind not in (ErrorKind.NOTHING_SELECTED, ErrorKind.DEBUGGED) and not report.tracebacks:
        # pytest gave no report of the cause, as for an error in conftest.py.
        report.tracebacks[END_OF_LOG] = "\n".join(log.splitlines()[-_LAST_LINES:])
    report.error = error
    return report


def _of_command(evidence: Evidence, notes: CommandNotes, log: str, rules: Rules) -> Report:
    """A command has the tests of its JUnit file or its test runs, or else one, named "command"."""
    identity, status, junit = evidence.identity, evidence.exit_status or 0, evidence.report
    if junit == "link":
        return unreadable(f"/{JUNIT_REPORT} is a link")
    notes = notes if rules.reports_commands else CommandNotes()
    runs = join_runs(notes, identity)
    report = runs or Report({} if status else {COMMAND_TEST: "passed"})
    if isinstance(junit, bytes):
        report = read_junit(junit, rules)
        if runs:
            add_failures_left_out(report, runs)

    explained = True
    if rules.reads_logs:
        # With a report, a run that exits 0 has said which tests it ran.
        if status or not (runs or junit is not None):
            logged = why_nothing_was_tested(log, bool(status))
            if identity.partial and logged and logged.kind == ErrorKind.INCOMPLETE_RUN and runs:
                logged = None  # the runs' own reports say whether they stopped as asked
            is_vague = report.error and report.error.kind == ErrorKind.BAD_ARGUMENTS
            report.error = (logged or report.error) if is_vague else (report.error or logged)
        explained = all(suspect.what != COVERAGE_GATE for suspect in suspects(log))
    if report.error:
        return report
    if not rules.reports_commands:
        report.account_for_exit(status, [log], explained)
        return report

    is_declared = declares_failure(identity, rules)
    try:
        causes = causes_of_failure(notes, log)
    except ValidationError:
        return unreadable("the notes on its processes are damaged")
    is_masked = bool(runs and is_declared)
    explained = explained and len(causes.messages) == 1 and causes.is_only_passed_on
    hides_status = is_masked and not status and report.has_failures  # as in `ruff check; pytest`
    if hides_status:
        for ending in causes.tools:
            report.add(COMMAND_TEST, "failed", ending)
    report.account_for_exit(status, causes.messages, explained and not is_masked)
    if COMMAND_TEST in report.messages and (len(causes.messages) > 1 or len(report.tests) > 1):
        report.failed_tools = list(causes.tools)
    if causes.traceback and report.tests.get(COMMAND_TEST) == "failed":
        report.tracebacks[COMMAND_TEST] = causes.traceback
    needs_exits = is_declared and (status or hides_status) and may_start_tools(identity)
    if needs_exits and notes.exits is None:
        report.error = report.error or UNWATCHED
    stand_for_tests(report, identity)
    return report
