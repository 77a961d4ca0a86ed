"""Maintain the SHA256SUMS file that lists the bundles in an output folder such as dist/."""

import fcntl
import hashlib
import os
from pathlib import Path

from samerun.core.formats import sealing
from samerun.store.atomic import replacing


def record_checksum(bundle: Path) -> None:
    """Add or replace the bundle's line in the SHA256SUMS beside it, and keep all other lines."""
    name = os.fsencode(bundle.name)
    escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    mark = b"\\" if escaped != name else b""  # sha256sum's prefix for a line with an escaped name
    listing = bundle.with_name(sealing.SUMS)

    # Lock the folder itself, so that no lock file is left in it.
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
