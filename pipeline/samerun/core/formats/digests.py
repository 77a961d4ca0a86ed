"""Hash functions, and the two forms in which stored documents write a SHA-256.

A `Sha256` is 64 hexadecimal digits, as `sha256sum` and package indexes give it. A `Digest` is the
same with `sha256:` in front, as OCI gives it. Format 1 uses both.
"""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

_PREFIX = "sha256:"
SHA256_PATTERN = "[0-9a-f]{64}"

Sha256 = Annotated[str, Field(pattern=f"^{SHA256_PATTERN}$")]
Digest = Annotated[str, Field(pattern=f"^{_PREFIX}{SHA256_PATTERN}$")]
GitId = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]


def as_digest(sha256: Sha256) -> Digest:
    """Add the `sha256:` prefix."""
    return _PREFIX + sha256


def as_sha256(either_form: str) -> Sha256:
    """Remove the `sha256:` prefix, if there is one."""
    return either_form.removeprefix(_PREFIX)


def sha256_of(data: bytes) -> Sha256:
    return hashlib.sha256(data).hexdigest()


def digest_of(data: bytes) -> Digest:
    return as_digest(sha256_of(data))


def git_object_id(kind: Literal["blob", "tree"], size: int, chunks: Iterable[bytes]) -> GitId:
    """The id that Git gives an object with these bytes."""
    digest = hashlib.sha1(f"{kind} {size}\0".encode(), usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
