"""Turn a cell's result into the `Observation` that a bisection compares."""

import re
from collections.abc import Mapping

from samerun.bisect.failure_signature import (
    WHOLE_CHECK,
    Failure,
    Observation,
    failure_of_breakdown,
    failure_of_command,
    failure_of_exceptions,
    failure_of_test,
)
from samerun.bisect.missing_api import lacks_api
from samerun.core.formats.document import Outcome
from samerun.core.judge.breakdowns import Breakdown
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.judge.logs import without_colours
from samerun.core.judge.pytest_events import NO_TESTS
from samerun.core.judge.report import IN_A_CHILD, with_captured
from samerun.run.results import CellResult

_KILLED = 9  # as by the kernel, for want of memory
_NO_SUCH_TEST = re.compile(r"^ERROR: (?:file or directory )?not found: (.*)", re.MULTILINE)
_INSTALLED = r"venv/lib/[^/]+/site-packages/"
# Python gives a file's whole path, and pytest the way to it from the check's `cwd`.
_LONG_PATH = re.compile(
    rf'(?:(?<=File ")|^)/(?:src/|{_INSTALLED})|^(?:\.\./)+{_INSTALLED}', re.MULTILINE
)
_LOG_BYTES = 16_000  # as much as a command's message has
_LAST_LINES = 40
_LONGEST_PART = 8_000  # of a failure's text: its messages, and its traceback


def observation_of(result: CellResult) -> Observation:
    """What one run showed."""
    seen = _of_verdict(result) if result.verdict else _of_error(result)
    facts = {"seconds": result.record.seconds, "output": _end_of_log(result)}
    return seen.model_copy(update=facts)


def _of_verdict(result: CellResult) -> Observation:
    surprises = list(result.judgement.surprises)
    notable = {}
    for test, outcome in result.tests.items():
        if outcome in FAILURES or test in surprises:
            notable[test] = outcome
    failed = [test for test in surprises if result.tests[test] in FAILURES]
    return Observation(
        failures=_failures(notable, result),
        unexpected=surprises,
        passed=[test for test, outcome in result.tests.items() if outcome == "passed"],
        traceback=_traceback(failed[0], result) if failed else "",
    )


def _of_error(result: CellResult) -> Observation:
    """A check that hangs, crashes or cannot even collect its tests has failed too."""
    assert result.error
    breakdown = result.breakdown
    is_unfinished = breakdown and breakdown.way == "unfinished"
    if is_unfinished and (absent := _NO_SUCH_TEST.search(_log(result))):
        return Observation(trouble=f"pytest finds no {_with_short_paths(absent[1])}")
    if not breakdown or not _is_a_failure(breakdown, result):
        return Observation(trouble=result.error.message, traceback=_end_of_log(result))

    failures = _failures(breakdown.failed, result)
    whole = _of_breakdown(breakdown, result)
    if breakdown.way in ("hang", "crash"):
        traceback = f"{_end_of_log(result)}\n{breakdown.stack}".strip()
        if result.identity.kind == "pytest":  # its log has only its progress, or this very stack
            traceback = breakdown.stack or traceback
        traceback = f"{traceback}\n{whole.line[0].upper()}{whole.line[1:]}.".lstrip()
        whole = _with_details(whole, breakdown.message, "", result)
    else:
        traceback = next(iter(result.tracebacks.values()), "") or _end_of_log(result)
        whole = _with_details(whole, breakdown.message, traceback, result)
    # A run that stops at its first failure is known by that failure.
    unexpected = list(failures) if is_unfinished and failures else [WHOLE_CHECK]
    return Observation(
        failures=failures | {WHOLE_CHECK: whole},
        unexpected=unexpected,
        traceback=_with_short_paths(traceback),
    )


def _of_breakdown(breakdown: Breakdown, result: CellResult) -> Failure:
    return failure_of_breakdown(breakdown, result.identity.limits.seconds, _log(result))


def _is_a_failure(breakdown: Breakdown, result: CellResult) -> bool:
    """Whether the code under test may have caused it, and not the machine or a lack of tests."""
    if breakdown.way != "unfinished" or breakdown.failed:
        return breakdown.signal != _KILLED
    status = result.record.exit_status
    return bool(status) and (status, result.identity.kind) != (NO_TESTS, "pytest")


def _failures(outcomes: Mapping[str, Outcome], result: CellResult) -> dict[str, Failure]:
    failures = {}
    for test, outcome in outcomes.items():
        messages, traceback = result.messages.get(test, []), result.tracebacks.get(test, "")
        own = traceback.partition(IN_A_CHILD)[0]
        if test == COMMAND_TEST and result.breakdown:  # which the plan declares
            failure = _of_breakdown(result.breakdown, result)
        elif test == COMMAND_TEST and traceback:
            failure = failure_of_exceptions(messages, own)
        elif test == COMMAND_TEST and outcome in FAILURES:
            failure = failure_of_command(messages[0])
        else:
            failure = failure_of_test(outcome, messages, own)
        failures[test] = _with_details(failure, "\n".join(messages), traceback, result)
    return failures


def _with_details(failure: Failure, message: str, traceback: str, result: CellResult) -> Failure:
    """`failure`, with its text, its child's exception, and whether it only lacks an API."""
    own, _, of_child = traceback.partition(IN_A_CHILD)
    if len(message) > _LONGEST_PART:  # an exception names its cause first, and a log last
        message = f"{message[: _LONGEST_PART // 2]}\n{message[-_LONGEST_PART // 2 :]}"
    details: dict[str, object] = {
        "text": f"{message}\n{traceback[-_LONGEST_PART:]}".strip(),
        "lacks_api": lacks_api(own, result.own_files) or lacks_api(of_child, result.own_files),
    }
    if of_child:
        details["child"] = failure_of_command(f"{of_child}\nexit status 1")
    return failure.model_copy(update=details)


def _traceback(test: str, result: CellResult) -> str:
    """What people are shown of a test's failure."""
    traceback = result.tracebacks.get(test, "")
    if test == COMMAND_TEST or not traceback:
        traceback = with_captured(_end_of_log(result), traceback)
    return _with_short_paths(traceback)


def _log(result: CellResult) -> str:
    return without_colours(result.log.tail(_LOG_BYTES).decode(errors="replace")).rstrip()


def _end_of_log(result: CellResult) -> str:
    return _with_short_paths("\n".join(_log(result).split("\n")[-_LAST_LINES:]))


def _with_short_paths(text: str) -> str:
    return _LONG_PATH.sub("", text)
