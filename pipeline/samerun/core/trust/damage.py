"""Find out how a bundle was damaged, such as by Git. That explains a refusal, and excuses none."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress

from samerun.core.attest import dsse, intoto_layout
from samerun.core.attest.signatures import PublicKey
from samerun.core.formats import sealing
from samerun.core.formats.document import Malformed, parse_json
from samerun.core.trust.files import Bundle, damaged, hash_file, read_document, refusal
from samerun.errors import Refused

TO_CRLF = "its line ends were changed from LF to CRLF, as Git does with `core.autocrlf`"
TO_LF = "its line ends were changed from CRLF to LF, as Git does with `text=auto`"
KEEP_LINE_ENDS = (
    "Use the bundle's ZIP file. To keep the folder in Git, put the line `FOLDER/** -text` in a "
    ".gitattributes beside it, then unpack the ZIP file again and commit that."
)


def find_damage(
    bundle: Bundle, sums: bytes, signature: bytes, keys: Sequence[PublicKey]
) -> Refused | None:
    """The error for a bundle that one of `keys` once signed, though `signature` matches none."""
    # Told that every file is text, Git converts the signature too.
    signatures = {signature, with_lf(signature)} if b"\r\n" in sums else set()
    if any(key.signed(with_lf(sums), form) for key in keys for form in signatures):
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


def with_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n")


def conversion(chunks: Iterable[bytes], sha256: str) -> str | None:
    """Say how a file's line ends were changed, if undoing that gives it the hash `sha256`."""
    as_lf, as_crlf, held = hashlib.sha256(), hashlib.sha256(), b""
    for chunk in chunks:
        data = held + chunk
        held = b"\r" if data.endswith(b"\r") else b""  # its LF may start the next chunk
        data = with_lf(data.removesuffix(held))
        as_lf.update(data)
        as_crlf.update(data.replace(b"\n", b"\r\n"))
    as_lf.update(held)
    as_crlf.update(held)
    return {as_lf.hexdigest(): TO_CRLF, as_crlf.hexdigest(): TO_LF}.get(sha256)
