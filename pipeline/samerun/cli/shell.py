"""samerun shell"""

from typing import Annotated

import typer

from samerun.cli.options import DEFAULT_PLAN, PlanFile, Runtime, options


def shell(
    plan: PlanFile = DEFAULT_PLAN,
    python: Annotated[str | None, typer.Option(metavar="V")] = None,
    snapshot: Annotated[str | None, typer.Option(metavar="S")] = None,
    check: Annotated[str | None, typer.Option(metavar="C")] = None,
    runtime: Runtime = None,
) -> None:
    """Open bash in the container of the first cell that fits the options."""
    from samerun import api

    selection = api.Selection(
        python=[python] if python else (),
        snapshots=[snapshot] if snapshot else (),
        checks=[check] if check else (),
    )
    raise typer.Exit(api.shell(plan, selection=selection, options=options(runtime, None)))
