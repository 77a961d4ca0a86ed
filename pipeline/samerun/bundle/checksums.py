"""The SHA256SUMS that lies beside the bundles in a folder."""

import fcntl
import hashlib
import os
from pathlib import Path

from samerun.core.formats import sealing
from samerun.store.atomic import replacing


def record_checksum(bundle: Path) -> None:
    """Add or replace the bundle's line, and keep every other one as it is."""
    name = os.fsencode(bundle.name)
    escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    mark = b"\\" if escaped != name else b""  # as sha256sum writes such names
    listing = bundle.with_name(sealing.SUMS)

    # Locking the folder itself leaves no file behind.
    folder = os.open(bundle.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with open(bundle, "rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest().encode()
        old = listing.read_bytes().removeprefix(b"\xef\xbb\xbf") if listing.exists() else b""
        kept = [
            line
            for line in old.splitlines()
            if line.removeprefix(b"\\")[66:].removeprefix(b"./") != escaped
        ]
        with replacing(listing) as new:
            new.writelines(line + b"\n" for line in [*kept, b"%b%b  %b" % (mark, sha256, escaped)])
    finally:
        os.close(folder)
