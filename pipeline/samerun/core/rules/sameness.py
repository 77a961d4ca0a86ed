"""Describe how a check failed, so that a bisection can tell one failure from another.

The description is made of the `match` patterns that declare the failure in the final plan.
"""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from samerun.core.formats.document import Model, Outcome
from samerun.core.rules.failures import failed_tests, suspects

Kind = Literal["good", "bad", "skip"]

WHOLE_CHECK = "the whole check"  # stands for a test, if the check broke down without outcomes

_LONGEST_LINE = 200
# What differs between runs or releases of one failure: addresses, versions, times and the like.
_INCIDENTAL = re.compile(
    r"(0x[0-9a-fA-F]+|/tmp/\S+|[0-9a-f]{8}-[0-9a-f-]{27}|\d+(?:\.\d+)+[\w+]*|\d{5,})"
)
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):\n(?P<frames>(?: .*\n)+)(?P<error>\S.*)"
)
_PYTESTS_ERROR = re.compile(r"^(?!E ).*\nE +(\S.*)", re.MULTILINE)
_PYTHONS_FRAME = re.compile(r'^  File "/src/(.*\n    .*)', re.MULTILINE)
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


class Observation(Model):
    """What one run of a check showed."""

    failures: dict[str, Failure] = Field(default_factory=dict)  # by test, also declared ones
    unexpected: list[str] = Field(default_factory=list)
    passed: list[str] = Field(default_factory=list)
    traceback: str = ""
    trouble: str | None = None  # why the run says nothing, such as that it could not be installed
    is_installed: bool = True

    def describe(self) -> str:
        """A few words for people, such as "it fails with KeyError: 'a'"."""
        if self.trouble or not self.unexpected:
            return self.trouble or "it passes"
        failure = self.failures[self.unexpected[0]]
        return f"it fails with {failure.line or failure.cause}"


def as_pattern(line: str) -> str:
    """A regular expression for `line`, and for any line that differs from it only by chance."""
    pieces = _INCIDENTAL.split(line.strip()[:_LONGEST_LINE])
    escaped = (re.sub(r"[][(){}.*+?^$|\\]", r"\\\g<0>", each) for each in pieces[::2])
    return r"\S+".join(escaped)


def failure_of_test(outcome: Outcome, messages: Sequence[str], traceback: str = "") -> Failure:
    """Describe a test's failure. It has several messages if, say, several subtests failed."""
    firsts = [message.strip().partition("\n")[0] for message in messages] or [""]
    named = _EXCEPTION.match(firsts[0])
    cause = named[0] if named else _ASSERTION if firsts[0].startswith("assert") else outcome
    lines = [*firsts, *(line for message in messages for line in _suspect_lines(message))]
    patterns = [*filter(None, dict.fromkeys(map(as_pattern, lines)))]
    matches = ["|".join(patterns)] if len(messages) > 1 else patterns
    place = _place(cause, _PYTESTS_FRAME, traceback)
    line = firsts[0][:_LONGEST_LINE]
    return Failure(outcome=outcome, cause=cause, matches=matches, line=line, place=place)


def failure_of_command(log: str) -> Failure:
    """Describe a failure by the end of its log, whose last line gives the exit status."""
    printed, _, status = log.rpartition("\n")
    if tracebacks := list(_TRACEBACK.finditer(printed)):
        lines = [tracebacks[-1]["error"]]
        if ": " not in lines[0]:  # as for a bare `assert`, which only its own line tells apart
            source = [each for each in tracebacks[-1]["frames"].split("\n") if each.strip(" ~^")]
            lines += [] if source[-1].startswith("  File ") else source[-1:]
    else:
        lines = _PYTESTS_ERROR.findall(printed)[-1:] or printed.strip().split("\n")[-1:]
    named = _EXCEPTION.match(lines[0])
    is_exception = named and (tracebacks or named[0].endswith(("Error", "Exception", "Warning")))
    cause, main = named[0] if named and is_exception else status, lines[0].strip()
    lines += [*_suspect_lines(log), *([] if is_exception else [status])]
    if len(tests := failed_tests(log)) > 1:
        lines += [log[each.start : each.end].lstrip("=\n").partition("\n")[0] for each in tests]
    patterns = [*filter(None, dict.fromkeys(map(as_pattern, lines)))]
    place = _place(cause, _PYTHONS_FRAME, tracebacks[-1]["frames"] if tracebacks else "")
    line = main[:_LONGEST_LINE]
    return Failure(outcome="failed", cause=cause, matches=patterns, line=line, place=place)


def _place(cause: str, frame: re.Pattern[str], traceback: str) -> str:
    return "\n".join(frame.findall(traceback)) if cause == _ASSERTION else ""


def _suspect_lines(message: str) -> list[str]:
    """The lines that a plan must name, or else the failure would not count as declared."""
    return [message[each.start : each.end].partition("\n")[0] for each in suspects(message)]


def common_failures(runs: Sequence[Observation]) -> dict[str, Failure]:
    """The failures that all `runs` have. Of messages that differ, only the cause is kept."""
    common = {}
    for test, failure in runs[0].failures.items():
        others = [run.failures.get(test) for run in runs]
        if all(each and each.cause == failure.cause for each in others):
            shared = [p for p in failure.matches if all(p in e.matches for e in others if e)]
            is_named = failure.line.startswith(failure.cause)
            matches = shared or [as_pattern(failure.cause)] * is_named
            common[test] = failure.model_copy(update={"matches": matches})
    return common


def kind_of(run: Observation, sought: dict[str, Failure]) -> Kind:
    """Whether `run` has one of the `sought` failures, or passes those tests, or says nothing."""
    if any(
        test in sought and _is_like(run.failures[test], sought[test]) for test in run.unexpected
    ):
        return "bad"
    if run.trouble or run.unexpected:
        return "skip"
    # A test that is skipped or absent has not passed.
    tests = {test for test, failure in sought.items() if failure.outcome in ("failed", "error")}
    return "skip" if tests - {WHOLE_CHECK} and tests.isdisjoint(run.passed) else "good"


def _is_like(found: Failure, sought: Failure) -> bool:
    """One assertion is one way of failing, whichever wrong value it reports."""
    if found.place and found.place == sought.place:
        return True
    needed = set(sought.matches) - {as_pattern(sought.cause)}
    return found.cause == sought.cause and needed <= set(found.matches)
