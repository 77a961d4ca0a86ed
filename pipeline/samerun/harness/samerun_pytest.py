"""A pytest plugin that reports every collected test, as lines of JSON written at once.

If the process dies, the lines so far show which tests never got an outcome.
"""

import os
import sys
from json import dumps
from os import close, getpid, write
from typing import Any

import pytest

LONGEST_MESSAGE = 16_000
# A test has several reports (set-up, subtests, tear-down), and the worst one counts.
SEVERITY = ["passed", "xpassed", "skipped", "xfailed", "error", "failed"]


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--samerun-report", help="where samerun reads the outcomes")
    parser.addoption("--samerun-modules", default="", help="the snapshot's top-level modules")


def pytest_configure(config: Any) -> None:
    # Under pytest-xdist the controller receives every worker's reports.
    if config.getoption("samerun_report") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Reporter(config), "samerun-reporter")


def readable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def message_of(report: Any) -> str:
    """The exception's own words: a traceback quotes source, which a `match` must not see."""
    if hasattr(report, "wasxfail") and not report.longrepr:
        return str(report.wasxfail)
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2])
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longrepr or "")


def outcome_of(report: Any) -> str | None:
    in_call = report.when == "call"
    if report.outcome == "failed":
        return "failed" if in_call else "error"
    if hasattr(report, "context"):  # a subtest that did not fail says nothing of its parent
        return None
    if report.outcome == "skipped":
        return "xfailed" if hasattr(report, "wasxfail") else "skipped"
    if report.outcome == "passed" and in_call:
        return "xpassed" if hasattr(report, "wasxfail") else "passed"
    return None


class Reporter:
    def __init__(self, config: Any) -> None:
        self.process = getpid()
        self.file = os.open(
            config.getoption("samerun_report"), os.O_WRONLY | os.O_CREAT | os.O_APPEND
        )
        self.modules = set(config.getoption("samerun_modules").split(","))
        self.worst: dict[str, tuple[str, str]] = {}

    def say(self, **event: object) -> None:
        if getpid() == self.process:  # not a copy that a test forked
            write(self.file, dumps(event).encode() + b"\n")

    def note(self, test: str, outcome: str | None, message: str) -> None:
        earlier = self.worst.get(test)
        if outcome and (not earlier or SEVERITY.index(outcome) > SEVERITY.index(earlier[0])):
            self.worst[test] = outcome, readable(message[:LONGEST_MESSAGE])

    def conclude(self, test: str) -> None:
        if test in self.worst:
            outcome, message = self.worst[test]
            self.say(event="test", id=readable(test), outcome=outcome, message=message)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.say(event="collection-error", id=readable(report.nodeid))
        elif report.skipped:
            self.note(report.nodeid, "skipped", message_of(report))
            self.conclude(report.nodeid)

    def pytest_collection_finish(self, session: Any) -> None:
        self.say(event="collected", ids=[readable(item.nodeid) for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.say(event="collected", ids=[readable(test) for test in ids])

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.note(report.nodeid, outcome_of(report), "" if report.passed else message_of(report))
        if report.when == "teardown":
            self.conclude(report.nodeid)

    def pytest_unconfigure(self) -> None:
        imports = {
            name: readable(file)
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in self.modules
            # Not getattr: that would make a lazy module load.
            and isinstance(module, type(sys))
            and isinstance(file := object.__getattribute__(module, "__dict__").get("__file__"), str)
        }
        self.say(event="finished", imports=imports)
        close(self.file)
