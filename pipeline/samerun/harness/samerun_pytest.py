"""A pytest plugin that reports every collected test, as lines of JSON written at once.

If the process dies, the lines so far show which tests never got an outcome.
PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import re
import sys
import traceback
from contextlib import suppress
from json import dumps
from os import close, getpid, write
from time import monotonic
from typing import Any

import pytest
import samerun_bytecode
import samerun_twins

LONGEST_MESSAGE = 16_000
MOST_TRACEBACKS = 200  # since pytest takes long to format one
MOST_CAPTURED_LINES = 8
COVERAGE = "/run/coverage.json"
DURATIONS = "/run/durations.jsonl"
KEYBOARD = "/run/keyboard"  # a pipe with what the user types, if the host has offered that
CRASH = "???"  # the phase in the report of a test whose xdist worker or forked process died
FROM_WORKERS = ("collected", "imports")
# What pytest says of a test whose subtests failed, besides their own reports.
SUBTEST_SUMMARY = re.compile(r"contains \d+ failed subtests?")
# The options with which pytest only prints something, and runs no test.
LISTING = re.compile(
    r"--(co|collect-?only|fixtures(-per-test)?|funcargs|setup-?(only|plan)|markers|cache-show.*|help)"
    r"|-h"
)
PARSERS: list[Any] = []
TWINS = samerun_twins.read_twins()

samerun_bytecode.start()  # now, since other plugins are imported before any hook is called


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--samerun-report", help="where samerun reads the outcomes")
    parser.addoption("--samerun-modules", default="", help="the snapshot's top-level modules")
    parser.addoption("--samerun-declared", default="", help="1 if the plan declares a failure")
    parser.addoption("--samerun-given", type=int, help="how many last arguments are the user's")
    parser.addoption("--samerun-in-command", action="store_true", help="a `command` started it")
    PARSERS.append(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    if any(twin.endswith("/conftest.py") for twin in TWINS):
        link_twins()


def pytest_collectstart(collector: Any) -> None:
    """pytest refuses a file of the source tree, such as a doctest's, if it imports another."""
    if str(getattr(collector, "path", None) or collector.fspath) in TWINS:
        link_twins()


def link_twins() -> None:
    samerun_twins.link(TWINS)
    TWINS.clear()


def pytest_configure(config: Any) -> None:
    if config.pluginmanager.has_plugin("faulthandler") and "faulthandler" in sys.modules:
        # pytest now enables it for itself. Some releases warn if the observer has done so before.
        sys.modules["faulthandler"].disable()
    if config.getoption("samerun_report"):
        config.pluginmanager.register(Reporter(config), "samerun-reporter")
        if config.getoption("capture", None) == "no" and hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(line_buffering=True)  # as on a terminal


def given_arguments(config: Any) -> list[str]:
    """The arguments that the user added to the check's own."""
    count = config.getoption("samerun_given")
    return list(config.invocation_params.args[-count:]) if count else []


def given_paths(config: Any) -> list[str]:
    """The paths and test ids among the user's arguments."""
    if not (arguments := given_arguments(config)):
        return []
    known, others = PARSERS[0].parse_known_and_unknown_args(arguments)
    # Older releases of pytest count a path as unknown if an option parts it from an earlier one.
    return [*known.file_or_dir, *(each for each in others if not each.startswith("-"))]


def short_traceback(item: Any, call: Any, report: Any) -> str:
    """The failure as `--tb=short` shows it, unless pytest was asked for another style."""
    is_usual = isinstance(item, pytest.Function) and item.config.getoption("tbstyle") == "auto"
    if is_usual and call.excinfo and hasattr(report.longrepr, "reprtraceback"):
        lines = [str(pytest.Item.repr_failure(item, call.excinfo, style="short"))]
    else:
        lines = [str(report.longrepr)]
    for title, text in report.sections if item.config.getoption("showcapture") != "no" else ():
        lines += [f"--- {title} ---", *text.splitlines()[-MOST_CAPTURED_LINES:]]
    return "\n".join(lines)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Any:
    """Add our id of the test, and a message where pytest's own leaves the cause out."""
    report = (yield).get_result()
    if hasattr(item, "samerun_id"):
        report.samerun_id = item.samerun_id
    if hasattr(report.longrepr, "errorstring"):  # a fixture that was not found
        report.samerun_message = str(report.longrepr.errorstring)
    elif hasattr(report.longrepr, "reprlocation_lines") and call.excinfo:
        failures = getattr(call.excinfo.value, "failures", [call.excinfo.value])
        report.samerun_message = "\n".join(map(doctest_message, failures))
    elif call.excinfo and report.failed and (inner := inner_exceptions(call.excinfo.value)):
        report.samerun_message = "\n| ".join([message_of(report), *inner])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[Any]) -> None:
    """Give tests with equal ids different ones: their file's path, or else a number.

    Under --pyargs, pytest gives two packages' tests the same id if their files are named alike.
    """
    twins: dict[str, list[Any]] = {}
    for item in items:
        twins.setdefault(item.nodeid, []).append(item)
    for test, group in twins.items():
        if len(group) == 1:
            continue
        paths = [str(getattr(item, "path", None) or item.fspath) for item in group]
        seen: dict[str, int] = {}
        paths_differ = len(set(paths)) > 1
        for number, item in enumerate(group):
            path = paths[number].rpartition("/site-packages/")[2].removeprefix("/src/")
            name = f"{path}::{test.partition('::')[2]}" if paths_differ else test
            count = seen[name] = seen.get(name, 0) + 1
            item.samerun_id = name + f" #{count}" * (count > 1)


