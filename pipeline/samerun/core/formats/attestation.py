"""The envelope around every statement, and the one predicate that is our own."""

from typing import Literal

from pydantic import Field

from samerun.core.formats.digests import Digest, Sha256
from samerun.core.formats.document import Document, Model, Name, Platform, RelativePath
from samerun.core.formats.verdict import Status


class Signature(Model):
    keyid: str | None = Field(None, description="A hint for readers. It decides nothing.")
    sig: str = Field(description="Base64.")


class Envelope(Model):
    """A DSSE envelope with one signature."""

    payloadType: Literal["application/vnd.in-toto+json"]
    payload: str = Field(description="Base64.")
    signatures: list[Signature] = Field(min_length=1, max_length=1)


class ReleasedCell(Model):
    status: Status
    identity: Digest
    verdict: Digest | None = Field(None, description="Absent when the cell is in error.")
    record: Digest


class ReleasePredicate(Document):
    """The predicate of type urn:samerun:release:1."""

    format: Literal[1] = 1
    name: Name
    platform: Platform
    signer: Sha256 = Field(description="The SHA-256 of the key's SubjectPublicKeyInfo.")
    samerun: str
    rerun_of: Digest | None = Field(None, description="Of the rerun bundle's SHA256SUMS.")
    full: bool = Field(description="The bundle holds every package.")
    as_expected: bool
    cells: dict[str, ReleasedCell]
    statements: dict[RelativePath, Digest] = Field(description="Every other statement's file.")
