"""Find the trusted key that signed a bundle, or explain why there is none."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress

from cryptography.exceptions import UnsupportedAlgorithm

from samerun.core.attest import dsse, intoto_layout
from samerun.core.attest.signatures import PublicKey
from samerun.core.formats import sealing
from samerun.core.formats.digests import SHA256_PATTERN
from samerun.core.formats.document import Malformed, parse_json
from samerun.core.trust.files import DAMAGED, Bundle, hash_file, read_document, refusal
from samerun.core.trust.line_ends import KEEP_LINE_ENDS, TO_CRLF, with_lf
from samerun.errors import Refused

_ASK_THE_SIGNER = "Ask the signer for their public key for --trust. Never take it from the bundle."


def find_signer(bundle: Bundle, sums: bytes, trusted: Sequence[PublicKey]) -> PublicKey:
    """Return the key in `trusted` that signed `sums`, the bytes of SHA256SUMS, or raise Refused."""
    if not trusted:
        raise Refused(f"{bundle.label}: no key is trusted: --trust is missing.", _ASK_THE_SIGNER)
    signature = read_document(bundle, sealing.SIGNATURE)
    for key in trusted:
        if key.signed(sums, signature):
            return key
    # Told that every file is text, Git converts the signature too.
    signatures = {signature, with_lf(signature)} if b"\r\n" in sums else set()
    if any(key.signed(with_lf(sums), each) for key in trusted for each in signatures):
        raise refusal(bundle, sealing.SUMS, TO_CRLF, KEEP_LINE_ENDS)
    raise _explain(bundle, trusted)


def claimed_key(bundle: Bundle) -> PublicKey:
    """The key that the bundle names as its signer's. With it, the bundle can only prove whole."""
    try:
        layout = dsse.read_envelope(read_document(bundle, sealing.LAYOUT))
        return intoto_layout.key_in(parse_json(base64.b64decode(layout.payload)))
    except (ValueError, UnsupportedAlgorithm):
        raise refusal(bundle, sealing.LAYOUT, "it names no key", DAMAGED) from None


def _explain(bundle: Bundle, trusted: Sequence[PublicKey]) -> Refused:
    """Build the most helpful error for a bundle whose signature matched no trusted key.

    The bundle is refused in any case. This only tells a damaged bundle from another signer's.
    """
    for key in trusted:
        if any(_is_signed(bundle, path, key) for path in intoto_layout.export_paths(key)):
            cause = f"it is not what {key} signed, or {sealing.SIGNATURE} was changed"
            path, flaw = _first_flaw(bundle, key) or (sealing.SUMS, "")
            if flaw:
                cause = f"{flaw}, and {sealing.SIGNATURE} does not match {sealing.SUMS}"
            return refusal(bundle, path, cause, DAMAGED)
    cause = f"no trusted key made this signature{_claimed_signer(bundle)}"
    return refusal(bundle, sealing.SIGNATURE, cause, _ASK_THE_SIGNER)


def _first_flaw(bundle: Bundle, key: PublicKey) -> tuple[str, str] | None:
    """Find a changed, missing or added file, and return its path and what happened to it.

    The signed links list the files too, so they reveal a change even if SHA256SUMS was rewritten.
    """
    known = {sealing.SUMS, sealing.SIGNATURE, *intoto_layout.export_paths(key)}
    for path in intoto_layout.export_paths(key):
        if not _is_signed(bundle, path, key):
            return path, "it was changed" if path in bundle.sizes else "it is missing"
    for step in intoto_layout.STEPS:
        for path, digests in _products(bundle, intoto_layout.link_path(step, key), key).items():
            known.add(sealing.nfc(path))
            if sealing.nfc(path) not in bundle.sizes:
                return path, "it is missing"
            if digests != {"sha256": hash_file(bundle, path)}:
                return path, "it was changed"
    added = (name for name in bundle.sizes if name not in known and not sealing.is_clutter(name))
    return next(((name, "it was added") for name in added), None)


def _is_signed(bundle: Bundle, path: str, key: PublicKey) -> bool:
    try:
        dsse.unwrap(read_document(bundle, path), key)
    except (Malformed, Refused):
        return False
    return True


def _products(bundle: Bundle, path: str, key: PublicKey) -> dict[str, object]:
    with suppress(Malformed):
        match parse_json(dsse.unwrap(read_document(bundle, path), key)):
            case {"products": dict(products)}:
                return products
    return {}


def _claimed_signer(bundle: Bundle) -> str:
    """A note for the error that gives the key id in the bundle, which is unverified, or ""."""
    with suppress(Malformed, Refused):
        keyid = dsse.read_envelope(read_document(bundle, sealing.RELEASE)).signatures[0].keyid
        if re.fullmatch(SHA256_PATTERN, keyid or ""):
            return f" (the bundle claims the key {keyid})"
    return ""
