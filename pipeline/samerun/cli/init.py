"""samerun init"""

from typing import Annotated

import typer

from samerun.cli.options import DEFAULT_PLAN, PlanFile


def init(
    plan: PlanFile = DEFAULT_PLAN,
    python: Annotated[
        list[str] | None,
        typer.Option(metavar="V", help="Repeatable; by default those that the project supports."),
    ] = None,
) -> None:
    """Write a plan for the project in the plan's folder."""
    from samerun.cli.terminal import err, out, plain
    from samerun.init.write import write_plan
    from samerun.project import Project

    draft = write_plan(plan, python or ())
    for note in draft.notes:
        err.print(plain(note, "yellow"))
    project = Project(plan)
    out.print(plain(f"Wrote {plan}, for Python {', '.join(draft.python)}."))
    out.print(plain(f"Read it, then `{project.command('run')}` or `{project.command('release')}`."))
