"""Describe how a check failed, so that a bisection can tell one failure from another.

The description is made of the `match` patterns that declare the failure in the final plan.
"""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from samerun.core.formats.document import Model, Outcome
from samerun.core.judge.breakdowns import Breakdown
from samerun.core.judge.logs import CHANGED_FILES, failed_tests, suspects
from samerun.core.text import short_list

Kind = Literal["good", "bad", "skip"]

WHOLE_CHECK = "the whole check"  # stands for a test, if the check broke down without outcomes
TIME_OUT = "a time-out"

_IN_BEFORE = "a failure in `before`"

_HANGS, _CRASHES = "it hangs for ", "it crashes with signal "
_LONGEST_LINE = 200
_LINES_OF_A_MESSAGE = 3
_GROUP = "Exception Group Traceback"
_IN_A_GROUP = re.compile(r"^ +\| ([\w.]+(?:: .*)?)$", re.MULTILINE)
# What differs between runs or releases of one failure: addresses, versions, times and the like.
_INCIDENTAL = re.compile(
    r"(0x[0-9a-fA-F]+|/tmp/\S+|[0-9a-f]{8}-[0-9a-f-]{27}|\d+(?:\.\d+)+[\w+]*|\d{5,})"
)
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):\n(?P<frames>(?: .*\n)+)(?P<error>\S.*)"
)
_PYTESTS_ERROR = re.compile(r"^(?!E ).*\nE +(\S.*)", re.MULTILINE)
_PYTHONS_FRAME = re.compile(r'^  File "(?:/src/|(?![/<]))(.*\n    .*)', re.MULTILINE)
_PYTESTS_FRAME = re.compile(r"^(?![/<E ]|\.\./)(.*:\d+: in .*\n    .*)", re.MULTILINE)
_ASSERTION = "AssertionError"
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?=: |$)")


class Failure(Model):
    """One test's failure, or any other outcome of it that the plan does not expect."""

    outcome: Outcome
    cause: str  # such as "KeyError" or "exit status 1"
    matches: list[str]  # patterns that its message has
    line: str = ""  # the message's main line, for people
    place: str = ""  # of a failed assertion: the lines of the user's files that led to it
    text: str = ""  # its messages and its traceback or stack, which `--match` searches
    lacks_api: bool = False  # the check has asked for a module, name or argument that is not there
    child: "Failure | None" = None  # the exception of a child process, which a plan may not see


class Observation(Model):
    """What one run of a check showed."""

    failures: dict[str, Failure] = Field(default_factory=dict)  # by test, also declared ones
    unexpected: list[str] = Field(default_factory=list)
    passed: list[str] = Field(default_factory=list)
    traceback: str = ""
    trouble: str | None = None  # why the run says nothing, such as that it could not be installed
    is_installed: bool = True
    needs_other_python: bool = False
    seconds: float = 0
    setup_seconds: float = 0  # what it took to lock, build and install it
    output: str = ""  # the end of what it printed
    measured: str = ""  # the file that measure.py wrote, if the check runs under that

    @property
    def is_hang(self) -> bool:
        return any(self.failures[test].cause == TIME_OUT for test in self.unexpected)

    @property
    def lacks_api(self) -> bool:
        """Whether it fails, and only by asking for things that are not there."""
        return bool(self.unexpected) and all(self.failures[t].lacks_api for t in self.unexpected)

    @property
    def first_failure(self) -> Failure | None:
        """The first of the failures that the plan does not declare."""
        return self.failures[self.unexpected[0]] if self.unexpected else None

    def describe(self, fails: str = "it fails with") -> str:
        """A few words for people, such as "it fails with KeyError: 'a'"."""
        failure = self.first_failure
        if self.trouble or not failure:
            return self.trouble or "it passes"
        tests = [test for test in self.unexpected if "::" in test]
        where = f", in {short_list(tests, 2)}" if tests else ""
        if failure.outcome not in ("failed", "error"):
            return f"it has {failure.outcome} against the plan's expectation{where}"
        if failure.line.startswith((CHANGED_FILES, _HANGS, _CRASHES)):
            return failure.line
        if failure.child and not failure.line.startswith(failure.child.line):
            where += f", after {failure.child.line} in a child process"
        return f"{fails} {failure.line or failure.cause}{where}"


