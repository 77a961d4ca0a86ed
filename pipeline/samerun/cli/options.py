"""Options that the commands which read a plan or run cells share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from samerun.runtime.protocol import RuntimeName

if TYPE_CHECKING:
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


def options(runtime: RuntimeName | None, jobs: int | None) -> "Options":
    from samerun.cli.bars import Bars
    from samerun.workbench import Options

    return Options(runtime, jobs, Bars())
