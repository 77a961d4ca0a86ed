"""The command `samerun unpack`."""

from pathlib import Path
from typing import Annotated

import typer

from samerun import api
from samerun.cli import shared
from samerun.cli.container_options import api_options
from samerun.cli.terminal import out, plain


def unpack(
    bundle: shared.BundlePath,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    trust: shared.Trust = None,
    identity: shared.Identity = None,
    issuer: shared.Issuer = None,
    sigstore_config: shared.SigstoreConfig = None,
    git: shared.Repositories = None,
) -> None:
    """Turn a bundle into a folder in which run and shell work.

    The bundle is checked first. Its code runs only in containers, on the strongest runtime.
    """
    repositories = shared.pairs("--git", "NAME=URL", git)
    plan = api.unpack(
        bundle,
        folder,
        shared.trusted(trust, identity, issuer),
        sigstore_config=sigstore_config,
        repositories=repositories,
        options=api_options(None),
    )
    routed = [check for check in api.read_plan(plan).checks.values() if check.routes]
    can_replay = routed and all(check.record for check in routed)
    run = "samerun run --replay" if can_replay else "samerun run"
    out.print(plain(f"Wrote {folder}. Next, in that folder: {run}"))
