"""Show what a bundle claims, and how its declared failures looked when it ran here.

A stranger wrote both, so each is kept short, and every line of it starts with a mark.
"""

from rich.console import Console

from samerun import api
from samerun.cli.terminal import plain
from samerun.core.formats.cells import Cell
from samerun.core.judge.expectations import COMMAND_TEST, FAILURES
from samerun.core.text import plural, short_list

_MOST_FAILURES = 3
_MOST_LINES = 6
_LONGEST_CLAIM_LINE = 800
_LONGEST_LINE = 200


def show_claim(results: "api.Results", console: Console) -> None:
    if claim := (results.plan.claim or "").strip():
        console.print(plain("The bundle claims:", "bold"))
        _quote(_first(claim.split("\n")), _LONGEST_CLAIM_LINE, console)
    failures = list(_declared_failures(results).items())
    for (test, lines), cells in failures[:_MOST_FAILURES]:
        where = short_list(map(str, cells), 3)
        what = where if test == COMMAND_TEST else f"{test[:_LONGEST_LINE]} in {where}"
        verb = "fail" if test == COMMAND_TEST and len(cells) > 1 else "fails"
        console.print(plain(f"As declared, {what} {verb} here with:", "bold"))
        _quote(list(lines), _LONGEST_LINE, console)
    if more := len(failures[_MOST_FAILURES:]):
        console.print(plain(f"The logs have {plural(more, 'more declared failure')}."))


def _declared_failures(results: "api.Results") -> dict[tuple[str, tuple[str, ...]], list[Cell]]:
    """The cells in which a test failed as declared, by the test and the lines that say how."""
    found: dict[tuple[str, tuple[str, ...]], list[Cell]] = {}
    for result in results.cells:
        for test in result.judgement.declared:
            if result.tests.get(test) not in FAILURES or test in result.judgement.surprises:
                continue
            lines = result.record.messages.get(test, "").strip().split("\n")
            # An exception names its cause first, and a command's output last.
            is_output = test == COMMAND_TEST and test not in result.tracebacks
            shown = lines[-_MOST_LINES:] if is_output else _first(lines)
            found.setdefault((test, tuple(shown)), []).append(result.cell)
    return found


def _first(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], "..."]


def _quote(lines: list[str], longest: int, console: Console) -> None:
    for line in lines:
        console.print(plain(f"  | {line[:longest]}{'...' if len(line) > longest else ''}"))
