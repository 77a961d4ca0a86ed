"""Make a signing key."""

from pathlib import Path

from samerun.api.paths import AnyPath
from samerun.core.attest.signatures import PublicKey
from samerun.signers.key_files import generate_key, load_public_half


def keygen(path: AnyPath, *, show: bool = False) -> PublicKey:
    """Write a new Ed25519 key to `path` and `path`.pub, and return its public half.

    With `show`, write nothing, and return the public half of the key that `path` already holds.
    """
    return load_public_half(Path(path)) if show else generate_key(Path(path)).public
