"""Choose the `SigningMethod` that the user's options ask for."""

from pathlib import Path

from samerun.core.attest.sshsig import SshKey
from samerun.errors import SamerunError
from samerun.signers.key_files import load_key
from samerun.signers.methods import KeyFileSigning, SigningMethod
from samerun.signers.ssh_agent import SshAgentSigning
from samerun.signers.trusted import needing_sigstore
from samerun.store.progress import Progress


def choose_signing(
    key: Path | None, sigstore: bool, sigstore_config: Path | None, progress: Progress
) -> SigningMethod:
    """What signs: Sigstore, the key at `key`, or else the personal key, which it announces."""
    if sigstore and key is not None:
        raise SamerunError("A bundle has one signer.", "Give either --key or --sigstore.")
    if sigstore:
        with needing_sigstore("--sigstore"):
            from samerun.signers.sigstore import SigstoreSigning  # noqa: PLC0415 (an extra)
        return SigstoreSigning(sigstore_config, progress)
    if sigstore_config:
        raise SamerunError("--sigstore-config alone signs nothing.", "Add --sigstore.")
    loaded = load_key(key)
    if isinstance(loaded, SshKey):
        assert key
        return SshAgentSigning(loaded, key, progress)
    if key is None:
        progress.note(f"Signing with your personal key. Its public half is {loaded.public_path}")
    return KeyFileSigning(loaded)
