"""Turn a cell's result into the `Observation` that a bisection compares."""

import re

from samerun.bisect.failure_signature import (
    IN_BEFORE,
    TIME_OUT,
    WHOLE_CHECK,
    Failure,
    Observation,
    failure_of_command,
    failure_of_exceptions,
    failure_of_test,
)
from samerun.bisect.missing_api import lacks_api
from samerun.core.judge.evidence import ErrorKind
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.judge.logs import without_colours
from samerun.core.judge.pytest_events import NO_TESTS
from samerun.core.judge.report import IN_A_CHILD, with_captured
from samerun.run.results import CellResult

_KILLED = -9  # by the launcher, for breaking a limit
_NO_SUCH_TEST = re.compile(r"^ERROR: not found: /src/(.*)", re.MULTILINE)
_LOG_BYTES = 16_000  # as much as a command's message has
_LAST_LINES = 40
_LONGEST_PART = 8_000  # of a failure's text: its messages, and its traceback


def observation_of(result: CellResult) -> Observation:
    """What one run showed."""
    facts = {"seconds": result.record.seconds, "output": _end_of_log(result)}
    return _outcomes(result).model_copy(update=facts)


def _outcomes(result: CellResult) -> Observation:
    if not result.verdict:
        return _of_error(result)
    surprises = list(result.judgement.surprises)
    failures = {}
    for test, outcome in result.tests.items():
        messages, traceback = result.messages.get(test, []), result.tracebacks.get(test, "")
        own = traceback.partition(IN_A_CHILD)[0]
        if test == COMMAND_TEST and traceback:
            failure = failure_of_exceptions(messages, own)
        elif test == COMMAND_TEST and outcome in FAILURES:
            failure = failure_of_command(messages[0])
        elif outcome in FAILURES or test in result.judgement.surprises:
            failure = failure_of_test(outcome, messages, own)
        else:
            continue
        failures[test] = _with_details(failure, "\n".join(messages), traceback, result)
    passed = [test for test, outcome in result.tests.items() if outcome == "passed"]
    failed = [test for test in surprises if result.tests[test] in FAILURES]
    shown = _end_of_log(result) if failed else ""
    if failed and failed[0] != COMMAND_TEST:
        shown = _with_short_paths(result.tracebacks.get(failed[0], "")) or shown
    elif failed:
        shown = _with_short_paths(with_captured(shown, result.tracebacks.get(COMMAND_TEST, "")))
    return Observation(
        failures=failures,
        unexpected=surprises,
        passed=passed,
        traceback=shown,
    )


def _with_details(failure: Failure, message: str, traceback: str, result: CellResult) -> Failure:
    """`failure`, with its text, its child's exception, and whether it only lacks an API."""
    own, _, of_child = traceback.partition(IN_A_CHILD)
    details = {
        "text": f"{message[:_LONGEST_PART]}\n{traceback[-_LONGEST_PART:]}".strip(),
        "lacks_api": lacks_api(own, result.own_files) or lacks_api(of_child, result.own_files),
        "child": failure_of_command(f"{of_child}\nexit status 1") if of_child else None,
    }
    return failure.model_copy(update=details)


def _of_error(result: CellResult) -> Observation:
    """A check that hangs, crashes or cannot even collect its tests has failed too."""
    error, status = result.error, result.record.exit_status
    assert error
    if error.kind == ErrorKind.TIMED_OUT:
        failure = Failure(outcome="failed", cause=TIME_OUT, matches=["status (124|137)"])
    elif error.kind == ErrorKind.BEFORE_FAILED:
        failure = failure_of_command(f"{_log(result)}\nstatus {error.status}")
        failure = failure.model_copy(update={"cause": IN_BEFORE})
    elif error.kind != ErrorKind.NOT_COLLECTED and (absent := _NO_SUCH_TEST.search(_log(result))):
        return Observation(trouble=f"pytest finds no {absent[1]}")
    elif status in (None, 0, _KILLED) or (status, result.identity.kind) == (NO_TESTS, "pytest"):
        return Observation(trouble=error.message, traceback=_end_of_log(result))
    elif status and (status < 0 or status > 128):
        signal = -status if status < 0 else status - 128
        cause = f"a crash by signal {signal}"
        failure = Failure(outcome="failed", cause=cause, matches=[f"status {128 + signal}"])
    else:
        failure = failure_of_command(f"{_log(result)}\nstatus {status}")
    traceback = next(iter(result.tracebacks.values()), "") or _end_of_log(result)
    failure = _with_details(failure, error.message, traceback, result)
    return Observation(
        failures={WHOLE_CHECK: failure}, unexpected=[WHOLE_CHECK], traceback=traceback
    )


def _log(result: CellResult) -> str:
    return without_colours(result.log.tail(_LOG_BYTES).decode(errors="replace")).rstrip()


def _end_of_log(result: CellResult) -> str:
    return _with_short_paths("\n".join(_log(result).split("\n")[-_LAST_LINES:]))


def _with_short_paths(traceback: str) -> str:
    return re.sub(r'(?<=File ")/(src|venv/lib/[^/]+/site-packages)/', "", traceback)
