"""What signs a bundle: a key file, or else an SSH key or a Sigstore identity with a sealing key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from samerun.core.attest.signatures import SigningKey
from samerun.core.attest.signers import Credential
from samerun.core.trust.policy import SigstoreRoot, TrustPolicy


class SigningMethod(Protocol):
    """The means by which the user signs one bundle."""

    @property
    def sealing_key(self) -> SigningKey:
        """The key that signs the statements."""

    @property
    def public_path(self) -> Path | None:
        """The file that others would give to `--trust`, if there is one."""

    @property
    def short_name(self) -> str:
        """A word for the signer, for use in a file's name."""

    @property
    def sigstore(self) -> SigstoreRoot | None:
        """The Sigstore instance that signs, if one does."""

    def credential(self) -> Credential:
        """Who signs. The first call may log in, so it comes shortly before `sign`."""

    def sign(self, sums: bytes) -> bytes:
        """Return the contents of SHA256SUMS.sig. This is called once, and may wait for the user."""


def own_policy(signing: SigningMethod) -> TrustPolicy:
    """The policy that trusts just what `signing` signs."""
    return TrustPolicy.of(signing.credential(), sigstore=signing.sigstore)


def new_sealing_key() -> SigningKey:
    """A key for one bundle's statements. It exists only in memory, and only until it is used."""
    return SigningKey(Ed25519PrivateKey.generate())


@dataclass(frozen=True)
class KeyFileSigning:
    """A private key from a file, which signs SHA256SUMS and the statements alike."""

    sealing_key: SigningKey
    sigstore: None = None

    @property
    def public_path(self) -> Path | None:
        return self.sealing_key.public_path

    @property
    def short_name(self) -> str:
        return self.sealing_key.public.fingerprint[:16]

    def credential(self) -> Credential:
        return self.sealing_key.public

    def sign(self, sums: bytes) -> bytes:
        return self.sealing_key.sign(sums)
