"""The command `samerun release`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from samerun import api
from samerun.cli import shared
from samerun.cli.bars import Bars
from samerun.cli.container_options import Jobs, RuntimeOption, Scheduler
from samerun.cli.failures import Tracebacks
from samerun.cli.table import report_results
from samerun.cli.terminal import err, out, plain
from samerun.errors import SamerunError
from samerun.reporting.distributions import describe_tested


def release(
    plan: shared.PlanFile = api.DEFAULT_PLAN,
    key: shared.KeyFile = None,
    sigstore: shared.Sigstore = False,
    sigstore_config: shared.SigstoreConfig = None,
    output: shared.Output = None,
    dist: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="If every cell is as expected, also write the sdists and wheels to upload into "
            "this folder, which holds nothing else.",
        ),
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Add every package, so that a rerun needs no network.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Ask the models anew, and resume no kept answer.")
    ] = False,
    allow_routes: shared.AllowRoutes = False,
    allow_downloads: shared.AllowDownloads = False,
    allow_git: shared.AllowGit = None,
    allow_path: shared.AllowPath = None,
    junit: shared.Junit = None,
    markdown: shared.Markdown = None,
    runtime: RuntimeOption = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: shared.AsJson = False,
) -> None:
    """Run every check, and write the results to a signed bundle.

    The bundle is a ZIP file with all that someone else needs to verify and rerun the results.
    """
    bars = Bars(tracebacks=Tracebacks(as_json))
    results = api.release(
        plan,
        key=key,
        sigstore=sigstore,
        sigstore_config=sigstore_config,
        output=output,
        dist=dist,
        full=full,
        fresh=fresh,
        consent=shared.consent(allow_routes, allow_downloads, allow_git, allow_path),
        junit=junit,
        markdown=markdown,
        options=api.Options(runtime, jobs, bars, scheduler),
    )
    report_results(results, as_json, plan, bars.tracebacks)
    if not results.bundle:
        raise SamerunError("No bundle was written, since a cell is in error.", "Its log says why.")
    # Forward slashes need no quotes, on which Windows' shells disagree.
    trust = ["--trust", results.public_key.as_posix() if results.public_key else "KEY.pub"]
    if results.signer and isinstance(who := results.signer.credential, api.SigstoreIdentity):
        trust = ["--identity", who.identity, "--issuer", who.issuer]
        if sigstore_config:
            trust += ["--sigstore-config", sigstore_config.as_posix()]
    check = shlex.join(["samerun", "verify", results.bundle.as_posix(), *trust])
    console = err if as_json else out
    console.print(plain(f"Wrote {results.bundle}. To check it: {check}"))
    if results.dist:
        _show_uploads(results, console)
    elif dist:
        console.print(plain(f"Nothing was written to {dist}, since a cell is unexpected.", "red"))
    raise typer.Exit(results.exit_status)


def _show_uploads(results: "api.Results", console: Console) -> None:
    console.print(plain(f"Wrote the files to upload into {results.dist}:"))
    width = max(len(found.file) for found in results.distributions)
    for found in results.distributions:
        line = f"  {found.file:{width}}  {describe_tested(found)}"
        console.print(plain(line, "" if found.cells else "yellow"))
