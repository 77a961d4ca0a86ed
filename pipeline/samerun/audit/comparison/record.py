"""Check that a wheel's RECORD lists the wheel's files, and nothing else.

Installers copy its lines, and an uninstaller deletes whatever they name.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io

from samerun.audit.comparison import limits
from samerun.audit.comparison.layout import INFO, Wheel
from samerun.errors import Malformed

_SIGNATURES = ("RECORD.jws", "RECORD.p7s")  # which RECORD cannot list
_OTHER_ALGORITHMS = ("sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")


def check_record(wheel: Wheel) -> None:
    """Raise Malformed unless RECORD agrees with the wheel's contents."""
    record = wheel.paths[INFO + "RECORD"]
    members = wheel.contents.members
    rows = _read_rows(wheel, record)
    if strangers := rows.keys() - members.keys():
        raise Malformed(f"it lists {min(strangers)[:200]!r}, which is not a file of the wheel")
    optional = {wheel.paths.get(INFO + name) for name in _SIGNATURES}
    if unlisted := {path for path in members if path not in rows and path not in optional}:
        raise Malformed(f"it does not list {min(unlisted)!r}")

    digests = _other_digests(wheel, rows)
    for path, (digest, size) in rows.items():
        if (path == record or path in optional) and not digest and not size:
            continue
        expected = digests.get(path) or _encoded("sha256", bytes.fromhex(members[path].sha256))
        if digest.removesuffix("=") != expected or size not in ("", str(members[path].size)):
            raise Malformed(f"it gives a wrong hash or size for {path!r}")


def _read_rows(wheel: Wheel, record: str) -> dict[str, tuple[str, str]]:
    data = wheel.contents.read([record], limits.MAX_LISTING_BYTES).get(record)
    if data is None or max(map(data.count, b"\n\r,")) > 4 * limits.MAX_ENTRIES:
        raise limits.PastLimits("its RECORD is too large")
    rows: dict[str, tuple[str, str]] = {}
    try:
        for row in csv.reader(io.StringIO(data.decode(), newline=""), strict=True):
            if not row:
                continue
            if len(row) != 3 or row[0] in rows:
                raise Malformed(f"its line for {row[0][:200]!r} is repeated or damaged")
            rows[row[0]] = row[1], row[2]
            limits.check_totals(len(rows))
    except (UnicodeDecodeError, csv.Error):
        raise Malformed("it is not a CSV file in UTF-8") from None
    return rows


def _other_digests(wheel: Wheel, rows: dict[str, tuple[str, str]]) -> dict[str, str]:
    """The true digests of the files for which RECORD uses another algorithm than SHA-256."""
    algorithms = {}
    for path, (digest, _) in rows.items():
        algorithm = digest.partition("=")[0]
        if algorithm in _OTHER_ALGORITHMS:
            algorithms[path] = algorithm
    digests = {}
    for item in wheel.contents.items(algorithms):
        hasher = hashlib.new(algorithms[item.name])
        for chunk in item.chunks:
            hasher.update(chunk)
        digests[item.name] = _encoded(algorithms[item.name], hasher.digest())
    return digests


def _encoded(algorithm: str, digest: bytes) -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"