def as_pattern(line: str) -> str:
    """A regular expression for `line`, and for any line that differs from it only by chance."""
    pieces = _INCIDENTAL.split(line.strip()[:_LONGEST_LINE])
    escaped = (re.sub(r"[][(){}.*+?^$|\\]", r"\\\g<0>", piece) for piece in pieces[::2])
    return r"\S+".join(escaped)


def failure_of_test(outcome: Outcome, messages: Sequence[str], traceback: str = "") -> Failure:
    """Describe a test's failure. It has several messages if, say, several subtests failed."""
    texts = [[*filter(str.strip, message.split("\n"))] or [""] for message in messages] or [[""]]
    first = texts[0][0].strip()
    named = _EXCEPTION.match(first)
    cause = named[0] if named else _ASSERTION if first.startswith("assert") else outcome
    # pytest explains an assertion in further lines, which may change with its own release.
    count = 1 if first.startswith("assert") else _LINES_OF_A_MESSAGE
    lines = [line for text in texts for line in text[:count]]
    for message in messages:
        lines += _suspect_lines(message)
    patterns = _patterns(lines)
    return Failure(
        outcome=outcome,
        cause=cause,
        matches=["|".join(patterns)] if len(messages) > 1 else patterns,
        line=first[:_LONGEST_LINE],
        place=_place(cause, _PYTESTS_FRAME, traceback) or _place(cause, _PYTHONS_FRAME, traceback),
    )


def failure_of_exceptions(messages: Sequence[str], traceback: str) -> Failure:
    """Describe a command's failure by its exceptions, which each end in a line with the status."""
    return failure_of_test("failed", [text.rpartition("\n")[0] for text in messages], traceback)


def failure_of_command(log: str) -> Failure:
    """Describe a failure by the end of its log, whose last line gives the exit status."""
    printed, _, status = log.replace("INTERNALERROR> ", "").rpartition("\n")
    lines, frames = _exception_in(printed.rstrip())
    named = _EXCEPTION.match(lines[0]) if lines else None
    lines = lines or [printed.rstrip().rpartition("\n")[2].strip()]
    cause = named[0] if named else status
    main = lines[0][:_LONGEST_LINE]
    lines += _suspect_lines(log)
    if not named or status != "exit status 1":
        lines.append(status)
    if len(tests := failed_tests(log)) > 1:
        lines += [log[test.start : test.end].lstrip("=\n").partition("\n")[0] for test in tests]
    place = _place(cause, _PYTHONS_FRAME, frames)
    return Failure(outcome="failed", cause=cause, matches=_patterns(lines), line=main, place=place)


def failure_of_breakdown(breakdown: Breakdown, seconds: int, log: str) -> Failure:
    """Describe a check that did not end with outcomes. `seconds` is its time limit.

    Where a hang was stopped or a crash has struck may be chance, so no pattern names the place.
    """
    place = f", in {breakdown.function}" if breakdown.function else ""
    start = f"^{breakdown.way}:"
    if breakdown.way == "hang":
        line = f"{_HANGS}{seconds} s{place}"
        return Failure(outcome="error", cause=TIME_OUT, matches=[start], line=line)
    if signal := breakdown.signal:
        cause, line = f"a crash by signal {signal}", f"{_CRASHES}{signal}{place}"
        matches = [rf"{start} signal {signal}\b"]
        return Failure(outcome="error", cause=cause, matches=matches, line=line)
    if breakdown.failed:
        return Failure(outcome="error", cause="a stop after a failure", matches=[start])
    failure = failure_of_command(breakdown.message)
    changes: dict[str, object] = {"outcome": "error", "matches": [start, *failure.matches]}
    if breakdown.way == "before":
        # Only the log has the source line that tells one bare `assert` from another.
        changes |= {"cause": _IN_BEFORE, "child": failure_of_command(f"{log}\nexit status 1")}
    return failure.model_copy(update=changes)


