"""Read what a Sigstore signature and its certificate say. Nothing here shows that it is true."""

import base64
from dataclasses import dataclass
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding

from samerun.core.attest.signatures import PublicKey
from samerun.core.attest.signers import SigstoreIdentity
from samerun.core.formats.document import Malformed, parse_json

# Fulcio's extensions lie below this id. Numbers up to 6 hold bare text, and later ones DER.
_FULCIO = "1.3.6.1.4.1.57264.1"
_ISSUER, _REPOSITORY, _COMMIT = (8, 1), (12, 5), (13, 3)  # the current number, then the older one
_USER_NAME = 7

_UNREADABLE = (
    *(ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion),
    *(x509.ExtensionNotFound, x509.DuplicateExtension, x509.UnsupportedGeneralNameType),
)


@dataclass(frozen=True)
class Certificate:
    """A short-lived certificate, by which Sigstore ties a key to an identity."""

    der: bytes
    key: PublicKey
    subject: SigstoreIdentity
    repository: str | None  # of the CI job that signed
    commit: str | None

    @classmethod
    def parse(cls, der: bytes) -> Self:
        """Read a certificate, or raise Malformed."""
        try:
            certificate = x509.load_der_x509_certificate(der)
            key, issuer = certificate.public_key(), _extension(certificate, _ISSUER)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            (name,) = map(_name, names.value)
            facts = [_extension(certificate, numbers) for numbers in (_REPOSITORY, _COMMIT)]
        except _UNREADABLE:
            raise Malformed("its certificate is damaged, or does not name one identity") from None
        if not issuer or not isinstance(key, ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey):
            raise Malformed("its certificate names no issuer, or has an unusual key")
        der = certificate.public_bytes(Encoding.DER)
        return cls(der, PublicKey.of(key), SigstoreIdentity(name, issuer), *facts)


def read_sigstore_signature(data: bytes) -> tuple[Certificate, bytes]:
    """The certificate and the bare signature in a file of Sigstore's bundle format."""
    match parse_json(data):
        case {
            "verificationMaterial": {"certificate": {"rawBytes": str(certificate)}},
            "messageSignature": {"signature": str(signature)},
        }:
            try:
                der, value = (base64.b64decode(e, validate=True) for e in (certificate, signature))
            except ValueError:
                raise Malformed("its certificate or signature is not Base64") from None
            return Certificate.parse(der), value
    raise Malformed("it is not Sigstore's signature of a file")


def _name(name: x509.GeneralName) -> str:
    if isinstance(name, x509.RFC822Name | x509.UniformResourceIdentifier):
        return name.value
    if isinstance(name, x509.OtherName) and name.type_id.dotted_string == f"{_FULCIO}.{_USER_NAME}":
        return asn1.decode_der(str, name.value)
    raise ValueError(name)


def _extension(certificate: x509.Certificate, numbers: tuple[int, int]) -> str | None:
    values = {each.oid.dotted_string: each.value for each in certificate.extensions}
    for number in numbers:
        if isinstance(found := values.get(f"{_FULCIO}.{number}"), x509.UnrecognizedExtension):
            return asn1.decode_der(str, found.value) if number > 6 else found.value.decode()
    return None
