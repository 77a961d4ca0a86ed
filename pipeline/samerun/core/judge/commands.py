"""Read what the harness noted of a `command`: its test runs, its exceptions and its tools."""

import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from samerun.core.formats.document import Model
from samerun.core.formats.verdict import Identity
from samerun.core.judge.evidence import CellError, CommandNotes, ErrorKind
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES, assign_expectations
from samerun.core.judge.logs import crashes, without_source
from samerun.core.judge.pytest_events import read_pytest_events
from samerun.core.judge.report import IN_A_CHILD, Report

UNWATCHED = CellError(
    ErrorKind.UNWATCHED,
    "this kernel cannot show which of its tools failed, so its declared failure could hide "
    "another. Run the tool without a shell, or on Linux 5.5 or later without emulation",
)

_SHELLS = {"sh", "bash", "dash", "zsh", "fish", "make", "just", "env", "timeout", "xargs"}
_CONDITIONS = {"[", "test", "which"}  # their status is an answer, and no failure
# With these, a script passes on its child's failure. Other built-in ones are its own mistakes.
_RELAYS = {"builtins.Exception", "builtins.RuntimeError"}
_ABOUT_A_CHILD = re.compile(r"(?i)code|status|exit|std(err|out)|call\(|system\(|\brc\b|Traceback")
_NOT_STARTED = (126, 127)
_NO_TESTS = (ErrorKind.NOTHING_TESTED, ErrorKind.NOTHING_SELECTED)


class _Process(Model):
    chain: list[int] = Field(min_length=1)  # its id, its parent's, and so on up to the command's


class _Exception(_Process):
    type: str
    message: str
    traceback: str


class _Exit(_Process):
    words: list[str]
    is_starter: bool  # a program such as a shell, which only starts others
    is_helper: bool  # a tool started it
    call: int  # equal for equal words, folder and variables
    status: int


class Causes(NamedTuple):
    """Why a command failed."""

    messages: list[str]  # one for each failure. A `match` must fit them all
    traceback: str = ""  # of the last exception among them, and then of its child's
    tools: Sequence[str] = ()  # how each tool that failed has ended
    is_only_passed_on: bool = True  # it has no exception of its own, only a child's failure


def join_runs(notes: CommandNotes, identity: Identity) -> Report | None:
    """One report of all runs of pytest and unittest, or None if the command started none."""
    reports = [read_pytest_events(lines, None, identity) for lines in notes.runs if lines]
    if not (reports := [report for report in reports if not report.only_listed]):
        return None
    joined, seen = Report(), Counter[str]()
    for report in reports:
        # One run of several may well select no test.
        if report.error and report.error.kind not in _NO_TESTS:
            joined.error = joined.error or report.error
        names = {}
        for test, outcome in report.tests.items():
            seen[test] += 1
            names[test] = test if seen[test] == 1 else f"{test} (run {seen[test]})"
            joined.tests[names[test]] = outcome
        for test, said in report.messages.items():
            joined.messages[names[test]] = [without_source(message) for message in said]
        joined.tracebacks |= {names.get(t, t): text for t, text in report.tracebacks.items()}
    if not (joined.tests or joined.error):
        joined.error = CellError(ErrorKind.NOTHING_TESTED, "its test runner ran no test")
    return joined


def add_failures_left_out(junit: Report, runs: Report) -> None:
    """Keep a JUnit file from hiding the failures of a run that did not write it."""
    if runs.error and runs.error.kind != ErrorKind.NOTHING_TESTED:
        junit.error = junit.error or runs.error
    listed = Counter(map(_last_name, _failed(junit)))
    for test in _failed(runs):
        if listed[_last_name(test)]:
            listed[_last_name(test)] -= 1
        else:
            junit.tests[test], junit.messages[test] = runs.tests[test], runs.messages[test]


def stand_for_tests(report: Report, identity: Identity) -> None:
    """If the plan names the test "command", give it the result of the command's own tests."""
    is_named = any(COMMAND_TEST in expected.tests for expected in identity.expectations)
    if COMMAND_TEST in report.tests or not is_named:
        return
    if failed := _failed(report):
        declared, _ = assign_expectations(report.tests, identity.expectations)
        for test in [test for test in failed if test not in declared] or failed:
            for message in report.messages[test]:
                report.add(COMMAND_TEST, "failed", f"{message}\nexit status 1")
        report.stands_for_tests = True
    elif "passed" in report.tests.values():
        report.add(COMMAND_TEST, "passed", "")


