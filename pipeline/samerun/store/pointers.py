"""Small files in the cache that lead from a key to entries, which are named by their hashes.

A pointer ends in a checksum of its own name and contents. One that was damaged, edited or moved
therefore counts as missing, and never leads to the wrong entry.
"""

from collections.abc import Sequence
from pathlib import Path

from samerun.core.formats.digests import Sha256, sha256_of
from samerun.store.atomic import read_if_exists, write_text


def write_pointer(path: Path, *hashes: Sha256) -> None:
    """Write a pointer to the entries with these hashes, replacing any earlier one at `path`."""
    write_text(path, " ".join([*hashes, _checksum(path, hashes)]))


def read_pointer(path: Path) -> list[Sha256]:
    """The hashes that were written to `path`, or none if it is missing or not intact."""
    *hashes, checksum = (read_if_exists(path) or "").split(" ")
    return hashes if checksum == _checksum(path, hashes) else []


def _checksum(path: Path, hashes: Sequence[Sha256]) -> Sha256:
    return sha256_of(" ".join([path.parent.name, path.name, *hashes]).encode())
