"""The command `samerun init`."""

from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.terminal import err, out, plain
from samerun.core.text import command_line


def init(
    plan: shared.PlanFile = api.DEFAULT_PLAN,
    python: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VERSION",
            help="A Python to test on. Repeatable; by default those that the project supports.",
        ),
    ] = None,
) -> None:
    """Write a first plan, samerun.toml, for your project.

    A plan names the Pythons, the snapshots of the code, and the checks to run on them.
    """
    draft = api.init(plan, python=python or ())
    for note in draft.notes:
        err.print(plain(note, "yellow"))
    out.print(plain(f"Wrote {plan}, for Python {', '.join(draft.python)}."))
    run, release = (command_line(each, plan) for each in ("run", "release"))
    out.print(plain(f"Read it, then `{run}` or `{release}`."))
