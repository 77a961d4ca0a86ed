"""The DSSE envelope around every signed statement, and samerun's own documents about a bundle."""

from typing import Literal

from pydantic import Field

from samerun.core.formats.checkout import Revision
from samerun.core.formats.digests import Digest, Sha256
from samerun.core.formats.document import Document, Model, Name, Platform, RelativePath
from samerun.core.formats.verdict import Status

# How runs compare, from the worst to the best.
Agreement = Literal["incomparable", "different", "unknown", "same"]
# How the tests' outcomes on two platforms compare.
Outcomes = Literal["differ", "unknown", "agree"]


class Signature(Model):
    """One signature in a DSSE envelope."""

    keyid: str | None = Field(None, description="Only a hint. Verification ignores it.")
    sig: str = Field(description="Base64.")


class Envelope(Model):
    """A DSSE envelope: a Base64-encoded in-toto document with exactly one signature."""

    payloadType: Literal["application/vnd.in-toto+json"]
    payload: str = Field(description="Base64.")
    signatures: list[Signature] = Field(min_length=1, max_length=1)


class SignerClaim(Document):
    """A `signer.json`, which names the only signer who may sign a bundle's SHA256SUMS."""

    format: Literal[1] = 1
    ssh_key: str | None = Field(None, description="As in a `.pub` file, with no comment.")
    identity: str | None = Field(None, description="For Sigstore, in place of `ssh_key`.")
    issuer: str | None = Field(None, description="The OIDC issuer of `identity`.")


class ReleasedSnapshot(Revision):
    """Which state of a project a `path` snapshot is."""

    version: str | None = Field(None, description="Absent if nothing is built, and none is given.")


class ReleasedCell(Model):
    """One cell's entry in the release statement: its status and the digests of its documents."""

    status: Status
    identity: Digest
    verdict: Digest | None = Field(None, description="Absent when the cell is in error.")
    record: Digest
    compared: Agreement | None = Field(None, description="With the original, in a rerun.")
    replayed: Literal[True] | None = Field(None, description="Its answers came from a recording.")


class AcrossPlatforms(Model):
    """What a rerun says of an original that ran on another platform."""

    original_platform: Platform
    outcomes: Outcomes = Field(description="How the tests' outcomes compare with the original's.")


class ReleasePredicate(Document):
    """The body of the release statement, which sums up a bundle and lists its other statements.

    Its in-toto predicate type is urn:samerun:release:1.
    """

    format: Literal[1, 2, 3] = Field(
        1, description="2 if it has `compared` or `snapshots`, and 3 with `across`."
    )
    name: Name
    platform: Platform
    signer: Sha256 = Field(
        description="The SHA-256 of the SubjectPublicKeyInfo of the key file or the sealing key."
    )
    samerun: str
    rerun_of: Digest | None = Field(None, description="Digest of the original's SHA256SUMS.")
    compared: Agreement | None = Field(None, description="The worst of the cells' `compared`.")
    across: AcrossPlatforms | None = Field(None, description="For a rerun on another platform.")
    snapshots: dict[Name, ReleasedSnapshot] | None = Field(None, description="Those with a `path`.")
    full: bool = Field(description="The bundle holds every package.")
    as_expected: bool
    cells: dict[str, ReleasedCell]
    statements: dict[RelativePath, Digest] = Field(description="All other statements, by path.")
