"""Show how bundles compare, for `compare`, `rerun` and `verify`."""

import re
from typing import TYPE_CHECKING

from rich.console import Console

from samerun import api
from samerun.cli.terminal import plain
from samerun.core.text import short_list
from samerun.core.trust.across_platforms import PlatformComparison
from samerun.core.trust.agreement import CellComparison, Remark, score_table
from samerun.verify.changes import NEWLY_FAILING

if TYPE_CHECKING:
    from samerun.core.trust.original import RerunComparison

_MOST_REMARKS = 20
_OF_SOURCES = re.compile(r"inputs|source\.(tree|archive|commit|checkout)")
_STYLES = {"same": "green", "unknown": "yellow", "different": "red", "incomparable": "red"}


def show_comparison(comparison: "api.BundleComparison", console: Console) -> None:
    for (first, other), across in comparison.platforms.items():
        which = f" ([{first + 1}] -> [{other + 1}])" if len(comparison.bundles) > 2 else ""
        _show_platforms(across, which, console)
    _show_changes(comparison, console)
    _show_bundles(comparison, console)
    _show_cells(comparison, console)
    numbers = [f"[{number}]" for number in range(1, len(comparison.bundles) + 1)]
    _show_scores(comparison.cells, numbers, console)
    if comparison.wheels:
        are_same = all(wheel.same for wheel in comparison.wheels)
        console.print(plain(comparison.wheels_sentence, "" if are_same else "yellow"))
    verdict = plain(comparison.result.capitalize(), f"bold {_STYLES[comparison.result]}")
    console.print(verdict + plain(f": {comparison.conclusion}."))


def show_rerun_comparison(compared: "RerunComparison", console: Console) -> None:
    """Show what a rerun's own bundle says of its original."""
    if compared.across:
        _show_platforms(compared.across, "", console)
    heading = plain(
        f"Compared with the original: {compared.result}", f"bold {_STYLES[compared.result]}"
    )
    console.print(heading + plain(f"; of the cells, {compared.counts}"))
    for each in compared.cells:
        if each.result != "same" and not compared.across:
            result = plain(f"  {each.result:13}", _STYLES[each.result])
            console.print(result + plain(f"{each.cell}: {short_list(each.differences)}"))
    _show_scores(compared.cells, ["original", "rerun"], console)


def _show_platforms(across: PlatformComparison, which: str, console: Console) -> None:
    style = {"agree": "green", "unknown": "yellow", "differ": "red"}[across.outcomes]
    console.print(plain(across.headline, f"bold {style}") + plain(which))
    for words, names in across.lines():
        console.print(plain(f"  {words}{names}"))


def _show_scores(cells: list[CellComparison], bundles: list[str], console: Console) -> None:
    if rows := score_table(cells):
        rows.insert(0, ["cell", "score", *bundles, "tolerance"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for number, row in enumerate(rows):
            line = "  ".join(map(str.ljust, row, widths)).rstrip()
            console.print(plain(f"  {line}", "" if number else "bold"))


def _show_changes(comparison: "api.BundleComparison", console: Console) -> None:
    for changes in comparison.changes:
        first, other = comparison.bundles[0], comparison.bundles[changes.bundle]
        console.print(plain(f"From {first.path} to {other.path}:", "bold"))
        for kind, heading, names in changes.lines():
            style = "red" if kind == NEWLY_FAILING else ""
            console.print(plain(f"  {heading}: ", style) + plain(names))
        console.print()


def _show_bundles(comparison: "api.BundleComparison", console: Console) -> None:
    for number, bundle in enumerate(comparison.bundles, 1):
        console.print(
            plain(f"[{number}] {bundle.path}", "bold") + plain(f"  signed by {bundle.signer}")
        )
        for warning in bundle.warnings:
            console.print(plain(f"    {warning}", "yellow"))
    for note in comparison.notes:
        console.print(plain(note, "yellow"))


def _show_cells(comparison: "api.BundleComparison", console: Console) -> None:
    for each in comparison.cells:
        console.print(plain(f"{each.result:13}", _STYLES[each.result]) + plain(str(each.cell)))
        remarks = [remark for remark in each.remarks if not _is_summed_up(remark, comparison)]
        for remark in remarks[:_MOST_REMARKS]:
            finding = remark.finding
            which = " -> ".join(f"[{index + 1}]" for index in remark.bundles)
            what = f"{finding.kind} {finding.name}".strip()
            console.print(plain(f"  {which} {what}: {finding.summary}"))
            for line in finding.detail:
                console.print(plain(f"      {line}", {"-": "red", "+": "green"}.get(line[0], "")))
        if (rest := len(remarks) - _MOST_REMARKS) > 0:
            console.print(plain(f"  ... and {rest:,} more, which compare --json lists"))


def _is_summed_up(remark: Remark, comparison: "api.BundleComparison") -> bool:
    """Whether the lines on platforms, packages and sources have explained this field already."""
    field = remark.finding.name if remark.finding.kind == "field" else ""
    across = comparison.platforms.get((remark.bundles[0], remark.bundles[-1]))
    across = across or comparison.platforms.get((remark.bundles[-1], remark.bundles[0]))
    if across and field not in ("", *across.other_fields):
        return True
    return any(
        each.packages if field == "image" else each.sources and _OF_SOURCES.fullmatch(field)
        for each in comparison.changes
        if remark.bundles == (0, each.bundle)
    )
