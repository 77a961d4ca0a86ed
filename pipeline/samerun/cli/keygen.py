"""samerun keygen"""

import sys
from pathlib import Path
from typing import Annotated

import typer


def keygen(
    path: Annotated[Path, typer.Argument(help="Where the private key goes; PATH.pub is public.")],
    show: Annotated[
        bool, typer.Option("--show", help="Write nothing: print the key at PATH as a public PEM.")
    ] = False,
) -> None:
    """Make an Ed25519 signing key. SAMERUN_KEY_PASSPHRASE, if set, encrypts it."""
    from samerun.attest.keys import generate_key, load_public_half
    from samerun.cli.terminal import err, out, plain

    if show:
        public = load_public_half(path)
        sys.stdout.write(public.pem)
        err.print(plain(str(public)))
        return
    key = generate_key(path)
    out.print(plain(str(key.public)))
    out.print(plain(f"Keep {path} secret. Give {key.public_path} to those who check your bundles."))
