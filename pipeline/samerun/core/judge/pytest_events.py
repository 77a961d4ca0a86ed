"""Read the outcomes in the report that the harness wrote of pytest or unittest.

A test run that did not finish is an error, whatever outcomes it reported before it stopped.
"""

from typing import Literal

from pydantic import ValidationError

from samerun.core.formats.document import Model, Outcome
from samerun.core.formats.verdict import Identity
from samerun.core.judge.evidence import CellError, ErrorKind
from samerun.core.judge.logs import without_colours
from samerun.core.judge.report import Report, unreadable
from samerun.core.text import short_list

NOTHING_SELECTED = CellError(ErrorKind.NOTHING_SELECTED, "none of its tests was selected")
INTERRUPTED, INTERNAL_ERROR, USAGE_ERROR, NO_TESTS = 2, 3, 4, 5

_EXITS = {
    INTERRUPTED: CellError(ErrorKind.INCOMPLETE_RUN, "pytest was interrupted"),
    INTERNAL_ERROR: CellError(ErrorKind.INCOMPLETE_RUN, "pytest had an internal error"),
    USAGE_ERROR: CellError(
        ErrorKind.BAD_ARGUMENTS, "pytest could not use its arguments or settings"
    ),
    NO_TESTS: CellError(ErrorKind.NOTHING_TESTED, "pytest collected no tests"),
}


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
        "cut-short",
    ]
    id: str = ""
    text: str = ""
    ids: list[str] | None = None
    reports: list[tuple[Outcome, str]] | None = None
    imports: dict[str, str] | None = None
    status: int | None = None


def read_pytest_events(lines: bytes, status: int | None, identity: Identity) -> Report:
    """Read one run's report. A command's run has no `status`, since its report gives that."""
    in_command = status is None
    report = Report()
    collected: list[str] = []
    broken: list[str] = []
    seen: set[str] = set()
    for line in lines.removesuffix(b"\n").split(b"\n") if lines else []:
        try:
            event = _Event.model_validate_json(line)
        except ValidationError:
            return unreadable("pytest's report is damaged")
        seen.add(event.event)
        status = event.status if in_command else status
        for outcome, message in event.reports or []:
            may_be_coloured = identity.partial or in_command  # which must not decide a `match`
            report.add(event.id, outcome, without_colours(message) if may_be_coloured else message)
        if event.event == "collection-error":
            broken.append(event.id or ".")
        elif event.event == "traceback":
            report.tracebacks.setdefault(event.id, without_colours(event.text))
        listed = {"paths": report.paths, "absent": report.absent}.get(event.event, collected)
        listed += event.ids or []
        report.imports |= event.imports or {}

    if in_command and "listed" in seen and not broken:
        return Report(only_listed=True)
    status = status or 0
    is_stopped = "cut-short" in seen or ("stopped" in seen and status <= INTERRUPTED)
    report.stopped = bool(identity.partial and is_stopped and report.tests)
    report.lacked_keyboard = "debugger" in seen and "keyboard" not in seen
    silent = [test for test in dict.fromkeys(collected) if test not in report.tests]
    report.not_run = 0 if "listed" in seen else len(silent)
    runner = "its test runner" if in_command else "pytest"
    if "cut-short" in seen and not report.stopped:
        problem = "unittest stopped at a failure, and did not run every test. Take out `--failfast`"
        report.error = CellError(ErrorKind.INCOMPLETE_RUN, problem)
    elif broken:
        problem = f"pytest could not collect {short_list(broken)}"
        report.error = CellError(ErrorKind.NOT_COLLECTED, problem)
    else:
        report.error = _why_unfinished(report, seen, silent, status, bool(identity.partial), runner)
    return report


def _why_unfinished(
    report: Report, seen: set[str], silent: list[str], status: int, is_partial: bool, runner: str
) -> CellError | None:
    """`seen` has the kinds of event, and `silent` the collected tests that have no outcome."""
    if is_partial and status == NO_TESTS:
        return NOTHING_SELECTED
    if "keyboard" in seen and not is_partial:
        return CellError(ErrorKind.DEBUGGED, "it was debugged, so its outcomes do not count")
    if "debugger" in seen and silent and not (report.stopped and report.has_failures):
        return CellError(ErrorKind.DEBUGGED, "it was ended in a debugger")
    if report.stopped or ("listed" in seen and is_partial and status <= 1):
        return None
    if status in (INTERNAL_ERROR, USAGE_ERROR):  # the cause of any missing outcome
        return _EXITS[status]
    if silent:
        problem = f"{runner} ended without an outcome for {short_list(silent, 3)}"
        if "stopped" in seen and report.has_failures:
            problem = (
                f"pytest stopped at a failure, without an outcome for {short_list(silent, 3)}. "
                "Take `-x` or `--maxfail` out of the check's and pytest's settings"
            )
        return CellError(ErrorKind.INCOMPLETE_RUN, problem)
    if status not in (0, 1):
        other = CellError(ErrorKind.INCOMPLETE_RUN, f"pytest ended with exit status {status}")
        return _EXITS.get(status, other)
    if "finished" not in seen:
        return CellError(ErrorKind.NO_LAST_EVENT, f"{runner} did not run to its end")
    if is_partial and not report.tests:
        return CellError(ErrorKind.NOTHING_TESTED, "pytest ran no test")
    return None
