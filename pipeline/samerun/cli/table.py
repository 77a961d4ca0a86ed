"""A run's results for people: a table, what the checks show, then every surprise."""

from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from samerun.bundle.summary import summarise
from samerun.cli.terminal import lines, plain
from samerun.formats import layout
from samerun.run.result import CellResult
from samerun.run.results import Results

_MARKS = {
    "passed": ("✓", "green"),
    "expected": ("◆", "magenta"),
    "unexpected": ("✗", "bold red"),
    "error": ("!", "bold yellow"),
}
_MOST_SURPRISES = 10
_LONGEST_MESSAGE = 160
_UNFOLDED_WIDTH = 200


def show_results(results: Results, console: Console) -> None:
    # A log has no width of its own, and rows that are not folded can be searched.
    wide = console if console.is_terminal else Console(file=console.file, width=_UNFOLDED_WIDTH)
    wide.print(_table(results), soft_wrap=False)
    _show_outputs(results, console)
    for result in results.cells:
        if result.status != "as-expected":
            _show_trouble(result, results, console)
        for warning in result.record.warnings:
            console.print(plain(f"{result.cell}: {warning}", "yellow"))
    held = sum(result.status == "as-expected" for result in results.cells)
    total = len(results.cells)
    console.print(
        plain(
            f"{held} of {total} cells as expected.", "bold green" if held == total else "bold red"
        )
    )


def _table(results: Results) -> Table:
    pythons = [
        each for each in results.plan.python if any(r.cell.python == each for r in results.cells)
    ]
    table = Table(
        "check",
        "snapshot",
        *(f"Python {each}" for each in pythons),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for column in table.columns:
        column.overflow = "fold"
    for check, of_check in groupby(results.cells, lambda result: result.cell.check):
        label = check
        for snapshot, row in groupby(of_check, lambda result: result.cell.snapshot):
            entries = {result.cell.python: _entry(result) for result in row}
            table.add_row(
                plain(label, "bold"), plain(snapshot), *(entries.get(each, "") for each in pythons)
            )
            label = ""
    return table


def _entry(result: CellResult) -> Text:
    summary = summarise(result)
    mark, style = _MARKS[summary.look]
    rest = f", {summary.rest}" if summary.rest else ""
    return plain(f"{mark} {summary.headline}", style) + plain(
        rest + (" (reused)" if result.reused else "")
    )


def _show_outputs(results: Results, console: Console) -> None:
    rows = [
        (f"{cell.check}, {cell.snapshot}, Python {cell.python}:", text.rstrip())
        for cell, texts in results.shown.items()
        for text in texts.values()
    ]
    width = max((len(label) for label, _ in rows), default=0)
    for label, text in rows:
        console.print(
            plain(label.ljust(width), "bold") + lines(("\n" if "\n" in text else " ") + text)
        )
    if rows:
        console.print()


def _show_trouble(result: CellResult, results: Results, console: Console) -> None:
    mark, style = _MARKS["error" if result.record.error else "unexpected"]
    console.print(
        plain(f"{mark} {result.cell}", style) + plain(f": {result.record.error or 'unexpected'}")
    )
    surprises = list(result.judgement.surprises.items())
    for test, how in surprises[:_MOST_SURPRISES]:
        console.print(plain(f"    {test} {how}"))
        if said := result.record.messages.get(test, "").strip().splitlines():
            # An exception's news comes first, and a command's comes last.
            gist = said[0] if result.identity.kind == "pytest" else " / ".join(said[-2:])
            console.print(plain(f"      {gist[:_LONGEST_MESSAGE]}", "dim"))
    if len(surprises) > _MOST_SURPRISES:
        console.print(plain(f"    and {len(surprises) - _MOST_SURPRISES:,} more"))
    console.print(plain(f"    log: {results.folders[result.cell] / layout.LOG}"))
