"""The command `samerun rerun`."""

from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.comparison import show_comparison
from samerun.cli.table import report_results
from samerun.cli.terminal import err, out, plain

EXAMPLES = """
samerun rerun bundle.zip --trust theirs.pub
samerun rerun bundle.zip --trust theirs.pub --git released=../their-clone
"""


def rerun(
    bundle: shared.BundlePath,
    trust: shared.Trust = None,
    key: shared.KeyFile = None,
    output: shared.Output = None,
    git: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SNAPSHOT=URL", help="Where to clone a git snapshot from. Repeatable."
        ),
    ] = None,
    route: Annotated[
        list[str] | None,
        typer.Option(metavar="ROUTE=URL", help="Where a model route's requests go. Repeatable."),
    ] = None,
    route_key: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROUTE=VARIABLE",
            help="The environment variable that holds a route's key. Repeatable.",
        ),
    ] = None,
    allow_downloads: shared.AllowDownloads = False,
    runtime: shared.RuntimeChoice = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
    as_json: shared.AsJson = False,
) -> None:
    """Run a bundle's checks again, and compare the results.

    The bundle is verified first. Your own results go into a second bundle, signed with your key.
    """
    results = api.rerun(
        bundle,
        trust or [],
        key=key,
        output=output,
        repositories=shared.pairs("--git", "SNAPSHOT=URL", git),
        routes=shared.pairs("--route", "ROUTE=URL", route),
        route_keys=shared.pairs("--route-key", "ROUTE=VARIABLE", route_key),
        consent=shared.consent(False, allow_downloads),
        options=shared.api_options(runtime, jobs, scheduler),
    )
    report_results(results, as_json)
    console = err if as_json else out
    console.print(plain(f"Wrote {results.bundle}."))
    show_comparison(results.comparison, console)
    raise typer.Exit(results.comparison.exit_status)
