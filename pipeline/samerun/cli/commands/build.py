"""The command `samerun build`."""

from pathlib import Path
from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.container_options import Jobs, RuntimeOption, api_options
from samerun.cli.output import print_json
from samerun.cli.terminal import out, plain
from samerun.core.text import short_list


def build(
    plan: shared.PlanFile = api.DEFAULT_PLAN,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Also write each image here, as an OCI archive."),
    ] = None,
    allow_downloads: shared.AllowDownloads = False,
    allow_git: shared.AllowGit = None,
    allow_path: shared.AllowPath = None,
    runtime: RuntimeOption = None,
    jobs: Jobs = None,
    as_json: shared.AsJson = False,
) -> None:
    """Build the container images from the locks.

    `run` and `release` build them too, so you need this only to export or prepare images.
    """
    consent = shared.consent(False, allow_downloads, allow_git, allow_path)
    images = api.build(plan, output=output, consent=consent, options=api_options(runtime, jobs))
    if as_json:
        rows = [vars(image) | {"archive": image.archive and str(image.archive)} for image in images]
        print_json({"format": 1, "images": rows})
        return
    for image in images:
        out.print(
            plain(f"{image.python} {image.platform}  {image.digest}  {short_list(image.snapshots)}")
        )
        if image.archive:
            out.print(plain(f"  {image.archive}"))
