"""The command `samerun rerun`."""

from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.claim import show_claim
from samerun.cli.comparison import show_comparison
from samerun.cli.container_options import Jobs, RuntimeOption, Scheduler, api_options
from samerun.cli.table import report_results
from samerun.cli.terminal import err, out, plain
from samerun.errors import SamerunError


def rerun(
    bundle: shared.BundlePath,
    trust: shared.Trust = None,
    identity: shared.Identity = None,
    issuer: shared.Issuer = None,
    sigstore_config: shared.SigstoreConfig = None,
    key: shared.KeyFile = None,
    sigstore: shared.Sigstore = False,
    output: shared.Output = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="FIX",
            help="See if this fixes the failures: a checkout, a wheel, or a release like "
            "click==8.3.2. It may be of the tested project, or of one of its dependencies.",
        ),
    ] = None,
    git: shared.Repositories = None,
    route: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROUTE=URL",
            help="Send a model route's requests there, and replay no recording. Repeatable.",
        ),
    ] = None,
    route_key: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROUTE=VARIABLE",
            help="The environment variable that holds a route's key. Repeatable.",
        ),
    ] = None,
    allow_downloads: shared.AllowDownloads = False,
    allow_git: shared.AllowGit = None,
    allow_path: shared.AllowPath = None,
    runtime: RuntimeOption = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    markdown: shared.Markdown = None,
    as_json: shared.AsJson = False,
) -> None:
    """Run a bundle's checks again, and compare the results.

    The bundle is verified first. Your own results go into a second bundle, which you sign.
    """
    routes = shared.pairs("--route", "ROUTE=URL", route)
    route_keys = shared.pairs("--route-key", "ROUTE=VARIABLE", route_key)
    consent = shared.consent(False, allow_downloads, allow_git, allow_path)
    console = err if as_json else out
    options = api_options(runtime, jobs, scheduler)
    signers = shared.trusted(trust, identity, issuer)
    repositories = shared.pairs("--git", "NAME=URL", git)
    if against is not None:
        if key or sigstore or output:
            raise SamerunError(
                "With --against, nothing is signed.", "Drop --key, --sigstore and --output."
            )
        tried = api.rerun_against(
            bundle,
            against,
            signers,
            sigstore_config=sigstore_config,
            repositories=repositories,
            routes=routes,
            route_keys=route_keys,
            markdown=markdown,
            consent=consent,
            options=options,
        )
        show_claim(tried.control, console)
        console.print(plain(f"With {against}:" if tried.cells else "Without the fix:", "bold"))
        report_results(tried if tried.cells else tried.control, as_json, document=tried.document())
        console.print(plain(tried.conclusion))
        raise typer.Exit(tried.exit_status)
    results = api.rerun(
        bundle,
        signers,
        key=key,
        sigstore=sigstore,
        sigstore_config=sigstore_config,
        output=output,
        repositories=repositories,
        routes=routes,
        route_keys=route_keys,
        markdown=markdown,
        consent=consent,
        options=options,
    )
    show_claim(results, console)
    report_results(results, as_json)
    console.print(plain(f"Wrote {results.bundle}."))
    show_comparison(results.comparison, console)
    raise typer.Exit(results.comparison.exit_status)
