"""Tell a damaged bundle of a key file from one that another key signed, for the error message."""

from collections.abc import Sequence
from contextlib import suppress

from samerun.core.attest import dsse, intoto_layout
from samerun.core.attest.signatures import PublicKey
from samerun.core.formats import sealing
from samerun.core.formats.document import Malformed, parse_json
from samerun.core.trust.files import Bundle, damaged, hash_file, read_document, refusal
from samerun.core.trust.line_ends import KEEP_LINE_ENDS, TO_CRLF, with_lf
from samerun.errors import Refused


def find_damage(
    bundle: Bundle, sums: bytes, signature: bytes, keys: Sequence[PublicKey]
) -> Refused | None:
    """The error for a bundle that one of `keys` once signed, though `signature` matches none."""
    # Told that every file is text, Git converts the signature too.
    signatures = {signature, with_lf(signature)} if b"\r\n" in sums else set()
    if any(key.signed(with_lf(sums), each) for key in keys for each in signatures):
        return refusal(bundle, sealing.SUMS, TO_CRLF, KEEP_LINE_ENDS)
    for key in keys:
        if any(_is_signed(bundle, path, key) for path in intoto_layout.export_paths(key)):
            cause = f"it is not what {key} signed, or {sealing.SIGNATURE} was changed"
            path, flaw = _first_flaw(bundle, key) or (sealing.SUMS, "")
            if flaw:
                cause = f"{flaw}, and {sealing.SIGNATURE} does not match {sealing.SUMS}"
            return damaged(bundle, path, cause)
    return None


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
