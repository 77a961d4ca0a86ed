"""Show the tracebacks of a run's unexpected failures, each once for all the cells that share it."""

import re
from dataclasses import dataclass, field

from rich.console import Console

from samerun import api
from samerun.cli.terminal import lines, plain
from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.text import short_list

_MOST_SHOWN = 5
_FIRST_LINES, _LAST_LINES = 10, 30
_LONGEST_LINE = 400
# A failure is known by its error and its places in the user's files. The rest differs between
# Pythons or between runs, as do addresses and temporary folders.
_ESSENTIAL = re.compile(r"^E .*|^(?![/<]|\.\./)\S+:\d+:|^ERROR: .*", re.MULTILINE)
_INCIDENTAL = re.compile(
    r"^E +[~^]+$|python3\.\d+t?/\S*|0x[0-9a-f]{6,}|/tmp/[\w./-]+", re.MULTILINE
)


@dataclass
class Failure:
    """One test's unexpected failure, with the cells in which it failed in this way."""

    test: str
    traceback: str
    cells: list[Cell] = field(default_factory=list)


def unexpected_failures(results: "api.Results") -> list[Failure]:
    found: dict[tuple[str, ...], Failure] = {}
    for result in results.cells:
        for test, text in result.unexpected_tracebacks.items():
            essence = _ESSENTIAL.findall(_INCIDENTAL.sub("", text)) or [text]
            failure = found.setdefault((test, *essence), Failure(test, text))
            failure.cells.append(result.cell)
    return [each for each in found.values() if each.traceback.strip()]


def show_tracebacks(results: "api.Results", console: Console) -> list[Failure]:
    """Show the first few failures, and return those."""
    failures = unexpected_failures(results)
    for failure in failures[:_MOST_SHOWN]:
        cells = short_list(map(str, failure.cells), 3)
        console.print(plain(f"___ {failure.test}", "bold red") + plain(f" in {cells}"))
        said = failure.traceback.strip("\n").split("\n")
        if (hidden := len(said) - _FIRST_LINES - _LAST_LINES) > 1:
            said[_FIRST_LINES:-_LAST_LINES] = [f"... {hidden:,} more lines are in the log"]
        for line in said:
            shown = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
            console.print(lines(shown, "red" if line.startswith("E ") else ""))
        console.print()
    if rest := failures[_MOST_SHOWN:]:
        log = results.folders[rest[0].cells[0]] / bundle_paths.LOG
        console.print(plain(f"{len(rest):,} more tracebacks are in the logs, starting with {log}"))
    return failures[:_MOST_SHOWN]
