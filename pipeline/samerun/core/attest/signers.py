"""Who signed a bundle: the holder of a key file or an SSH key, or a Sigstore identity."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from samerun.core.attest.signatures import PublicKey
from samerun.core.attest.sshsig import SshKey
from samerun.core.formats.attestation import SignerClaim


class SigstoreIdentity(NamedTuple):
    """An e-mail address or a CI workflow, together with the login service that vouches for it."""

    identity: str
    issuer: str


class Logged(NamedTuple):
    """What Sigstore attests of a signature, besides the identity."""

    time: datetime
    repository: str | None
    commit: str | None


Credential = PublicKey | SshKey | SigstoreIdentity


@dataclass(frozen=True)
class Signer:
    """The signer of a bundle.

    Attributes:
        credential: The key that signed, or the Sigstore identity.
        name: What the verifier's own files or identities call the signer.
        named_in: The `allowed_signers` file that gives this name, if one does.
        is_trusted: False if `credential` was taken from the bundle, which proves no origin.
        other_keys: The fingerprints of all keys that the verifier's files give this person.
        logged: For a trusted Sigstore identity, the time, and the CI job's repository and commit.
    """

    credential: Credential
    name: str | None = None
    named_in: str | None = None
    is_trusted: bool = True
    other_keys: frozenset[str] = frozenset()
    logged: Logged | None = None

    @property
    def kind(self) -> Literal["key", "ssh", "sigstore"]:
        if isinstance(self.credential, SigstoreIdentity):
            return "sigstore"
        return "ssh" if isinstance(self.credential, SshKey) else "key"

    @property
    def fingerprint(self) -> str:
        """The key's fingerprint in hex. For Sigstore, which has no lasting key, the identity."""
        if isinstance(self.credential, SigstoreIdentity):
            return self.credential.identity
        return self.credential.fingerprint

    @property
    def claim(self) -> SignerClaim | None:
        """How a bundle with a sealing key names this signer. A key file needs neither."""
        if isinstance(self.credential, SigstoreIdentity):
            return SignerClaim(**self.credential._asdict())
        if isinstance(self.credential, SshKey):
            return SignerClaim(ssh_key=self.credential.text)
        return None

    @property
    def marks(self) -> frozenset[object]:
        """What tells this person from others. Signers who have a mark in common are one person."""
        is_keyless = isinstance(self.credential, SigstoreIdentity)
        return self.other_keys | {self.credential if is_keyless else self.fingerprint}

    def document(self) -> dict[str, Any]:
        """The signer as JSON data."""
        claim, logged = self.claim, self.logged
        facts = logged._asdict() | {"time": f"{logged.time:%Y-%m-%dT%H:%M:%SZ}"} if logged else {}
        names = claim.model_dump(exclude={"format"}, exclude_none=True) if claim else {}
        return {"kind": self.kind, "name": self.name, "named_in": self.named_in, **names, **facts}

    def __str__(self) -> str:
        """The signer in words that can follow "signed by"."""
        if isinstance(self.credential, SigstoreIdentity):
            words = f"{self.credential.identity} (issuer {self.credential.issuer})"
            return words if self.is_trusted else f"someone who claims to be {words}"
        name = f"{self.name} (in {self.named_in})" if self.named_in else self.name
        if name and isinstance(self.credential, SshKey):
            return f"{name}, with the {self.credential}"
        return f"the {self.credential} of {name}" if name else f"the {self.credential}"
