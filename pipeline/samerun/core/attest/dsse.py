"""Write and read DSSE envelopes, the signature format that cosign and in-toto understand."""

import base64
import json

from samerun.core.attest.signatures import PublicKey, SigningKey
from samerun.core.formats.attestation import Envelope, Signature
from samerun.core.formats.document import Malformed, parse

# A real envelope has only a few JSON members. Counting brackets and commas before parsing keeps a
# hostile file from using a lot of memory before its signature is checked.
_MAX_PUNCTUATION = 64


def encode_payload(document: object) -> bytes:
    """Encode a document as compact JSON with sorted keys, which is the form that is signed."""
    return json.dumps(
        document, sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False
    ).encode()


def wrap(payload: bytes, key: SigningKey, keyid: str | None = None) -> bytes:
    """Sign `payload` and return the envelope's bytes. `keyid` defaults to the key's fingerprint."""
    signature = base64.b64encode(key.sign(_signed_bytes(payload))).decode()
    return Envelope(
        payloadType="application/vnd.in-toto+json",
        payload=base64.b64encode(payload).decode(),
        signatures=[Signature(keyid=keyid or key.public.fingerprint, sig=signature)],
    ).encode()


def unwrap(data: bytes, signer: PublicKey) -> bytes:
    """Return an envelope's payload. Raises Malformed unless `signer` signed it."""
    envelope = read_envelope(data)
    try:
        payload = base64.b64decode(envelope.payload, validate=True)
        signature = base64.b64decode(envelope.signatures[0].sig, validate=True)
    except ValueError:
        raise Malformed("its payload or signature is not Base64") from None
    if not signer.signed(_signed_bytes(payload), signature):
        raise Malformed(f"it is not signed by the bundle's signer, {signer}")
    return payload


def read_envelope(data: bytes) -> Envelope:
    """Parse an envelope without checking its signature, so nothing in it can be trusted yet."""
    if sum(map(data.count, (b"{", b"[", b","))) > _MAX_PUNCTUATION:
        raise Malformed("it has too many members to be a DSSE envelope")
    return parse(Envelope, data)


def _signed_bytes(payload: bytes) -> bytes:
    """The bytes that a signature covers: DSSE's pre-authentication encoding of the payload."""
    return b"DSSEv1 28 application/vnd.in-toto+json %d %b" % (len(payload), payload)
