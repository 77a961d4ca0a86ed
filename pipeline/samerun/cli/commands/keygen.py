"""The command `samerun keygen`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from samerun import api
from samerun.cli.terminal import err, out, plain


def keygen(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="Where the private key goes. FILE.pub is its public half."
        ),
    ],
    show: Annotated[
        bool,
        typer.Option(
            "--show", help="Write nothing, and print the public half of FILE in PEM form."
        ),
    ] = False,
) -> None:
    """Make a key for signing bundles.

    The key is Ed25519. If SAMERUN_KEY_PASSPHRASE is set, the key is encrypted with it.
    """
    public = api.keygen(path, show=show)
    if show:
        sys.stdout.write(public.pem)
        err.print(plain(str(public)))
        return
    out.print(plain(str(public)))
    out.print(plain(f"Keep {path} secret. Give {path}.pub to those who check your bundles."))
