"""Describe a check that broke down, as by a hang or a crash, so that a plan can declare that.

A plan does so with the outcome `error` for the test "command". Its `match` searches the message
that is made here, so the words of that message never change.
"""

import re
from dataclasses import dataclass
from typing import Literal

from samerun.core.formats.document import Outcome
from samerun.core.judge.evidence import ErrorKind, Evidence
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.judge.logs import without_colours, without_source
from samerun.core.judge.report import LONGEST_MESSAGE, Report
from samerun.core.judge.stacks import Stacks, stacks_of_crash, stacks_of_hang

STACK = "the Python stack"  # stands for a test among the tracebacks

Way = Literal["hang", "crash", "before", "collection", "unfinished"]

_WAYS: dict[ErrorKind, Way] = {
    ErrorKind.BEFORE_FAILED: "before",
    ErrorKind.NOT_COLLECTED: "collection",
    ErrorKind.BAD_ARGUMENTS: "unfinished",
    ErrorKind.INCOMPLETE_RUN: "unfinished",
    ErrorKind.NO_LAST_EVENT: "unfinished",
    ErrorKind.NOTHING_TESTED: "unfinished",
    ErrorKind.MISSING_PROGRAM: "unfinished",
}
_SIGNALS_BY_SHELL = range(129, 160)
_QUOTED_BY_PYTEST = re.compile(r"^(\S.*:\d+: in .*)(?:\n    .*)+", re.MULTILINE)


@dataclass(frozen=True)
class Breakdown:
    """How a check ended without an outcome for each of its tests.

    Attributes:
        way: Which kind of breakdown it is. The message starts with this word.
        message: What a `match` searches.
        failed: The tests that had failed by then.
        signal: The one by which it crashed.
        stack: Where it hung or crashed, if that was in Python.
        function: The most telling function in `stack`.
    """

    way: Way
    message: str
    failed: dict[str, Outcome]
    signal: int | None = None
    stack: str = ""
    function: str | None = None

    def as_report(self, report: Report) -> Report:
        """The outcomes that the plan must declare. How many tests had passed may be chance."""
        messages = {test: report.messages[test] for test in self.failed}
        return Report(
            self.failed | {COMMAND_TEST: "error"}, messages | {COMMAND_TEST: [self.message]}
        )


def find_breakdown(evidence: Evidence, report: Report) -> Breakdown | None:
    """The breakdown behind the report's error. None for an error that no plan can declare."""
    if not (error := report.error):
        return None
    failed: dict[str, Outcome] = {}
    for test, outcome in report.tests.items():
        if outcome in FAILURES and test != COMMAND_TEST:
            failed[test] = outcome
    status = (evidence.exit_status if error.status is None else error.status) or 0
    log = without_colours(evidence.log_tail(LONGEST_MESSAGE)).rstrip()

    if error.kind == ErrorKind.TIMED_OUT:
        words = f"no end after {evidence.identity.limits.seconds} s"
        return _with_stack("hang", words, stacks_of_hang(evidence.stacks), failed, None)
    way = _WAYS.get(error.kind)
    if error.kind == ErrorKind.CRASHED or (way == "unfinished" and status in _SIGNALS_BY_SHELL):
        signal = -status if status < 0 else status - 128
        # pytest and `-X faulthandler` write a crash's stack to the log.
        stacks = stacks_of_crash(evidence.log_tail())
        if not stacks.threads:
            stacks = stacks_of_crash(evidence.stacks)
        return _with_stack("crash", f"signal {signal}", stacks, failed, signal)
    if not way:
        return None
    # The log of tests that failed quotes their source, and they have their own messages.
    printed = "" if failed else _QUOTED_BY_PYTEST.sub(r"\1", without_source(log))
    lines = [f"{way}: {error}", printed, f"exit status {status}"]
    return Breakdown(way, "\n".join(filter(None, lines)), failed)


def _with_stack(
    way: Way, words: str, stacks: Stacks, failed: dict[str, Outcome], signal: int | None
) -> Breakdown:
    place = f", in {stacks.function}" if stacks.function else ""
    message = f"{way}: {words}{place}\n{stacks}".rstrip()
    return Breakdown(way, message, failed, signal, str(stacks), stacks.function)
