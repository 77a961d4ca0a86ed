"""The command `samerun shell`."""

from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.completion import names_in_plan
from samerun.cli.container_options import RuntimeChoice, api_options

EXAMPLES = """
samerun shell
samerun shell --python 3.12 --snapshot current
"""


def shell(
    plan: shared.PlanFile = api.DEFAULT_PLAN,
    python: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", help="Use this Python.", autocompletion=names_in_plan("python")
        ),
    ] = None,
    snapshot: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Use this snapshot.", autocompletion=names_in_plan("snapshots")
        ),
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Use this check.", autocompletion=names_in_plan("checks")
        ),
    ] = None,
    allow_downloads: shared.AllowDownloads = False,
    runtime: RuntimeChoice = None,
) -> None:
    """Open bash in the container in which a check runs.

    The shell opens in the first cell of the plan that fits the options. Nothing in it is kept.
    """
    selection = api.Selection(
        python=[python] if python else (),
        snapshots=[snapshot] if snapshot else (),
        checks=[check] if check else (),
    )
    consent, options = shared.consent(False, allow_downloads), api_options(runtime)
    raise typer.Exit(api.shell(plan, selection=selection, consent=consent, options=options))
