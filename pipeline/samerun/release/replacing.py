"""Put a new bundle in its place, keep the one that was there, and list both in SHA256SUMS."""

import hashlib
import os
from pathlib import Path

from samerun.core.attest import dsse
from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.document import Malformed, parse
from samerun.core.formats.verdict import RunRecord
from samerun.core.plan.parse import parse_plan
from samerun.core.trust.files import Bundle, hash_file, read_document
from samerun.errors import SamerunError
from samerun.host.files import replace
from samerun.store.atomic import replacing
from samerun.store.destinations import check_bundle_destination, kept_bundle
from samerun.verify.reader import open_bundle


def keep_earlier(output: Path, new: Bundle) -> Path | None:
    """Move the bundle at `output` aside, unless `new` shows the same. Returns where it went."""
    check_bundle_destination(output)
    if not (output.exists() and output.stat().st_size):
        return None
    try:
        with open_bundle(output) as earlier:
            if _findings(earlier) == _findings(new) and _is_unedited(earlier):
                return None
    except (SamerunError, Malformed, LookupError):
        pass  # it is damaged, or from a newer samerun
    sha256 = _hash(output)
    kept = kept_bundle(output, sha256)
    if os.path.lexists(kept) and not (kept.is_file() and _hash(kept) == sha256):
        kept = kept_bundle(output, sha256, whole=True)
    replace(output, kept)
    record_checksum(kept)
    return kept


def record_checksum(bundle: Path) -> None:
    """Add or replace the bundle's line in the SHA256SUMS beside it, and keep all other lines."""
    name = os.fsencode(bundle.name)
    escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    mark = b"\\" if escaped != name else b""  # sha256sum's prefix for a line with an escaped name
    listing = bundle.with_name(sealing.SUMS)
    old = listing.read_bytes().removeprefix(b"\xef\xbb\xbf") if listing.exists() else b""
    kept = []
    for line in old.splitlines():
        listed = line.removeprefix(b"\\")[66:].removeprefix(b"./")
        is_tagged = line.startswith(b"%bSHA256 (%b) = " % (mark, escaped))  # by `sha256sum --tag`
        if listed != escaped and not is_tagged:
            kept.append(line)
    with replacing(listing) as new:
        own = b"%b%b  %b" % (mark, _hash(bundle).encode(), escaped)
        new.writelines(line + b"\n" for line in [*kept, own])


def _findings(bundle: Bundle) -> object:
    """What a bundle shows: its claim, verdicts, signer, commits, packages and model requests."""
    sums = sealing.parse_sums(read_document(bundle, sealing.SUMS))
    signer = dsse.read_envelope(read_document(bundle, sealing.RELEASE)).signatures[0].keyid
    signer = sums.get(sealing.SIGNER, signer)  # a sealing key is new every time
    hashes, requests = {}, {}
    for path, sha256 in sums.items():
        top, *rest = path.split("/")
        is_verdict = (top, rest[3:]) == ("cells", [bundle_paths.VERDICT])
        if is_verdict or top in ("packages", "builds", "manifests", bundle_paths.ORIGINAL):
            hashes[path] = sha256
        elif (top, rest[3:]) == ("cells", [bundle_paths.RUN_RECORD]):
            requests[path] = parse(RunRecord, read_document(bundle, path)).traffic
    plan = parse_plan(read_document(bundle, bundle_paths.PLAN), bundle.label)
    return plan.claim, hashes, signer, requests


def _is_unedited(bundle: Bundle) -> bool:
    sums = sealing.parse_sums(read_document(bundle, sealing.SUMS))
    listed = {sealing.nfc(path): sha256 for path, sha256 in sums.items()}
    paths = bundle.sizes.keys() - {sealing.SUMS, sealing.SIGNATURE}
    return not bundle.outside and listed == {path: hash_file(bundle, path) for path in paths}


def _hash(path: Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
