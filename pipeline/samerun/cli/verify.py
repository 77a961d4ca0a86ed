"""samerun verify"""

from typing import TYPE_CHECKING

import typer

from samerun.cli.bundles import AsJson, BundlePath, Trust
from samerun.errors import Exit, Refused

if TYPE_CHECKING:
    from samerun.trust.verify import Verified

_STYLES = {"passed": "green", "expected": "magenta", "unexpected": "bold red", "error": "yellow"}


def verify(bundle: BundlePath, trust: Trust = None, as_json: AsJson = False) -> None:
    """Check, offline, that a bundle is authentic and that every cell is as declared."""
    from samerun.attest.keys import load_trusted_keys
    from samerun.bundle.reader import open_bundle
    from samerun.cli.terminal import print_json
    from samerun.trust.verify import verify as verify_bundle

    trusted = load_trusted_keys(trust or [])
    try:
        with open_bundle(bundle) as opened:
            verified = verify_bundle(opened, trusted)
    except Refused as error:
        if as_json:
            print_json(
                {"format": 1, "authentic": False, "as_expected": None, "problem": error.problem}
            )
        raise
    if as_json:
        print_json(_document(verified))
    else:
        _show(verified)
    raise typer.Exit(Exit.OK if verified.as_expected else Exit.DISAGREES)


def _document(verified: "Verified") -> dict[str, object]:
    from samerun.bundle.cautions import cautions

    return {
        "format": 1,
        "authentic": True,
        "as_expected": verified.as_expected,
        "name": verified.release.name,
        "signer": verified.signer.fingerprint,
        "sums_digest": verified.sums_digest,
        "rerun_of": verified.release.rerun_of,
        "full": verified.full,
        "ignored": verified.ignored,
        "warnings": cautions(verified),
        "cells": [
            cell._asdict()
            | {
                "image": result.image.digest,
                "status": result.status,
                "verdict_digest": result.record.verdict,
            }
            for cell, result in verified.cells.items()
        ],
    }


def _show(verified: "Verified") -> None:
    from samerun.bundle.cautions import cautions
    from samerun.bundle.summary import describe_snapshot, summarise
    from samerun.cli.terminal import out, plain
    from samerun.text import some

    plan = verified.experiment.plan
    claim = f" claims: {' '.join(plan.claim.split())}" if plan.claim else ""
    out.print(plain(plan.name, "bold") + plain(claim))
    labels = {
        cell: f"{cell} ({describe_snapshot(plan, cell.snapshot, result.source)})"
        for cell, result in verified.cells.items()
    }
    width = max(map(len, labels.values()))
    for cell, result in verified.cells.items():
        summary = summarise(result)
        out.print(plain(f"  {labels[cell]:{width}}  ") + plain(str(summary), _STYLES[summary.look]))
        if result.judgement and result.judgement.misattributed:
            out.print(plain(f"    {result.judgement.misattributed}"))
        if result.judgement and result.judgement.surprises:
            surprises = (f"{test} ({how})" for test, how in result.judgement.surprises.items())
            out.print(plain(f"    {some(surprises)}"))
        elif result.record.error:
            out.print(plain(f"    {result.record.error}"))

    if verified.release.rerun_of:
        out.print(plain(f"It is a rerun of the bundle {verified.release.rerun_of}."))
    if verified.ignored:
        out.print(plain(f"Not signed, and not read: {some(verified.ignored, most=20)}"))
    for caution in cautions(verified):
        out.print(plain(caution, "yellow"))
    out.print(plain("Authentic: yes", "bold green") + plain(f", signed by the {verified.signer}"))
    held = sum(result.status == "as-expected" for result in verified.cells.values())
    word, style = ("yes", "bold green") if verified.as_expected else ("no", "bold red")
    cells = f", {held} of {len(verified.cells)} cells as declared"
    out.print(plain(f"As expected: {word}", style) + plain(cells))
