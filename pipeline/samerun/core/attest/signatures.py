"""Ed25519 and ECDSA P-256 keys. A key is its public bytes, never an id that someone gave it."""

import base64
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from samerun.core.formats.digests import sha256_of

Public = ed25519.Ed25519PublicKey | ec.EllipticCurvePublicKey
Private = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey


@dataclass(frozen=True)
class PublicKey:
    fingerprint: str  # the SHA-256 of its SubjectPublicKeyInfo, in hex
    material: Public = field(compare=False, repr=False)

    @classmethod
    def of(cls, material: Public) -> Self:
        der = material.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return cls(sha256_of(der), material)

    @property
    def algorithm(self) -> str:
        return "Ed25519" if isinstance(self.material, ed25519.Ed25519PublicKey) else "P-256"

    @property
    def pem(self) -> str:
        """The key as RFC 7468 text. A signed layout holds it, so its line breaks are fixed here."""
        der = self.material.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        body = "\n".join(textwrap.wrap(base64.b64encode(der).decode(), 64))
        return f"-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----\n"

    def signed(self, message: bytes, signature: bytes) -> bool:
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


@dataclass(frozen=True)
class SigningKey:
    material: Private = field(repr=False)
    public_path: Path | None = None
    # The key's file, when a passphrase protects it: no bundle may hold that either.
    encrypted: bytes = field(default=b"", repr=False)

    @property
    def public(self) -> PublicKey:
        return PublicKey.of(self.material.public_key())

    @property
    def secret(self) -> bytes:
        if isinstance(self.material, ed25519.Ed25519PrivateKey):
            return self.material.private_bytes_raw()
        return self.material.private_numbers().private_value.to_bytes(32)

    def sign(self, message: bytes) -> bytes:
        if isinstance(self.material, ed25519.Ed25519PrivateKey):
            return self.material.sign(message)
        return self.material.sign(message, ec.ECDSA(SHA256()))
