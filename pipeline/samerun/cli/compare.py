"""samerun compare"""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from samerun.cli.bundles import AsJson, Trust
from samerun.errors import Exit, Refused, SamerunError

if TYPE_CHECKING:
    from rich.console import Console

    from samerun.attest.signatures import PublicKey
    from samerun.trust.compare import Comparison
    from samerun.trust.verify import Verified

_MOST_REMARKS = 20
_STYLES = {"same": "green", "unknown": "yellow", "different": "red", "incomparable": "red"}


def compare(
    bundles: Annotated[
        list[Path], typer.Argument(metavar="BUNDLE BUNDLE...", help="ZIP files or folders.")
    ],
    trust: Trust = None,
    threshold: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many trusted keys must agree.")
    ] = 2,
    as_json: AsJson = False,
) -> None:
    """Compare bundles cell by cell, and count the keys that agree."""
    from samerun.attest.keys import load_trusted_keys
    from samerun.cli.terminal import out, print_json

    if len(bundles) < 2:
        raise SamerunError("compare needs two bundles or more.", "samerun rerun makes a second.")
    trusted = load_trusted_keys(trust or [])
    if not as_json:
        raise typer.Exit(compare_bundles(bundles, trusted, threshold, out)[0])
    outcome = _compare(bundles, trusted, threshold)
    print_json(_document(outcome))
    raise typer.Exit(outcome.comparison.exit_status)


def compare_bundles(
    paths: Sequence[Path], trusted: Sequence["PublicKey"], threshold: int | None, console: "Console"
) -> tuple[Exit, dict[str, object]]:
    """Also returns the JSON form. With no threshold, every bundle must be authentic."""
    outcome = _compare(paths, trusted, threshold)
    _show_bundles(outcome, console)
    _show_cells(outcome.comparison, console)
    _show_conclusion(outcome, console)
    return outcome.comparison.exit_status, _document(outcome)


@dataclass(frozen=True)
class _Outcome:
    counted: list["Verified"]
    refused: dict[str, str]  # by path: why
    comparison: "Comparison"


def _compare(
    paths: Sequence[Path], trusted: Sequence["PublicKey"], threshold: int | None
) -> _Outcome:
    from samerun.bundle.reader import open_bundle
    from samerun.trust.compare import compare as compare_verified
    from samerun.trust.verify import verify

    counted, refused = [], {}
    with ExitStack() as stack:
        for path in paths:
            try:
                counted.append(verify(stack.enter_context(open_bundle(path)), trusted))
            except Refused as error:
                if threshold is None or not trusted:
                    raise
                refused[str(path)] = error.problem
        return _Outcome(counted, refused, compare_verified(counted, threshold))


def _document(outcome: _Outcome) -> dict[str, object]:
    from samerun.bundle.cautions import cautions

    comparison = outcome.comparison
    return {
        "format": 1,
        "result": comparison.result,
        "keys": comparison.keys,
        "threshold": comparison.threshold,
        "bundles": [
            {
                "path": bundle.label,
                "signer": bundle.signer.fingerprint,
                "as_expected": bundle.as_expected,
                "ignored": bundle.ignored,
                "warnings": cautions(bundle),
            }
            for bundle in outcome.counted
        ],
        "refused": [{"path": path, "problem": why} for path, why in outcome.refused.items()],
        "cells": [
            each.cell._asdict()
            | {
                "result": each.result,
                "findings": [asdict(r.finding) | {"bundles": r.bundles} for r in each.remarks],
            }
            for each in comparison.cells
        ],
    }


def _show_bundles(outcome: _Outcome, console: "Console") -> None:
    from samerun.bundle.cautions import cautions
    from samerun.cli.terminal import plain

    for number, bundle in enumerate(outcome.counted, 1):
        console.print(plain(f"[{number}] {bundle.label}", "bold") + plain(f"  {bundle.signer}"))
        for caution in cautions(bundle):
            console.print(plain(f"    {caution}", "yellow"))
    for problem in outcome.refused.values():
        console.print(plain(f"Untrusted, so it counts neither way: {problem}", "yellow"))


def _show_cells(comparison: "Comparison", console: "Console") -> None:
    from samerun.cli.terminal import plain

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


def _show_conclusion(outcome: _Outcome, console: "Console") -> None:
    from samerun.cli.terminal import plain

    comparison = outcome.comparison
    counts = Counter(each.result for each in comparison.cells)
    if counts.keys() == {"same"}:
        claim = "1 key claims" if comparison.keys == 1 else f"{comparison.keys} keys claim"
        words = f"{claim} the same verdict in every cell"
        if any(each.attributed for each in outcome.counted[0].cells.values()):
            words += " (with model routes: the same behaviour and outcomes)"
        if not outcome.counted[0].as_expected:
            words += ", though not every verdict is as the plan declares"
        if not comparison.threshold_met:
            words += f", but the threshold is {comparison.threshold}"
    else:
        cells = ", ".join(f"{count} {result}" for result, count in counts.items())
        words = f"of the cells, {cells}" if cells else "no bundle is authentic"
    verdict = plain(comparison.result.capitalize(), f"bold {_STYLES[comparison.result]}")
    console.print(verdict + plain(f": {words}."))
