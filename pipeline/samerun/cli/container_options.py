"""The options of the commands that start containers."""

from typing import Annotated

import typer

from samerun import api
from samerun.cli.bars import Bars

RuntimeChoice = Annotated[
    api.RuntimeName | None,
    typer.Option(
        metavar="docker|podman|bubblewrap",
        envvar="SAMERUN_RUNTIME",
        case_sensitive=False,
        help="What runs the containers. By default SAMERUN_RUNTIME; without that, the strongest "
        "that works for release and rerun, and the fastest for other commands.",
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Run N containers at once; by default one for each core."
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Execute the cells on this Dask cluster.")
]


def api_options(
    runtime: api.RuntimeName | None, jobs: int | None = None, scheduler: str | None = None
) -> api.Options:
    return api.Options(runtime, jobs, Bars(), scheduler)
