"""The command `samerun shell`."""

from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.container_options import RuntimeOption, api_options, plan_option


def shell(
    plan: shared.PlanFile = api.DEFAULT_PLAN,
    python: Annotated[str | None, plan_option("python", "Use this Python.")] = None,
    snapshot: Annotated[str | None, plan_option("snapshots", "Use this snapshot.")] = None,
    check: Annotated[str | None, plan_option("checks", "Use this check.")] = None,
    allow_downloads: shared.AllowDownloads = False,
    allow_git: shared.AllowGit = None,
    allow_path: shared.AllowPath = None,
    runtime: RuntimeOption = None,
) -> None:
    """Open bash in the container in which a check runs.

    The shell opens in the first cell of the plan that fits the options. Nothing in it is kept.
    """
    selection = api.Selection(python or (), snapshot or (), check or ())
    consent = shared.consent(False, allow_downloads, allow_git, allow_path)
    options = api_options(runtime)
    raise typer.Exit(api.shell(plan, selection=selection, consent=consent, options=options))
