"""Read a cell's result as an `Observation`, which is what a bisection compares."""

import re

from samerun.bisect.failure_signature import (
    WHOLE_CHECK,
    Failure,
    Observation,
    failure_of_command,
    failure_of_test,
)
from samerun.core.judge.evidence import ErrorKind
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.judge.logs import without_colours
from samerun.core.judge.pytest_events import NO_TESTS
from samerun.run.results import CellResult

TIME_OUT = "a time-out"
IN_BEFORE = "a failure in `before`"

_KILLED = -9  # by the launcher, for breaking a limit
_NO_SUCH_TEST = re.compile(r"^ERROR: not found: /src/(.*)", re.MULTILINE)
_LOG_BYTES = 16_000  # as much as a command's message has
_LAST_LINES = 40


def observation_of(result: CellResult) -> Observation:
    if not result.verdict:
        return _of_error(result)
    surprises = list(result.judgement.surprises)
    failures = {}
    for test, outcome in result.tests.items():
        messages = result.messages.get(test, [])
        if test == COMMAND_TEST and outcome in FAILURES:
            failures[test] = failure_of_command(messages[0])
        elif outcome in FAILURES or test in result.judgement.surprises:
            failures[test] = failure_of_test(outcome, messages, result.tracebacks.get(test, ""))
    passed = [test for test, outcome in result.tests.items() if outcome == "passed"]
    failed = [test for test in surprises if result.tests[test] in FAILURES]
    shown = [result.tracebacks.get(test) or _end_of_log(result) for test in failed[:1]]
    return Observation(
        failures=failures, unexpected=surprises, passed=passed, traceback="".join(shown)
    )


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
    return Observation(
        failures={WHOLE_CHECK: failure}, unexpected=[WHOLE_CHECK], traceback=traceback
    )


def _log(result: CellResult) -> str:
    return without_colours(result.log.tail(_LOG_BYTES).decode(errors="replace")).rstrip()


def _end_of_log(result: CellResult) -> str:
    lines = _log(result).split("\n")[-_LAST_LINES:]
    return re.sub(r'(?<=File ")/(src|venv/lib/[^/]+/site-packages)/', "", "\n".join(lines))
