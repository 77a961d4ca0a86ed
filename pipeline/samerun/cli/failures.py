"""Show a run's unexpected failures: as tracebacks, and as annotations on GitHub Actions."""

import os
import re
from pathlib import Path

from rich.text import Text

from samerun import api
from samerun.cli.live import between_lines
from samerun.cli.terminal import err, lines, out, plain
from samerun.core.formats import bundle_paths
from samerun.core.judge.breakdowns import STACK
from samerun.core.text import printable, short_list
from samerun.reporting.cell_text import without_commands
from samerun.reporting.failures import Failure

_MOST_SHOWN, _MOST_EARLY = 5, 3
_FIRST_LINES, _LAST_LINES = 10, 30
_LONGEST_LINE = 400
_MOST = 10  # GitHub shows no more errors for one step
_LONGEST_MESSAGE = 2000
_FRAME = re.compile(r'^(?:E +File ")?([^\s:"]+)(?::|", line )(\d+)\b', re.MULTILINE)


class Tracebacks:
    """The tracebacks that one run prints: its first few, each once."""

    def __init__(self, as_json: bool) -> None:
        # Only through `err` does text get above a progress bar on the same terminal.
        self._console = err if as_json or (out.is_terminal and err.is_terminal) else out
        self._shown: dict[tuple[str, ...], Failure] = {}  # by signature
        self._early: set[tuple[str, ...]] = set()  # apart, so that they never crowd out a cell's
        self.are_on_screen = False  # a cell's own output has them all

    def show(self, failure: Failure) -> None:
        with between_lines():
            if failure.signature in self._shown:
                return
            if failure.signature in self._early:
                if not failure.is_early:
                    self._shown[failure.signature] = Failure(failure.test, failure.traceback)
            elif failure.is_early and len(self._early) < _MOST_EARLY:
                self._early.add(failure.signature)
                self._console.print(_formatted(failure))
            elif not failure.is_early and len(self._shown) < _MOST_SHOWN:
                self._shown[failure.signature] = failure
                self._console.print(_formatted(failure))

    def finish(self, results: "api.Results") -> list[Failure]:
        """Show what is still due, and say how many do not fit. Returns all that were shown."""
        shown, rest = [], []
        for failure in [] if self.are_on_screen else results.failures:
            self.show(failure)
            if not (printed := self._shown.get(failure.signature)):
                rest.append(failure)
                continue
            shown.append(failure)
            if others := [str(cell) for cell in failure.cells if cell not in printed.cells]:
                words = f"{failure.test} fails in the same way in {short_list(others, 3)}."
                self._console.print(plain(words))
        if rest:
            log = results.folders[rest[0].cells[0]] / bundle_paths.LOG
            words = f"{len(rest):,} more tracebacks are in the logs, starting with {log}"
            self._console.print(plain(words))
        return shown


def _formatted(failure: Failure) -> Text:
    cells = short_list(map(str, failure.cells), 3)
    where = f" in an early look at {cells}" if failure.is_early else f" in {cells}"
    printed = [plain(f"___ {failure.test}", "bold red") + plain(where)]
    said = failure.traceback.strip("\n").split("\n")
    if (hidden := len(said) - _FIRST_LINES - _LAST_LINES) > 1:
        where = "" if failure.test == STACK else " are in the log"
        said[_FIRST_LINES:-_LAST_LINES] = [f"... {hidden:,} more lines{where}"]
    for line in said:
        shown = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
        printed.append(lines(shown, "red" if line.startswith("E ") else ""))
    return Text("\n").join([*printed, Text()])


def annotations(results: "api.Results", plan_folder: Path | None) -> list[str]:
    """The workflow commands to print. There are none unless this is GitHub Actions.

    `plan_folder` is None if the failures are not about the files in this checkout.
    """
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return []
    failures, commands = results.failures, []
    for each in failures[:_MOST]:
        place = _place(each, plan_folder) if plan_folder else {}
        title = f"{each.test} in {short_list(map(str, each.cells), 3)}"
        commands.append(_command(each.traceback[-_LONGEST_MESSAGE:], title=title, **place))
    explained = {cell for each in failures for cell in each.cells}
    for result in results.cells:
        if result.status != "as-expected" and result.cell not in explained:
            surprises = short_list(
                f"{test} {how}" for test, how in result.judgement.surprises.items()
            )
            message = result.record.error or result.judgement.misattributed or surprises
            commands.append(_command(message[:_LONGEST_MESSAGE], title=str(result.cell)))
    return commands[:_MOST]


def _place(failure: Failure, plan_folder: Path) -> dict[str, str]:
    """The traceback's innermost line that is in a file of the checkout, if there is one."""
    checkout = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()

    for name, line in reversed(_FRAME.findall(failure.traceback)):
        file = Path(os.path.abspath(plan_folder.resolve() / name))
        if file.is_relative_to(checkout) and os.path.isfile(file):
            return {"file": file.relative_to(checkout).as_posix(), "line": line}
    return {}


def _command(message: str, **properties: str) -> str:
    def escaped(text: str, special: str) -> str:
        safe = without_commands(printable(text, keep="\n\t"))
        return re.sub(f"[%\n{special}]", lambda found: f"%{ord(found[0]):02X}", safe)

    listed = ",".join(f"{key}={escaped(value, ':,')}" for key, value in properties.items())
    return f"::error {listed}::{escaped(message, '')}"
