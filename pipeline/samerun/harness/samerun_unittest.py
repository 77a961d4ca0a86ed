"""Reports a run of unittest in the same events as `samerun_pytest` does."""

from __future__ import annotations

import os
from collections import Counter
from json import dumps
from os import getpid, write
from typing import Any, Callable
from unittest import TestResult

from samerun_command import LONGEST_MESSAGE, message_of, readable

MOST_TRACEBACKS = 200
HEARD = ["startTest", "stopTest", "addSuccess", "addFailure", "addError", "addSkip", "addSubTest"]
HEARD += ["addExpectedFailure", "addUnexpectedSuccess"]


class Reporter:
    """A listener to one `TestResult`, with a method of the same name for each that it hears."""

    def __init__(self, report: str) -> None:
        self.process = getpid()
        self.file = os.open(report, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.seen: Counter[str] = Counter()
        self.current: Any = None
        self.id = ""
        self.reports: list[tuple[str, str]] = []
        self.tracebacks = 0

    def say(self, **event: object) -> None:
        if getpid() == self.process:  # not from a copy that a test forked
            write(self.file, dumps(event).encode() + b"\n")

    def listen_to(self, result: Any) -> Any:
        for name in HEARD:
            if hasattr(result, name):
                setattr(result, name, both(getattr(self, name), getattr(result, name)))
        return result

    def new_id(self, test: Any) -> str:
        name = readable(test.id())
        self.seen[name] += 1
        return name if self.seen[name] == 1 else f"{name} #{self.seen[name]}"

    def note(self, test: Any, outcome: str, message: str = "") -> str:
        """Note an outcome, and return the test's id."""
        if self.current is not None:
            self.reports.append((outcome, message))
            return self.id
        # The set-up of a class or module ends outside any test.
        outcome = "error" if outcome == "failed" else outcome
        self.say(event="test", id=(name := self.new_id(test)), reports=[(outcome, message)])
        return name

    def startTest(self, test: Any) -> None:
        self.current, self.id, self.reports = test, self.new_id(test), []
        self.say(event="collected", ids=[self.id])

    def stopTest(self, test: Any) -> None:
        if self.current is not None:
            self.say(event="test", id=self.id, reports=self.reports or [("skipped", "")])
        self.current = None

    def addSuccess(self, test: Any) -> None:
        self.note(test, "passed")

    def addFailure(self, test: Any, err: Any) -> None:
        message = message_of(err[1])
        if type(test).__name__ == "_FailedTest":  # its message quotes the import's traceback
            message = "\n".join(line for line in message.split("\n") if not line.startswith(" "))
        name = self.note(test, "failed", message)
        if self.tracebacks < MOST_TRACEBACKS:
            self.tracebacks += 1
            text = TestResult()._exc_info_to_string(err, test).rstrip()  # type: ignore[attr-defined]
            self.say(event="traceback", id=name, text=readable(text[-LONGEST_MESSAGE:]))

    addError = addFailure

    def addSkip(self, test: Any, reason: str) -> None:
        if not hasattr(test, "test_case"):  # a skipped subtest says nothing of its parent
            self.note(test, "skipped", readable(str(reason)))

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        if err:
            self.addFailure(test, err)
        elif not self.reports:
            self.note(test, "passed")

    def addExpectedFailure(self, test: Any, err: Any) -> None:
        self.note(test, "xfailed", message_of(err[1]))

    def addUnexpectedSuccess(self, test: Any) -> None:
        self.note(test, "failed", "Unexpected success")


def both(ours: Callable[..., None], theirs: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        ours(*arguments, **options)
        return theirs(*arguments, **options)

    return call


def run_reported(usual: Any, runner: Any, suite: Any, report: str, is_declared: bool) -> Any:
    """Call `usual`, the runner's own `run`. If a failure is declared, hide all from its caller.

    The host has the failures from the report. An exit status other than 0 then shows that
    something else failed too.
    """
    reporter, make_result = Reporter(report), runner._makeResult
    reporter.say(event="collected", ids=[])
    runner._makeResult = lambda: reporter.listen_to(make_result())
    try:
        result = usual(runner, suite)
    finally:
        del runner._makeResult
    is_cut_short = result.shouldStop and result.testsRun < suite.countTestCases()
    reporter.say(event="cut-short" if is_cut_short else "finished")
    os.close(reporter.file)
    if is_declared:
        result.failures, result.errors, result.unexpectedSuccesses = [], [], []
    return result
