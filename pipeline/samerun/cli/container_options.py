"""The options of the commands that start containers."""

from contextlib import suppress
from typing import Annotated, Any, Literal

import typer

from samerun import api
from samerun.cli.bars import Bars
from samerun.errors import SamerunError

_PUNCTUATION = str.maketrans("", "", "._-")

RuntimeOption = Annotated[
    api.RuntimeName | None,
    typer.Option(
        metavar="docker|podman|bubblewrap",
        envvar="SAMERUN_RUNTIME",
        case_sensitive=False,
        help="What runs the containers. By default SAMERUN_RUNTIME; without that, the strongest "
        "that works for release, rerun and audit, and the fastest for other commands.",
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


def plan_option(key: Literal["python", "snapshots", "checks"], help: str) -> Any:
    """An option that names one of these in the plan. A shell completes it if the plan is valid."""

    def complete(ctx: typer.Context) -> list[str]:
        with suppress(SamerunError, OSError):
            names = getattr(api.read_plan(ctx.params.get("plan") or api.DEFAULT_PLAN), key)
            # A shell may evaluate what it is offered, and a cloned plan may name anything.
            return [name for name in names if name.translate(_PUNCTUATION).isalnum()]
        return []

    metavar = "VERSION" if key == "python" else "NAME"
    return typer.Option(metavar=metavar, help=help, autocompletion=complete)