def id_of(item_or_report: Any) -> str:
    return str(getattr(item_or_report, "samerun_id", item_or_report.nodeid))


def inner_exceptions(error: BaseException) -> list[str]:
    """A line for each exception in an exception group, and none for any other exception."""
    is_group = any(each.__name__ == "BaseExceptionGroup" for each in type(error).__mro__)
    return [
        line
        for each in (getattr(error, "exceptions") if is_group else ())  # noqa: B009
        for line in inner_exceptions(each) or traceback.format_exception_only(each)[-1:]
    ]


def doctest_message(failure: Any) -> str:
    if hasattr(failure, "got"):
        return f"Got:\n{failure.got}"
    return "".join(traceback.format_exception_only(failure.exc_info[1]))


def readable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def message_of(report: Any) -> str:
    """The exception's own words: a traceback quotes source, which a `match` must not see."""
    if hasattr(report, "samerun_message"):
        return str(report.samerun_message)
    if hasattr(report, "wasxfail") and not report.longrepr:
        return str(report.wasxfail)
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2])
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longrepr or "")


def outcome_of(report: Any) -> str | None:
    in_call = report.when == "call"
    if report.outcome == "failed":
        return "failed" if in_call or report.when == CRASH else "error"
    if hasattr(report, "context"):  # a subtest that did not fail says nothing of its parent
        return None
    if report.outcome == "skipped":
        return "xfailed" if hasattr(report, "wasxfail") else "skipped"
    if report.outcome == "passed" and in_call:
        return "xpassed" if hasattr(report, "wasxfail") else "passed"
    return None


def export_coverage(config: Any) -> None:
    """Write what pytest-cov measured as JSON, so that the host opens no database of a cell's."""
    coverage = config.pluginmanager.getplugin("_cov").cov_controller.cov
    data, is_relative = coverage.get_data(), bool(coverage.get_option("run:relative_files"))
    files = {
        readable(name): {"lines": data.lines(name), "arcs": data.arcs(name) or []}
        for name in data.measured_files()
        if not data.file_tracer(name)  # such as a template, which only its plugin can report
    }
    with open(COVERAGE, "w", encoding="utf-8") as file:
        file.write(dumps({"has_arcs": data.has_arcs(), "is_relative": is_relative, "files": files}))


