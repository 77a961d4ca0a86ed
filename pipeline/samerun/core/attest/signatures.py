"""Sign and verify with Ed25519 and ECDSA P-256 keys.

A key is identified by the hash of its public bytes, never by an id that someone else supplies.
"""

import base64
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from samerun.core.formats.digests import sha256_of
from samerun.core.formats.document import Malformed

Public = ed25519.Ed25519PublicKey | ec.EllipticCurvePublicKey
Private = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey


@dataclass(frozen=True)
class PublicKey:
    """A public key that checks signatures. Two keys are equal if their fingerprints are."""

    fingerprint: str  # the SHA-256 of its SubjectPublicKeyInfo, in hex
    material: Public = field(compare=False, repr=False)

    @classmethod
    def of(cls, material: Public) -> Self:
        """Wrap a key from the `cryptography` library, and compute its fingerprint."""
        return cls(fingerprint_of(material), material)

    @property
    def algorithm(self) -> str:
        return "Ed25519" if isinstance(self.material, ed25519.Ed25519PublicKey) else "P-256"

    @property
    def pem(self) -> str:
        """The key as PEM text (RFC 7468).

        A signed layout holds this text, so it is formatted here, where its line breaks cannot
        change.
        """
        der = self.material.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        body = "\n".join(textwrap.wrap(base64.b64encode(der).decode(), 64))
        return f"-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----\n"

    def signed(self, message: bytes, signature: bytes) -> bool:
        """Whether `signature` is this key's signature of `message`."""
        try:
            if isinstance(self.material, ed25519.Ed25519PublicKey):
                self.material.verify(signature, message)
            else:
                self.material.verify(signature, message, ec.ECDSA(SHA256()))
        except InvalidSignature:
            return False
        return True

    def __str__(self) -> str:
        return f"{self.algorithm} key {self.fingerprint}"


def fingerprint_of(material: PublicKeyTypes) -> str:
    """The SHA-256 of a key's SubjectPublicKeyInfo, in hex."""
    return sha256_of(material.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))


def supported(material: object) -> PublicKey:
    """Wrap a key of a type that a key file may have, or raise Malformed."""
    if isinstance(material, ed25519.Ed25519PublicKey):
        return PublicKey.of(material)
    if isinstance(material, ec.EllipticCurvePublicKey):
        if isinstance(material.curve, ec.SECP256R1):
            return PublicKey.of(material)
        kind = f"ECDSA on {material.curve.name}"
    else:
        kind = type(material).__name__.removesuffix("PublicKey")
    raise Malformed(f"it is a key of an unsupported type: {kind}")


def parse_pem(text: str) -> PublicKey:
    """Read a public key in PEM form, or raise Malformed."""
    try:
        material = load_pem_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise Malformed("it is not a key that samerun can read") from None
    return supported(material)


@dataclass(frozen=True)
class SigningKey:
    """A private key that signs bundles, and the path of its public key file if it has one."""

    material: Private = field(repr=False)
    public_path: Path | None = None
    # The key file's bytes, if a passphrase protects it. Kept to check that no bundle contains them.
    encrypted: bytes = field(default=b"", repr=False)

    @property
    def public(self) -> PublicKey:
        return PublicKey.of(self.material.public_key())

    @property
    def secret(self) -> bytes:
        """The raw bytes of the private key, used to check that a bundle does not contain them."""
        if isinstance(self.material, ed25519.Ed25519PrivateKey):
            return self.material.private_bytes_raw()
        return self.material.private_numbers().private_value.to_bytes(32)

    def sign(self, message: bytes) -> bytes:
        """Sign `message`. A P-256 signature is over its SHA-256, and is encoded as DER."""
        if isinstance(self.material, ed25519.Ed25519PrivateKey):
            return self.material.sign(message)
        return self.material.sign(message, ec.ECDSA(SHA256()))
