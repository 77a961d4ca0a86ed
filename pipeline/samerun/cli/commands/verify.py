"""The command `samerun verify`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.output import print_json, print_line
from samerun.core.text import short_list
from samerun.errors import Refused
from samerun.reporting.descriptions import (
    describe_scores,
    describe_snapshot,
    describe_state,
    summarise,
)
from samerun.reporting.distributions import built_elsewhere, describe_built_elsewhere

_STYLES = {"passed": "green", "expected": "magenta", "unexpected": "bold red", "error": "yellow"}


def verify(
    bundle: shared.BundlePath,
    trust: shared.Trust = None,
    identity: shared.Identity = None,
    issuer: shared.Issuer = None,
    sigstore_config: shared.SigstoreConfig = None,
    file: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE...",
            help="Also require that each of these is a wheel that the cells tested, or the sdist "
            "that it was built from. Put it after BUNDLE.",
        ),
    ] = None,
    in_toto: Annotated[
        bool,
        typer.Option(
            "--in-toto",
            help="Once samerun has accepted the bundle, also show what in-toto's own verifier "
            "says of it. That does not change the exit status.",
        ),
    ] = False,
    as_json: shared.AsJson = False,
) -> None:
    """Check that a bundle is authentic, and show its results.

    This needs no network and runs nothing from the bundle. It exits with 0 only if someone whom
    you trust signed the bundle and every cell is as its plan declares.
    """
    try:
        verified = api.verify(
            bundle,
            shared.trusted(trust, identity, issuer),
            sigstore_config=sigstore_config,
            files=file or None,
            in_toto=in_toto,
        )
    except Refused as error:
        if as_json:
            print_json(
                {"format": 1, "authentic": False, "as_expected": None, "problem": error.problem}
            )
        raise
    if as_json:
        print_json(verified.document())
    else:
        _show(verified)
    raise typer.Exit(verified.exit_status)


def _show_files(files: Sequence[api.CheckedFile]) -> None:
    tested = sum(file.is_tested for file in files)
    word, style = ("yes", "bold green") if tested == len(files) else ("no", "bold red")
    print_line((f"Files tested: {word}", style), f", {tested} of {len(files)}")
    for file in files:
        print_line((f"  {file.path}: {file.reason}", "" if file.is_tested else "red"))


def _show(verified: api.Verification) -> None:
    plan = verified.plan
    claim = f" claims: {' '.join(plan.claim.split())}" if plan.claim else ""
    print_line((plan.name, "bold"), claim)
    labels = [
        f"{each.cell} ({describe_snapshot(plan, each.cell.snapshot, each.source)})"
        for each in verified.cells
    ]
    width = max(map(len, labels))
    for label, result in zip(labels, verified.cells, strict=True):
        summary = summarise(result)
        print_line(f"  {label:{width}}  ", (str(summary), _STYLES[summary.tone]))
        for words in describe_scores(result.verdict):
            print_line(f"    {words}")
        if result.judgement and result.judgement.misattributed:
            print_line(f"    {result.judgement.misattributed}")
        if result.judgement and result.judgement.surprises:
            surprises = (f"{test} ({how})" for test, how in result.judgement.surprises.items())
            print_line(f"    {short_list(surprises)}")
        elif result.record.error:
            print_line(f"    {result.record.error}")

    for name, state in verified.snapshots.items():
        words = (
            f"The snapshot {name}: {describe_state(plan, name, state, bool(verified.rerun_of))}."
        )
        print_line((words, "yellow" if state.edited else ""))
    for name, wheels in built_elsewhere(verified.distributions).items():
        print_line((f"The snapshot {name}: {describe_built_elsewhere(wheels)}.", "yellow"))
        for wheel in wheels:
            if not wheel.cells:
                print_line(f"  not tested: {wheel.file}")
    if verified.rerun_of:
        print_line(f"It is a rerun of the bundle {verified.rerun_of}.")
    if verified.ignored:
        print_line(f"Not signed, and not read: {short_list(verified.ignored, most=20)}")
    for warning in verified.warnings:
        print_line((warning, "yellow"))
    print_line(("Authentic: yes", "bold green"), f", signed by {verified.signer}")
    if logged := verified.signer.logged:
        print_line(f"  Sigstore logged the signature at {logged.time:%Y-%m-%d %H:%M:%S} UTC.")
        job = {"repository": logged.repository, "commit": logged.commit}
        for what in filter(job.get, job):
            print_line(f"  The signing job's {what}: {job[what]}")
    held = sum(result.status == "as-expected" for result in verified.cells)
    word, style = ("yes", "bold green") if verified.as_expected else ("no", "bold red")
    cells = f", {held} of {len(verified.cells)} cells as declared"
    print_line((f"As expected: {word}", style), cells)
    if verified.files:
        _show_files(verified.files)
    if verified.compared:
        # These load rich, and only a rerun's bundle needs them.
        from samerun.cli.comparison import show_rerun_comparison  # noqa: PLC0415
        from samerun.cli.terminal import out  # noqa: PLC0415

        show_rerun_comparison(verified.compared, out)
    if verified.in_toto and verified.in_toto.agrees:
        print_line("Second opinion: in-toto-verify accepts the bundle too.")
    elif verified.in_toto:
        doubt = f"in-toto-verify does not confirm the bundle: {verified.in_toto.problem}"
        print_line((f"Second opinion: {doubt}", "bold yellow"))
