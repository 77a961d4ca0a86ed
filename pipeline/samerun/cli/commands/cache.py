"""The command `samerun cache`."""

from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.container_options import RuntimeOption, api_options
from samerun.cli.output import print_json
from samerun.cli.terminal import out, plain


def cache(
    prune: Annotated[
        bool,
        typer.Option(
            "--prune",
            help="Empty the cache, except for the results of cells with model routes. Later runs "
            "download and build again.",
        ),
    ] = False,
    unused_days: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="N", help="With --prune, remove only what is unused for N days."
        ),
    ] = None,
    runtime: RuntimeOption = None,
    as_json: shared.AsJson = False,
) -> None:
    """Show or empty what samerun keeps on this machine.

    That includes the images that it loaded into Docker or Podman. SAMERUN_CACHE moves the cache's
    folder, and SAMERUN_CACHE_LIMIT sets the size that samerun keeps it within.
    """
    report = api.cache(prune=prune, unused_days=unused_days, options=api_options(runtime))
    if as_json:
        parts = [*map(vars, report.parts)]
        print_json(
            {"format": 1, "folder": str(report.folder), "limit": report.limit, "parts": parts}
        )
        return
    out.print(plain(str(report.folder), "bold"))
    for part in report.parts:
        out.print(plain(f"{part.size / 2**20:10,.1f} MiB {part.entries:6,}  {part.what}"))
    total = sum(part.size for part in report.parts) / 2**20
    out.print(plain(f"{total:10,.1f} MiB in all; the limit is {report.limit / 2**20:,.0f} MiB"))
