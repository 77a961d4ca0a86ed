"""The outcomes that a cell reported, before they are compared with the plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from samerun.core.formats.document import Outcome
from samerun.core.judge.evidence import CellError, ErrorKind
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.judge.logs import CHANGED_FILES
from samerun.core.text import short_list

LONGEST_MESSAGE = 16_000
IN_A_CHILD = "\n--- in a child process ---\n"  # in a traceback, this comes before the child's

_SEVERITY = ["passed", "xpassed", "skipped", "xfailed", "failed", "error"]
_SHELL_EXITS = {
    126: "a program could not be run",
    127: "a program was not found",
    **{128 + number: f"a program crashed with signal {number}" for number in range(1, 32)},
}


@dataclass
class Report:
    """The test outcomes that a cell reported, before they are compared with the plan."""

    tests: dict[str, Outcome] = field(default_factory=dict)
    messages: dict[str, list[str]] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)  # the file of each imported module
    tracebacks: dict[str, str] = field(default_factory=dict)  # also of what was not collected
    output: str = ""  # the end of what a command printed, if it went wrong
    paths: list[str] = field(default_factory=list)  # the paths and test ids that the user gave
    absent: list[str] = field(default_factory=list)  # those of them that the cell lacks
    not_run: int = 0  # how many of the collected tests have no outcome
    stopped: bool = False  # as the user asked, with `-x` or in a debugger
    lacked_keyboard: bool = False  # it opened a debugger, and nobody could type
    failed_tools: list[str] = field(default_factory=list)  # if they were not the only failure
    only_listed: bool = False  # pytest was asked to print something, and to run no test
    stands_for_tests: bool = False  # the test "command" has failed only because other tests have
    error: CellError | None = None  # why these outcomes cannot make a verdict

    def add(self, test: str, outcome: Outcome, message: str) -> None:
        """Record an outcome. A test may have several, such as a pass and then a teardown error.

        The worst one counts. Every failure keeps its message, so that none hides another.
        """
        earlier = self.tests.get(test, "passed")
        self.tests[test] = max(earlier, outcome, key=_SEVERITY.index)
        if outcome in FAILURES and earlier in FAILURES:
            self.messages[test].append(message)
        elif outcome in FAILURES or (message and outcome == self.tests[test]):
            self.messages[test] = [message]

    def account_for_exit(self, status: int, causes: Sequence[str], explained: bool) -> None:
        """Record a non-zero exit status as a failure of the test "command", for each of `causes`.

        If a failure in the report can have caused it (`explained`), status 1 adds none. The
        statuses by which a shell reports a crash or a missing program put the cell in error.
        """
        if status in _SHELL_EXITS:
            kind = ErrorKind.CRASHED if status > 128 else ErrorKind.MISSING_PROGRAM
            meaning = _SHELL_EXITS[status]
            self.error = CellError(
                kind, f"it exited {status}, by which a shell means that {meaning}"
            )
        elif status > 1 or (status and not (explained and self.has_failures)):
            for cause in causes:
                self.add(COMMAND_TEST, "failed", f"{cause}\nexit status {status}".lstrip())

    def account_for_changes(self, changed: Sequence[str]) -> None:
        """Fail the test "command" for changing these files, beside any failure that it has."""
        before = self.messages.pop(COMMAND_TEST, [])
        self.stands_for_tests = False
        self.tests[COMMAND_TEST] = "failed"
        self.messages[COMMAND_TEST] = ["\n".join([*before, CHANGED_FILES + short_list(changed)])]

    @property
    def has_failures(self) -> bool:
        return not set(FAILURES).isdisjoint(self.tests.values())


def with_captured(output: str, traceback: str) -> str:
    """A command's output, followed by its innermost exception if that is not part of it."""
    innermost = traceback.rpartition(IN_A_CHILD)[2]
    last = innermost.rpartition("\n")[2]
    # Python adds its suggestions only when it prints an exception.
    if not innermost or last in output.split("\n") or f"\n{last}. Did you " in output:
        return output
    return f"{output}\n--- an exception that was not printed ---\n{innermost}".lstrip("\n")


def unreadable(message: str) -> Report:
    """The report of a cell whose own report cannot be used."""
    return Report(error=CellError(ErrorKind.BAD_REPORT, message))