class Reporter:
    """The plugin that writes the report, one line for each event."""

    def __init__(self, config: Any) -> None:
        self.process = getpid()
        self.file = os.open(
            config.getoption("samerun_report"), os.O_WRONLY | os.O_CREAT | os.O_APPEND
        )
        self.modules = set(config.getoption("samerun_modules").split(","))
        # Under pytest-xdist the controller gets every report, and the workers collect and import.
        self.is_worker = hasattr(config, "workerinput")
        self.reports: dict[str, list[tuple[str, str]]] = {}
        self.durations: dict[str, float] = {}  # by id, with a test's cases added up
        self.started = monotonic()
        self.failures = 0
        self.tracebacks = 0
        self.debugged = False
        self.config = config
        self.session: Any = None

    def say(self, **event: object) -> None:
        # Not from a copy that a test forked.
        if getpid() == self.process and (not self.is_worker or event["event"] in FROM_WORKERS):
            write(self.file, dumps(event).encode() + b"\n")

    def note(self, test: str, outcome: str | None, message: str) -> None:
        """A test has several reports: set-up, subtests, the call, tear-down."""
        earlier = self.reports.setdefault(test, [])
        if outcome and not (earlier and SUBTEST_SUMMARY.fullmatch(message)):
            earlier.append((outcome, readable(message[:LONGEST_MESSAGE])))

    def conclude(self, test: str) -> None:
        if reports := self.reports.pop(test, None):
            self.say(event="test", id=readable(test), reports=reports)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        """Let the user's paths and test ids replace those of the check."""
        self.session = session
        if paths := given_paths(self.config):
            files = {path: re.split(r"::|\[", path)[0] for path in paths}
            by_name = self.config.getoption("pyargs")
            absent = [path for path in paths if not (by_name or os.path.exists(files[path]))]
            self.say(event="paths", ids=[*map(readable, paths)])
            self.say(event="absent", ids=[*map(readable, absent)])
            self.config.args[:] = [path for path in paths if path not in absent]
            if not self.config.args:
                pytest.exit("this cell has none of those tests", pytest.ExitCode.NO_TESTS_COLLECTED)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
        report = (yield).get_result()
        is_wanted = self.config.getoption("tbstyle", None) != "no"
        if report.failed and is_wanted and self.tracebacks < MOST_TRACEBACKS:
            self.tracebacks += 1
            with suppress(Exception):  # a test may have broken anything, and this is only a help
                report.samerun_traceback = short_traceback(item, call, report)

    def pytest_enter_pdb(self) -> None:
        """Give the debugger the user's keyboard. Until then, the cell's input is empty."""
        if self.is_worker or getpid() != self.process:
            return  # its prompt would never reach the user
        self.debugged = True
        self.say(event="debugger")
        with suppress(OSError):
            keyboard = os.open(KEYBOARD, os.O_RDONLY | os.O_NONBLOCK)
            os.set_blocking(keyboard, True)
            os.dup2(keyboard, 0)
            close(keyboard)
            os.mkdir(f"{KEYBOARD}-in-use")  # the launcher then lifts the time limit
            self.say(event="keyboard")

    def pytest_sessionfinish(self, session: Any) -> None:
        most = self.config.getoption("maxfail")
        if self.debugged or session.shouldstop or (most and self.failures >= most):
            for test, reports in list(self.reports.items()):  # leaving a debugger skips tear-down
                if self.debugged and any(outcome in ("failed", "error") for outcome, _ in reports):
                    self.conclude(test)
            self.say(event="stopped")

    def show(self, test: str, text: str) -> None:
        half = LONGEST_MESSAGE // 2
        text = f"{text[:half]}\n...\n{text[-half:]}" if len(text) > LONGEST_MESSAGE else text
        self.say(event="traceback", id=readable(test), text=readable(text))

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.say(event="collection-error", id=readable(report.nodeid))
            self.show(report.nodeid or ".", str(report.longrepr))
        elif report.skipped:
            self.note(report.nodeid, "skipped", message_of(report))
            self.conclude(report.nodeid)

    def pytest_collection_finish(self, session: Any) -> None:
        self.say(event="collected", ids=[readable(id_of(item)) for item in session.items])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Any:
        """If the plan declares failures, leave the tests' failures out of pytest's exit status.

        The host has them from the report. A status other than 0 then shows that something else
        failed too, such as a coverage gate, which a failed test would have hidden.
        """
        outcome = yield
        if session.config.getoption("samerun_declared") and not self.is_worker:
            session.testsfailed = max(session.testsfailed - self.failures, 0)
            if outcome.excinfo and str(session.shouldfail).startswith("stopping after"):
                outcome.force_result(True)  # the host notices any test that did not run

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.failures += report.failed and not hasattr(report, "wasxfail")
        test = id_of(report)
        # A subtest's time is part of its parent's.
        if not hasattr(report, "context") and type(getattr(report, "duration", None)) is float:
            file, separator, name = report.nodeid.partition("::")
            whole = file + separator + name.partition("[")[0]
            self.durations[whole] = self.durations.get(whole, 0) + report.duration
        self.note(test, outcome_of(report), "" if report.passed else message_of(report))
        if report.failed and hasattr(report, "samerun_traceback"):
            self.show(test, report.samerun_traceback)
        if report.outcome == "rerun":  # pytest-rerunfailures: only the last attempt counts
            del self.reports[test]
        elif report.when in ("teardown", CRASH):
            self.conclude(test)

    def write_durations(self) -> None:
        """Note the times for the next early look, apart from the report, which is judged."""
        tests = {readable(test): round(seconds, 4) for test, seconds in self.durations.items()}
        with open(DURATIONS, "a", encoding="utf-8") as file:
            file.write(dumps({"seconds": monotonic() - self.started, "tests": tests}) + "\n")

    def pytest_unconfigure(self) -> None:
        imports = {
            name: readable(file)
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in self.modules
            # Not getattr: that would make a lazy module load.
            and isinstance(module, type(sys))
            and isinstance(file := object.__getattribute__(module, "__dict__").get("__file__"), str)
        }
        self.say(event="imports", imports=imports)
        arguments = given_arguments(self.config)
        if self.config.getoption("samerun_in_command"):
            arguments = list(self.config.invocation_params.args)
        if any(map(LISTING.fullmatch, map(str, arguments))):
            self.say(event="listed")
        elif getpid() == self.process and not self.is_worker:
            with suppress(Exception):  # usually, pytest-cov is absent or was not asked to measure
                export_coverage(self.config)
            with suppress(Exception):
                self.write_durations()
        self.say(event="finished", status=int(self.session.exitstatus) if self.session else None)
        close(self.file)
