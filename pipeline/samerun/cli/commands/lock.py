"""The command `samerun lock`."""

from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.container_options import Jobs, RuntimeOption, api_options
from samerun.cli.output import print_json
from samerun.cli.terminal import out, plain


def lock(
    plan: shared.PlanFile = api.DEFAULT_PLAN,
    update: Annotated[
        bool,
        typer.Option("--update", help="Ignore the existing pins, and take the newest packages."),
    ] = False,
    allow_downloads: shared.AllowDownloads = False,
    allow_git: shared.AllowGit = None,
    allow_path: shared.AllowPath = None,
    runtime: RuntimeOption = None,
    jobs: Jobs = None,
    as_json: shared.AsJson = False,
) -> None:
    """Pin every package and snapshot by hash.

    This writes two lock files, in samerun.lock/ beside the plan. Commit them.
    """
    consent = shared.consent(False, allow_downloads, allow_git, allow_path)
    locks = api.lock(plan, update=update, consent=consent, options=api_options(runtime, jobs))
    paths = [str(path) for path in locks]
    if as_json:
        print_json({"format": 1, "locks": paths})
    else:
        out.print(plain(f"Wrote {' and '.join(paths)}."))
