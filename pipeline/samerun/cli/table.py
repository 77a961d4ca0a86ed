"""Show a run's results: tracebacks, the matrix as a table, the shown outputs, and any trouble."""

from collections import Counter
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from samerun import api
from samerun.cli.failures import Tracebacks, annotations
from samerun.cli.output import print_json
from samerun.cli.terminal import err, lines, out, plain
from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.judge.expectations import COMMAND_TEST
from samerun.core.judge.logs import suspects
from samerun.core.judge.outcomes import END_OF_OUTPUT
from samerun.core.text import short_list
from samerun.reporting.descriptions import (
    MARKS,
    describe_account,
    describe_request,
    describe_resumed,
    describe_scores,
    summarise,
)

_STYLES = {
    "passed": "green",
    "expected": "magenta",
    "unexpected": "bold red",
    "error": "bold yellow",
}
_MARKS = {tone: (mark, _STYLES[tone]) for tone, mark in MARKS.items()}
_LEGEND = "✓ passed  ◆ failed as declared  ✗ unexpected  ! error  r reused  ? assumed  p replayed"
_MOST_SURPRISES = 10
_MOST_REASONS = 5
_MOST_FILES = 20
_LONGEST_MESSAGE = 160
_UNFOLDED_WIDTH = 200
_UNITS = {"days": 24 * 3600, "h": 3600, "min": 60}


def report_results(
    results: "api.Results",
    as_json: bool,
    plan_file: Path | None = None,
    tracebacks: Tracebacks | None = None,
    document: object = None,
) -> None:
    """Show the results. With `as_json`, that goes to standard error and JSON to standard output.

    `tracebacks` has those that were printed during the run. `document` is the JSON, if it has more
    than these results.
    """
    console = err if as_json else out
    failures = (tracebacks or Tracebacks(as_json)).finish(results)
    shown = {(cell, failure.test) for failure in failures for cell in failure.cells}
    if results.cells:
        show_table(results, console)
    _show_outputs(results, console)
    for result in results.cells:
        for words in describe_scores(result.verdict):
            console.print(plain(f"{result.cell}: ", "bold") + plain(words))
    _show_decisions(results, console)
    for result in results.cells:
        _show_requests(result, console)
        if result.status != "as-expected":
            _show_trouble(result, results, shown, console)
    _show_stopped(results, console)
    _show_warnings(results, console)
    _show_edits(results, console)
    if results.coverage:
        measured = sum(bool(result.coverage) for result in results.cells)
        console.print(plain(f"{results.coverage} has the coverage of {measured} of these cells."))
    console.print(_totals(results))
    for command in annotations(results, plan_file.parent if plan_file else None):
        print(command, file=console.file)
    if as_json:
        print_json(document or results.document())


def _totals(results: "api.Results") -> Text:
    held = sum(result.status == "as-expected" for result in results.cells)
    total = len(results.cells) + len(results.stopped)
    reused = sum(result.reused for result in results.cells)
    words = f"{held} of {total} cells as expected"
    if assumed := sum(map(_is_assumed, results.cells)):
        words += f", with warnings. {reused} reused, {assumed} assumed-not-verified"
    elif reused:
        words += f". {reused} reused"
    if replayed := sum(result.replayed for result in results.cells):
        words += f". {replayed} replayed"
    if results.stopped:
        words += f". {len(results.stopped)} stopped"
    style = "bold red" if held < total else "bold yellow" if assumed else "bold green"
    return plain(f"{words}.", style)


def show_table(results: "api.Results", console: Console) -> None:
    # In a log file the table is not folded to 80 columns, so that its rows can be searched.
    wide = console if console.is_terminal else Console(file=console.file, width=_UNFOLDED_WIDTH)
    table = _table(results, brief=False)
    roomy = wide.options.update_width(10 * _UNFOLDED_WIDTH)
    is_brief = len(table.columns) > 4 and wide.measure(table, options=roomy).maximum > wide.width
    wide.print(_table(results, brief=True) if is_brief else table, soft_wrap=False)
    if is_brief:
        console.print(plain(_LEGEND))


def _table(results: "api.Results", brief: bool) -> Table:
    used = {result.cell.python for result in results.cells}
    pythons = [python for python in results.plan.python if python in used]
    headings = pythons if brief else [f"Python {python}" for python in pythons]
    table = Table("check", "snapshot", *headings, box=box.SIMPLE_HEAD, pad_edge=False)
    entry = _brief_entry if brief else _entry
    for column in table.columns:
        column.overflow = "fold"
    for check, of_check in groupby(results.cells, lambda result: result.cell.check):
        label = check
        for snapshot, row in groupby(of_check, lambda result: result.cell.snapshot):
            by_python = {result.cell.python: entry(result) for result in row}
            entries = [by_python.get(python, "") for python in pythons]
            table.add_row(plain(label, "bold"), plain(snapshot), *entries)
            label = ""
    return table


def _brief_entry(result: "api.CellResult") -> Text:
    """A mark and a count, for a table that would not fit the terminal in words."""
    summary = summarise(result)
    mark, style = _MARKS[summary.tone]
    entry = plain(f"{mark} {summary.count:,}" if summary.count else mark, style)
    if result.reused:  # a replay is never reused
        return entry + plain(" ?" if _is_assumed(result) else " r")
    return entry + plain(" p" if result.replayed else "")


