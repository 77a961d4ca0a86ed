"""Options that the commands which read a plan or run cells share."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from samerun.errors import SamerunError
from samerun.runtime.protocol import RuntimeName

if TYPE_CHECKING:
    from samerun.run.access import Consent, Destination
    from samerun.workbench import Options

DEFAULT_PLAN = Path("samerun.toml")

PlanFile = Annotated[Path, typer.Option("--plan", metavar="FILE", help="The plan.")]
Runtime = Annotated[
    RuntimeName | None,
    typer.Option(
        envvar="SAMERUN_RUNTIME",
        case_sensitive=False,
        help="By default Docker if an engine answers, else bubblewrap.",
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Containers at once; by default one for each core."),
]
Key = Annotated[
    Path | None, typer.Option(metavar="PATH", help="The signing key; by default your personal one.")
]
Output = Annotated[
    Path | None, typer.Option(metavar="X.zip", help="Where the bundle goes; by default into dist/.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Execute cells on this Dask cluster.")
]
Junit = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")
]
Pythons = Annotated[
    list[str] | None, typer.Option("--python", metavar="V", help="Only this Python. Repeatable.")
]
Snapshots = Annotated[
    list[str] | None,
    typer.Option("--snapshot", metavar="S", help="Only this snapshot. Repeatable."),
]
Checks = Annotated[
    list[str] | None, typer.Option("--check", metavar="C", help="Only this check. Repeatable.")
]
AllowRoutes = Annotated[
    bool,
    typer.Option("--allow-routes", help="Use the plan's model addresses and keys without asking."),
]


def consent(allow_routes: bool) -> "Consent":
    from samerun.run.access import Consent

    at_a_terminal = sys.stdin is not None and sys.stdin.isatty()
    return Consent(allow_routes, _ask if at_a_terminal else None)


def _ask(destinations: Sequence["Destination"]) -> bool:
    from samerun.cli.terminal import err, plain

    err.print(plain("The plan's checks would send model requests, which may cost money, to:"))
    for destination in destinations:
        err.print(plain(f"  {destination}", "bold"))
    err.print(plain("Allow that for this plan, now and from now on? [y/N] "), end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def pairs(option: str, shape: str, given: Sequence[str] | None) -> dict[str, str]:
    if any("=" not in each for each in given or ()):
        raise SamerunError(f"{option} takes {shape}.", "Put the name and = before the value.")
    return dict(each.split("=", 1) for each in given or ())


def options(
    runtime: RuntimeName | None, jobs: int | None, scheduler: str | None = None
) -> "Options":
    from samerun.cli.bars import Bars
    from samerun.workbench import Options

    return Options(runtime, jobs, Bars(), scheduler)
