"""The command `samerun rerun`."""

from typing import Annotated

import typer

from samerun import api
from samerun.cli.comparison import show_comparison
from samerun.cli.options import (
    AsJson,
    BundlePath,
    Jobs,
    KeyFile,
    Output,
    RuntimeChoice,
    Scheduler,
    Trust,
    api_options,
    pairs,
)
from samerun.cli.table import report_results
from samerun.cli.terminal import err, out, plain

EXAMPLES = """
samerun rerun bundle.zip --trust theirs.pub
samerun rerun bundle.zip --trust theirs.pub --git released=../their-clone
"""


def rerun(
    bundle: BundlePath,
    trust: Trust = None,
    key: KeyFile = None,
    output: Output = None,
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
    runtime: RuntimeChoice = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Run a bundle's checks again, and compare the results.

    The bundle is verified first. Your own results go into a second bundle, signed with your key.
    """
    results = api.rerun(
        bundle,
        trust or [],
        key=key,
        output=output,
        repositories=pairs("--git", "SNAPSHOT=URL", git),
        routes=pairs("--route", "ROUTE=URL", route),
        route_keys=pairs("--route-key", "ROUTE=VARIABLE", route_key),
        options=api_options(runtime, jobs, scheduler),
    )
    report_results(results, as_json)
    console = err if as_json else out
    console.print(plain(f"Wrote {results.bundle}."))
    show_comparison(results.comparison, console)
    raise typer.Exit(results.comparison.exit_status)
