"""Read OpenSSH's public keys, and check the signatures that `ssh-keygen -Y sign` makes.

Only the framing is here: OpenSSH's PROTOCOL.sshsig and PROTOCOL.u2f describe it. The `cryptography`
library parses the keys and checks the signatures.
"""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from samerun.core.attest.signatures import PublicKey, fingerprint_of
from samerun.core.formats.document import Malformed

NAMESPACE = "samerun"
BEGIN = b"-----BEGIN SSH SIGNATURE-----"

_ARMOUR = re.compile(BEGIN + rb"\r?\n([A-Za-z0-9+/=\r\n]+)-----END SSH SIGNATURE-----\s*")
_PREAMBLE = b"SSHSIG\0\0\0\1"  # with the version
_FEWEST_RSA_BITS = 2048
_ALGORITHMS = {
    "ssh-ed25519": "Ed25519",
    "ssh-rsa": "RSA",
    "ecdsa-sha2-nistp256": "P-256",
    "ecdsa-sha2-nistp384": "P-384",
    "ecdsa-sha2-nistp521": "P-521",
    "sk-ssh-ed25519@openssh.com": "Ed25519-SK",
    "sk-ecdsa-sha2-nistp256@openssh.com": "P-256-SK",
}
_RSA_HASHES = {b"rsa-sha2-256": hashes.SHA256(), b"rsa-sha2-512": hashes.SHA512()}
_CURVE_HASHES = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}

_Material = ed25519.Ed25519PublicKey | ec.EllipticCurvePublicKey | rsa.RSAPublicKey


class UnsupportedKey(Malformed):
    """An error for a well-formed key that samerun does not accept, such as a DSA key."""


@dataclass(frozen=True)
class SshKey:
    """A public key in OpenSSH's form, which may be that of a hardware security key."""

    kind: str  # such as ssh-ed25519
    blob: bytes
    material: _Material = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a key such as `ssh-ed25519 AAAA...`, with no comment. Raises Malformed."""
        try:
            kind, encoded = text.split()
            blob = base64.b64decode(encoded, validate=True)
        except ValueError:
            raise Malformed("the key is damaged") from None
        if kind not in _ALGORITHMS:
            what = "SSH certificates" if "-cert-" in kind else f"keys of the type {kind[:100]}"
            raise UnsupportedKey(f"samerun does not accept {what}")
        try:
            material = serialization.load_ssh_public_key(f"{kind} {encoded}".encode())
        except (ValueError, UnsupportedAlgorithm, NotImplementedError):
            raise Malformed("the key is damaged") from None
        assert isinstance(material, _Material)
        if isinstance(material, rsa.RSAPublicKey) and material.key_size < _FEWEST_RSA_BITS:
            raise UnsupportedKey(f"an RSA key needs {_FEWEST_RSA_BITS} bits or more")
        return cls(kind, blob, material)

    @classmethod
    def of(cls, key: PublicKey) -> Self:
        """The same key as that of a key file."""
        form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        return cls.parse(key.material.public_bytes(*form).decode())

    @property
    def text(self) -> str:
        """The key as `parse` reads it."""
        return f"{self.kind} {base64.b64encode(self.blob).decode()}"

    @property
    def fingerprint(self) -> str:
        """samerun's fingerprint, which is the same for every form of one key."""
        return fingerprint_of(self.material)

    @property
    def is_hardware(self) -> bool:
        return self.kind.startswith("sk-")

    @property
    def as_key_file(self) -> PublicKey | None:
        """This key as the public half of a key file, if samerun has key files of its type."""
        if self.kind not in ("ssh-ed25519", "ecdsa-sha2-nistp256"):
            return None
        assert not isinstance(self.material, rsa.RSAPublicKey)
        return PublicKey.of(self.material)

    def __str__(self) -> str:
        """The key's type, and the fingerprint that `ssh-keygen -l` and forges show."""
        digest = base64.b64encode(hashlib.sha256(self.blob).digest()).decode().rstrip("=")
        return f"{_ALGORITHMS[self.kind]} SSH key SHA256:{digest}"


@dataclass(frozen=True)
class SshSignature:
    """A parsed SSHSIG file. It names its key and its purpose, but `covers` has the last word."""

    key: SshKey
    namespace: str
    hash_name: str
    value: bytes

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Read the text that `ssh-keygen -Y sign` writes. Raises Malformed."""
        armoured = _ARMOUR.fullmatch(data)
        try:
            body = base64.b64decode(
                b"".join(armoured[1].split()) if armoured else b"", validate=True
            )
        except ValueError:
            body = b""
        if not body.startswith(_PREAMBLE):
            raise Malformed("it is a damaged SSH signature")
        (blob, namespace, _, hash_name, value), rest = _fields(body[len(_PREAMBLE) :], 5)
        if rest or hash_name not in (b"sha256", b"sha512"):
            raise Malformed("it is a damaged SSH signature")
        (kind,), _ = _fields(blob, 1)
        key = SshKey.parse(f"{kind.decode(errors='replace')} {base64.b64encode(blob).decode()}")
        return cls(key, namespace.decode(errors="replace"), hash_name.decode(), value)

    def covers(self, message: bytes) -> bool:
        """Whether `key` made this signature for `message`, in samerun's namespace."""
        digest = hashlib.new(self.hash_name, message).digest()
        fields = NAMESPACE.encode(), b"", self.hash_name.encode(), digest
        signed = b"SSHSIG" + b"".join(len(each).to_bytes(4) + each for each in fields)
        try:
            _verify(self.key, signed, self.value)
        except (InvalidSignature, Malformed):
            return False
        return self.namespace == NAMESPACE


def _verify(key: SshKey, message: bytes, value: bytes) -> None:
    (algorithm, signature), rest = _fields(value, 2)
    material = key.material
    is_rsa = isinstance(material, rsa.RSAPublicKey)
    # A security key also signs a byte of flags, a counter of four bytes, and its application.
    if len(rest) != (5 if key.is_hardware else 0):
        raise InvalidSignature
    if algorithm not in (_RSA_HASHES if is_rsa else [key.kind.encode()]):
        raise InvalidSignature
    if key.is_hardware:
        application = _fields(key.blob, 3 if "ed25519" in key.kind else 4)[0][-1]
        message = hashlib.sha256(application).digest() + rest + hashlib.sha256(message).digest()
    if isinstance(material, rsa.RSAPublicKey):
        whole = signature.rjust((material.key_size + 7) // 8, b"\0")  # some agents drop zeros
        material.verify(whole, message, padding.PKCS1v15(), _RSA_HASHES[algorithm])
    elif isinstance(material, ec.EllipticCurvePublicKey):
        numbers, rest = _fields(signature, 2)
        if rest or any(number >= b"\x80" for number in numbers):  # negative
            raise InvalidSignature
        der = encode_dss_signature(*map(int.from_bytes, numbers))
        material.verify(der, message, ec.ECDSA(_CURVE_HASHES[material.curve.key_size]))
    else:
        material.verify(signature, message)


def _fields(data: bytes, count: int) -> tuple[list[bytes], bytes]:
    """Split off the first `count` strings. In SSH's encoding, each follows its length."""
    fields = []
    for _ in range(count):
        end = 4 + int.from_bytes(data[:4])
        if len(data) < end:
            raise Malformed("it is a damaged SSH signature")
        fields.append(data[4:end])
        data = data[end:]
    return fields, data