def may_start_tools(identity: Identity) -> bool:
    """Whether the command may be a shell or a script of the project, and not one tool."""
    program = identity.arguments[0]
    return posixpath.basename(program) in _SHELLS or ("/" in program and program[0] != "/")


def causes_of_failure(notes: CommandNotes, log: str) -> Causes:
    """Each failed tool's exceptions. For the only tool to fail without one, the end of the log.

    Raises ValidationError for damaged notes.
    """
    exceptions = [_Exception.model_validate_json(line) for line in notes.exceptions.splitlines()]
    failed = _failed_processes(notes.exits or b"")
    tools = [ended for ended in failed if not ended.is_helper]
    if not tools:  # they were not watched, or a shell failed by itself
        top = min(exceptions[::-1], key=lambda raised: len(raised.chain), default=None)
        if not top or notes.exits is not None:
            return Causes([without_source(log)], tools=crashes(log))
        messages = _messages(top.chain[0], exceptions, [])
        return Causes(messages, _with_child(top, exceptions), (), _is_relay(top))

    by_tool: dict[int, list[_Exception]] = {tool.chain[0]: [] for tool in tools}
    for raised in exceptions:
        if owners := [process for process in raised.chain if process in by_tool]:
            by_tool[owners[0]].append(raised)
    endings = [*map(_ending, tools), *crashes(log)]
    messages, last = crashes(log), None
    for tool in tools:
        if own := by_tool[tool.chain[0]]:
            messages += _messages(tool.chain[0], own, failed)
            last = own[-1]
        else:  # nothing shows which lines of the log are whose
            messages.append(without_source(log) if len(endings) == 1 else _ending(tool))
    if not last:
        return Causes(messages, tools=endings)
    return Causes(messages, _with_child(last, exceptions), endings, _is_relay(last))


def _with_child(parent: _Exception, exceptions: list[_Exception]) -> str:
    """The traceback, and that of the last exception below it, which may have been captured."""
    innermost = parent
    for raised in reversed(exceptions):
        if innermost.chain[0] in raised.chain[1:]:
            innermost = raised
    if innermost is parent:
        return parent.traceback
    return parent.traceback + IN_A_CHILD + innermost.traceback


def _failed(report: Report) -> list[str]:
    return [test for test, outcome in report.tests.items() if outcome in FAILURES]


def _last_name(test: str) -> str:
    """The test's function, which is all that a runner's id and a JUnit file's have in common."""
    return re.split(r"::|\.", re.split(r"[ \[]", test)[0])[-1]


def _failed_processes(exits: bytes) -> list[_Exit]:
    """The calls whose last try failed, without the shells that only passed a failure on."""
    last: dict[int, _Exit] = {}
    for line in exits.splitlines():
        ended = _Exit.model_validate_json(line)
        if ended.words and posixpath.basename(ended.words[0]) not in _CONDITIONS:
            last[ended.call] = ended
    failed = [ended for ended in last.values() if ended.status]
    parents = {process for ended in failed for process in ended.chain[1:]}
    return [ended for ended in failed if not (ended.is_starter and ended.chain[0] in parents)]


def _messages(process: int, exceptions: list[_Exception], failed: list[_Exit]) -> list[str]:
    """The messages for a process, from its own exception and the failures of its children."""
    own = next((raised for raised in exceptions if raised.chain[0] == process), None)
    of_children = [raised for raised in exceptions if raised is not own]
    if own and not (of_children and _is_relay(own)):
        return [without_source(own.message)]
    messages = []
    # A child's exception is read together with those by which its parents passed it on.
    parents = {parent for raised in of_children for parent in raised.chain[1:]}
    relays = {raised.chain[0]: raised for raised in exceptions if _is_relay(raised)}
    for raised in of_children:
        if not (raised.chain[0] in parents and raised.chain[0] in relays):
            above = [relays[parent].message for parent in raised.chain[1:] if parent in relays]
            messages.append(without_source("\n".join([raised.message, *above])))
    accounted = {process for raised in exceptions for process in raised.chain}
    for ended in failed:
        if ended.is_helper and process in ended.chain and ended.chain[0] not in accounted:
            messages.append(_ending(ended))
    return messages


def _is_relay(raised: _Exception) -> bool:
    if raised.type == "builtins.AssertionError":
        return bool(_ABOUT_A_CHILD.search(raised.traceback.rpartition('  File "')[2]))
    return raised.type in _RELAYS or not raised.type.startswith("builtins.")


def _ending(ended: _Exit) -> str:
    if ended.is_starter and ended.status in _NOT_STARTED:
        return "a program was not found, or could not be run"
    return f"{shlex.join(ended.words)[:200]} exited {ended.status}"
