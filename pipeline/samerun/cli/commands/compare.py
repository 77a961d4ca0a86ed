"""The command `samerun compare`."""

from pathlib import Path
from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.comparison import show_comparison
from samerun.cli.output import print_json
from samerun.cli.terminal import out


def compare(
    bundles: Annotated[
        list[Path],
        typer.Argument(
            metavar="BUNDLE BUNDLE...", help="Two or more ZIP files or unpacked folders."
        ),
    ],
    trust: shared.Trust = None,
    identity: shared.Identity = None,
    issuer: shared.Issuer = None,
    sigstore_config: shared.SigstoreConfig = None,
    threshold: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="How many trusted people must agree; by default 2."),
    ] = 2,
    markdown: shared.Markdown = None,
    as_json: shared.AsJson = False,
) -> None:
    """Compare bundles, and count the signers who agree.

    Each cell comes out as same, different, unknown or incomparable, with the reason.
    """
    comparison = api.compare(
        bundles,
        shared.trusted(trust, identity, issuer),
        sigstore_config=sigstore_config,
        threshold=threshold,
        markdown=markdown,
    )
    if as_json:
        print_json(comparison.document())
    else:
        show_comparison(comparison, out)
    raise typer.Exit(comparison.exit_status)