def _exception_in(printed: str) -> tuple[list[str], str]:
    """The lines that tell the last exception from others, and its frames if it ended the output."""
    last = list(_TRACEBACK.finditer(printed))[-1:]
    rest = printed[last[0].end() :] if last else printed
    if _GROUP in rest:
        return _IN_A_GROUP.findall(rest[rest.index(_GROUP) :])[: 2 * _LINES_OF_A_MESSAGE], ""
    if of_pytest := _PYTESTS_ERROR.findall(rest)[-1:]:
        return of_pytest, ""
    if not last:
        return [], ""
    error, frames = last[0]["error"], last[0]["frames"]
    source = [line for line in frames.split("\n") if line.strip(" ~^")][-1]
    # Only its own line tells one bare `assert` from another.
    own = [] if ": " in error or source.startswith("  File ") else [source]
    # The exception may have been caught and logged. Then the real failure is in the last line.
    following = [*filter(str.strip, rest.split("\n"))]
    more = [*following[: _LINES_OF_A_MESSAGE - 1], *following[-1:]]
    return [error, *own, *more], "" if following else frames


def _patterns(lines: Sequence[str]) -> list[str]:
    """A pattern for each line, without those that are part of another."""
    every = [*filter(None, dict.fromkeys(map(as_pattern, lines)))]
    return [part for part in every if not any(part in other and part != other for other in every)]


def _place(cause: str, frame: re.Pattern[str], traceback: str) -> str:
    return "\n".join(frame.findall(traceback)) if cause == _ASSERTION else ""


def _suspect_lines(message: str) -> list[str]:
    """The lines that a plan must name, or else the failure would not count as declared."""
    return [message[found.start : found.end].partition("\n")[0] for found in suspects(message)]


def common_failures(runs: Sequence[Observation]) -> dict[str, Failure]:
    """The failures that all `runs` have. Of messages that differ, only the cause is kept."""
    common = {}
    for test in runs[0].failures:
        alike = [run.failures[test] for run in runs if test in run.failures]
        if len(alike) == len(runs) and (shared := _shared(alike)):
            common[test] = shared
    return common


def _shared(failures: Sequence[Failure]) -> Failure | None:
    """What the failures have in common, or None if their causes differ."""
    first = failures[0]
    children = [failure.child for failure in failures if failure.child]
    child = _shared(children) if len(children) == len(failures) else None
    if any(other.cause != first.cause for other in failures) or (children and not child):
        return None
    matches = first.matches
    for other in failures:
        matches = [pattern for pattern in matches if pattern in other.matches]
    if not matches and first.line.startswith(first.cause):
        matches = [as_pattern(first.cause)]
    return first.model_copy(update={"matches": matches, "child": child})


def kind_of(run: Observation, sought: dict[str, Failure]) -> Kind:
    """Whether `run` has one of the `sought` failures, or passes those tests, or says nothing."""
    for test in run.unexpected:
        if test in sought and _is_like(run.failures[test], sought[test]):
            return "bad"
    if run.trouble or run.unexpected:
        return "skip"
    # A test that is skipped or absent has not passed.
    tests = {test for test, failure in sought.items() if failure.outcome in ("failed", "error")}
    is_about_tests = tests and WHOLE_CHECK not in tests
    return "skip" if is_about_tests and tests.isdisjoint(run.passed) else "good"


def _is_like(found: Failure, sought: Failure) -> bool:
    """One assertion is one way of failing, whichever wrong value it reports."""
    if found.child and sought.child:
        if not _is_like(found.child, sought.child):
            return False
    elif found.child or sought.child:
        return False
    if found.place and found.place == sought.place:
        return True
    needed = set(sought.matches) - {as_pattern(sought.cause)}
    return found.cause == sought.cause and needed <= set(found.matches)
