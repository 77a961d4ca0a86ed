"""The DSSE envelope that wraps every signed statement, and samerun's own release predicate."""

from typing import Literal

from pydantic import Field

from samerun.core.formats.digests import Digest, Sha256
from samerun.core.formats.document import Document, Model, Name, Platform, RelativePath
from samerun.core.formats.verdict import Status


class Signature(Model):
    """One signature in a DSSE envelope."""

    keyid: str | None = Field(None, description="Only a hint. Verification ignores it.")
    sig: str = Field(description="Base64.")


class Envelope(Model):
    """A DSSE envelope: a Base64-encoded in-toto document with exactly one signature."""

    payloadType: Literal["application/vnd.in-toto+json"]
    payload: str = Field(description="Base64.")
    signatures: list[Signature] = Field(min_length=1, max_length=1)


class ReleasedCell(Model):
    """One cell's entry in the release statement: its status and the digests of its documents."""

    status: Status
    identity: Digest
    verdict: Digest | None = Field(None, description="Absent when the cell is in error.")
    record: Digest


class ReleasePredicate(Document):
    """The body of the release statement, which sums up a bundle and lists its other statements.

    Its in-toto predicate type is urn:samerun:release:1.
    """

    format: Literal[1] = 1
    name: Name
    platform: Platform
    signer: Sha256 = Field(description="The SHA-256 of the key's SubjectPublicKeyInfo.")
    samerun: str
    rerun_of: Digest | None = Field(None, description="Digest of the original's SHA256SUMS.")
    full: bool = Field(description="The bundle holds every package.")
    as_expected: bool
    cells: dict[str, ReleasedCell]
    statements: dict[RelativePath, Digest] = Field(description="All other statements, by path.")