def _entry(result: "api.CellResult") -> Text:
    summary = summarise(result)
    mark, style = _MARKS[summary.tone]
    rest = f", {summary.rest}" if summary.rest else ""
    if _is_assumed(result):
        style = "yellow" if result.status == "as-expected" else style
        rest = f" with warnings (assumed-not-verified){rest}"
    elif result.reused:
        rest += f" (reused from {_age(result.record.started)} ago)"
    return plain(f"{mark} {summary.headline}", style) + plain(rest)


def _age(started: str) -> str:
    """The time since `started`, in the largest unit of which two have passed."""
    seconds = max((datetime.now(UTC) - datetime.fromisoformat(started)).total_seconds(), 0)
    unit, length = next((each for each in _UNITS.items() if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds // length:.0f} {unit}"


def _show_stopped(results: "api.Results", console: Console) -> None:
    mark, style = _MARKS["unexpected"]
    for cell, tests in results.stopped.items():
        if tests:
            failed = short_list(tests, 3)
            console.print(plain(f"{mark} {cell}", style) + plain(f": {failed} failed"))
    if results.stopped:
        console.print(plain(f"--fail-fast stopped {short_list(map(str, results.stopped), 3)}."))


def _show_warnings(results: "api.Results", console: Console) -> None:
    """Show each warning once, with the cells that it applies to."""
    cells: dict[str, list[str]] = {}
    for result in results.cells:
        for warning in result.warnings:
            cells.setdefault(warning, []).append(str(result.cell))
    for warning, names in cells.items():
        console.print(plain(f"{short_list(names, 3)}: {warning}", "yellow"))


def _show_edits(results: "api.Results", console: Console) -> None:
    edits = results.edits
    if edits.discarded:
        words = f"Discarded the checks' edits of {short_list(edits.discarded)}."
        console.print(plain(f"{words} To keep them, use `run --write`.", "yellow"))
    if edits.written:
        console.print(plain(f"Wrote {short_list(edits.written, _MOST_FILES)}."))
    if edits.removed:
        console.print(plain(f"Removed {short_list(edits.removed, _MOST_FILES)}."))
    names: dict[str, list[str]] = {}
    for name, why in edits.refused.items():
        names.setdefault(why, []).append(name)
    for why, refused in names.items():
        console.print(plain(f"Did not write {short_list(refused)}: {why}.", "bold red"))


def _is_assumed(result: "api.CellResult") -> bool:
    return bool(result.decision and result.decision.reuse == "assumed-not-verified")


def _show_decisions(results: "api.Results", console: Console) -> None:
    """Say why earlier results were not reused, with one line for each reason."""
    cells: dict[str, list[str]] = {}
    for result in results.cells:
        if (decision := result.decision) and not decision.reuse:
            why = f"reuse {decision.answer}: {'; '.join(decision.reasons[:_MOST_REASONS])}"
            cells.setdefault(why, []).append(str(result.cell))
    for why, names in cells.items():
        console.print(plain(f"Executed {short_list(names, 3)} again, {why}"))


def _show_requests(result: "api.CellResult", console: Console) -> None:
    attributed = result.attributed
    traffic = result.record.traffic
    if not (attributed and traffic):
        return
    replayed = ", replayed" if result.replayed else ""
    console.print(plain(f"{result.cell}: attribution {attributed.attribution}{replayed}", "bold"))
    for why in attributed.contradictions[:_MOST_REASONS]:
        console.print(plain(f"    {why}"))
    for role, account in attributed.roles.items():
        console.print(plain(f"    {role}: {describe_account(account)}"))
    troubled = Counter(describe_request(request) for request in traffic.requests if request.problem)
    for words, count in troubled.most_common(_MOST_REASONS):
        console.print(plain(f"    {count:,} x {words}", "dim"))
    if traffic.resumed:
        console.print(plain(f"    {describe_resumed(traffic)}"))
    if earlier := sum(len(attempt.requests) for attempt in traffic.interrupted):
        console.print(plain(f"    requests of earlier executions without a verdict: {earlier:,}"))


def _show_outputs(results: "api.Results", console: Console) -> None:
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


def _show_trouble(
    result: "api.CellResult", results: "api.Results", shown: set[tuple[Cell, str]], console: Console
) -> None:
    """Say what went wrong in a cell. `shown` are the tests whose tracebacks stand above."""
    mark, style = _MARKS["error" if result.record.error else "unexpected"]
    trouble = result.record.error or result.judgement.misattributed or "unexpected"
    console.print(plain(f"{mark} {result.cell}", style) + plain(f": {trouble}"))
    surprises = list(result.judgement.surprises.items())
    for test, how in surprises[:_MOST_SURPRISES]:
        console.print(plain(f"    {test} {how}"))
        message = result.record.messages.get(test, "").strip()
        if test == COMMAND_TEST and (result.cell, END_OF_OUTPUT) in shown:
            message = message.rpartition("\n")[2]  # how it ended, which the output does not say
        if message and (result.cell, test) not in shown:
            is_exception = test != COMMAND_TEST and (
                result.identity.kind == "pytest" or test in result.tracebacks
            )
            console.print(plain(f"      {_gist(message, is_exception)[:_LONGEST_MESSAGE]}", "dim"))
    if len(surprises) > _MOST_SURPRISES:
        console.print(plain(f"    and {len(surprises) - _MOST_SURPRISES:,} more"))
    console.print(plain(f"    log: {results.folders[result.cell] / bundle_paths.LOG}"))


def _gist(message: str, is_exception: bool) -> str:
    """An exception names its cause in its first line, and a command usually in its last."""
    if is_exception:
        return message.splitlines()[0]
    suspect = next(suspects(message), None)
    return (
        message[suspect.start : suspect.end] if suspect else " / ".join(message.splitlines()[-2:])
    )
