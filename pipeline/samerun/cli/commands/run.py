"""The command `samerun run`."""

from functools import partial
from typing import Annotated, Any

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.bars import Bars
from samerun.cli.container_options import Jobs, RuntimeOption, Scheduler, plan_option
from samerun.cli.encoding import as_typed
from samerun.cli.table import report_results
from samerun.cli.watching import WatchBars, report_each_run


def run(
    pytest_arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- ARGUMENTS]",
            help="More arguments for the pytest checks, or for the one command that is selected.",
        ),
    ] = None,
    plan: shared.PlanFile = api.DEFAULT_PLAN,
    python: Annotated[
        list[str] | None, plan_option("python", "Only this Python. Repeatable.")
    ] = None,
    snapshot: Annotated[
        list[str] | None, plan_option("snapshots", "Only this snapshot. Repeatable.")
    ] = None,
    check: Annotated[
        list[str] | None, plan_option("checks", "Only this check. Repeatable.")
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Execute every cell, and reuse no result or answer.")
    ] = False,
    assume_unchanged: Annotated[
        bool,
        typer.Option(
            "--assume-unchanged",
            help="Also reuse a result under 48 hours old when samerun cannot tell whether it "
            "still counts, such as one from a model with no fixed version.",
        ),
    ] = False,
    replay: Annotated[
        bool,
        typer.Option(
            "--replay", help="Answer model requests from the last recording, and send none."
        ),
    ] = False,
    allow_routes: shared.AllowRoutes = False,
    allow_downloads: shared.AllowDownloads = False,
    allow_git: shared.AllowGit = None,
    allow_path: shared.AllowPath = None,
    locked: Annotated[
        bool, typer.Option("--locked", help="Stop if the locks are stale, and do not update them.")
    ] = False,
    no_expect: Annotated[
        bool,
        typer.Option("--no-expect", help="Count every failure, even one that the plan declares."),
    ] = False,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Stop every cell at the first unexpected result.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Run again at each save, until Ctrl-C.")
    ] = False,
    write: Annotated[
        bool,
        typer.Option(
            "--write",
            help="Copy the files that a check changed or made back into the project, as for a "
            "formatter or --snapshot-update.",
        ),
    ] = False,
    junit: shared.Junit = None,
    markdown: shared.Markdown = None,
    runtime: RuntimeOption = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: shared.AsJson = False,
) -> None:
    """Run the plan's checks, and reuse unchanged results.

    Each check runs on each snapshot with each Python. One such combination is a cell.
    """
    arguments = tuple(map(as_typed, pytest_arguments or ()))
    selection = api.Selection(
        python or (), snapshot or (), check or (), no_expect, arguments, fail_fast
    )
    shared_arguments: dict[str, Any] = {
        "selection": selection,
        "reuse": api.ReusePolicy(fresh, assume_unchanged, replay=replay),
        "consent": shared.consent(allow_routes, allow_downloads, allow_git, allow_path),
        "locked": locked,
        "write": write,
        "junit": junit,
        "markdown": markdown,
    }
    bars = (WatchBars if watch else Bars).for_run(selection, as_json)
    options = api.Options(runtime, jobs, bars, scheduler)
    if watch:
        runs = partial(api.watch, plan, options=options, **shared_arguments)
        report_each_run(runs, bars, plan, as_json)
        return

    def report(results: "api.Results") -> None:
        report_results(results, as_json, plan, bars.tracebacks)

    results = api.run(plan, options=options, on_results=report, **shared_arguments)
    raise typer.Exit(results.exit_status)
