"""Turn the arguments that say who signs, and whom to trust, into the objects that do the work."""

import os
from collections.abc import Iterable
from pathlib import Path

from samerun.api.options import AnyPath, optional_path
from samerun.bundle.keys import load_key
from samerun.bundle.signatories import KeyFileSignatory, Signatory
from samerun.bundle.ssh_agent import AgentSignatory
from samerun.bundle.trust_files import load_policy, require_sigstore
from samerun.core.attest.signers import SigstoreIdentity
from samerun.core.attest.sshsig import SshKey
from samerun.core.trust.policy import TrustPolicy
from samerun.errors import SamerunError
from samerun.store.progress import Progress

Trust = AnyPath | SigstoreIdentity | Iterable[AnyPath | SigstoreIdentity]


def policy_for(trust: Trust, sigstore_config: AnyPath | None, signs: bool = False) -> TrustPolicy:
    """The policy that trusts these files and identities. `signs` says that Sigstore signs too."""
    given = [trust] if isinstance(trust, str | os.PathLike | SigstoreIdentity) else list(trust)
    identities = [each for each in given if isinstance(each, SigstoreIdentity)]
    if sigstore_config and not (identities or signs):
        raise SamerunError(
            "--sigstore-config alone trusts nobody.",
            "Name the signer with --identity and --issuer.",
        )
    paths = [Path(each) for each in given if not isinstance(each, SigstoreIdentity)]
    return load_policy(paths, identities, optional_path(sigstore_config))


def signatory_for(
    key: AnyPath | None, sigstore: bool, sigstore_config: AnyPath | None, progress: Progress
) -> Signatory:
    """What signs: Sigstore, the key at `key`, or else the personal key, which it announces."""
    if sigstore and key is not None:
        raise SamerunError("A bundle has one signer.", "Give either --key or --sigstore.")
    if sigstore:
        require_sigstore("--sigstore")
        from samerun.bundle.keyless import SigstoreSignatory  # noqa: PLC0415 (needs the extra)

        return SigstoreSignatory(optional_path(sigstore_config), progress)
    if sigstore_config:
        raise SamerunError("--sigstore-config alone signs nothing.", "Add --sigstore.")
    loaded = load_key(path := optional_path(key))
    if isinstance(loaded, SshKey):
        assert path
        return AgentSignatory(loaded, path, progress)
    if path is None:
        progress.note(f"Signing with your personal key. Its public half is {loaded.public_path}")
    return KeyFileSignatory(loaded)
