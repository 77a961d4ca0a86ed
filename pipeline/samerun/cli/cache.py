"""samerun cache"""

from typing import Annotated

import typer

from samerun.cli.bundles import AsJson
from samerun.cli.options import Runtime
from samerun.errors import SamerunError


def cache(
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove it; it can all be made again.")
    ] = False,
    unused_days: Annotated[
        float | None,
        typer.Option(min=0, metavar="N", help="Prune only what was not used for N days."),
    ] = None,
    runtime: Runtime = None,
    as_json: AsJson = False,
) -> None:
    """Show what samerun keeps on this machine, its Docker images included."""
    from samerun import housekeeping
    from samerun.cache import cache_folder
    from samerun.cli.terminal import out, plain, print_json

    root = cache_folder()
    if prune:
        housekeeping.prune(root, unused_days, runtime)
    elif unused_days is not None:
        raise SamerunError("--unused-days goes with --prune.", "Add --prune.")
    parts = housekeeping.usage(root, runtime)
    if as_json:
        print_json({"format": 1, "folder": str(root), "parts": [vars(part) for part in parts]})
        return
    out.print(plain(str(root), "bold"))
    for part in parts:
        out.print(plain(f"{part.size / 2**20:10,.1f} MiB {part.entries:6,}  {part.what}"))
