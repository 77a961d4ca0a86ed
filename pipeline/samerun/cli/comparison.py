"""Show how bundles compare, for `compare` and `rerun`."""

from collections import Counter

from rich.console import Console

from samerun import api
from samerun.cli.terminal import plain

_MOST_REMARKS = 20
_STYLES = {"same": "green", "unknown": "yellow", "different": "red", "incomparable": "red"}


def show_comparison(comparison: "api.BundleComparison", console: Console) -> None:
    _show_bundles(comparison, console)
    _show_cells(comparison, console)
    _show_conclusion(comparison, console)


def _show_bundles(comparison: "api.BundleComparison", console: Console) -> None:
    for number, bundle in enumerate(comparison.bundles, 1):
        console.print(plain(f"[{number}] {bundle.path}", "bold") + plain(f"  {bundle.signer}"))
        for caution in bundle.warnings:
            console.print(plain(f"    {caution}", "yellow"))
    for problem in comparison.refused.values():
        console.print(plain(f"Untrusted, so it counts neither way: {problem}", "yellow"))


def _show_cells(comparison: "api.BundleComparison", console: Console) -> None:
    for each in comparison.cells:
        console.print(plain(f"{each.result:13}", _STYLES[each.result]) + plain(str(each.cell)))
        for remark in each.remarks[:_MOST_REMARKS]:
            finding = remark.finding
            which = " -> ".join(f"[{index + 1}]" for index in remark.bundles)
            what = f"{finding.kind} {finding.name}".strip()
            console.print(plain(f"  {which} {what}: {finding.summary}"))
            for line in finding.detail:
                console.print(plain(f"      {line}", {"-": "red", "+": "green"}.get(line[0], "")))
        if (rest := len(each.remarks) - _MOST_REMARKS) > 0:
            console.print(plain(f"  ... and {rest:,} more, which compare --json lists"))


def _show_conclusion(comparison: "api.BundleComparison", console: Console) -> None:
    counts = Counter(each.result for each in comparison.cells)
    if counts.keys() == {"same"}:
        claim = "1 key claims" if comparison.keys == 1 else f"{comparison.keys} keys claim"
        words = f"{claim} the same verdict in every cell"
        if any(each.attributed for each in comparison.bundles[0].cells):
            words += " (with model routes: the same behaviour and outcomes)"
        if not comparison.bundles[0].as_expected:
            words += ", though not every verdict is as the plan declares"
        if not comparison.threshold_met:
            words += f", but the threshold is {comparison.threshold}"
    else:
        cells = ", ".join(f"{count} {result}" for result, count in counts.items())
        words = f"of the cells, {cells}" if cells else "no bundle is authentic"
    verdict = plain(comparison.result.capitalize(), f"bold {_STYLES[comparison.result]}")
    console.print(verdict + plain(f": {words}."))
