"""The formats of results: a cell's identity, verdict and run record, and a build's record.

A repeatable check gives the same verdict, byte for byte. What may vary goes in the run record.
"""

from typing import Literal

from pydantic import Field, FiniteFloat

from samerun.core.formats.digests import Digest, GitId, Sha256
from samerun.core.formats.document import (
    Document,
    Model,
    Name,
    Outcome,
    Platform,
    PythonVersion,
    RelativePath,
)
from samerun.core.formats.locks import FileName, PackageName
from samerun.core.formats.routes import Attribution, Replayed, Resumed, Routing, Traffic

Status = Literal["as-expected", "unexpected", "error"]
_EMULATING = ", emulating "


def emulating(engine: str, platform: Platform, native: Platform) -> str:
    """A run record's `runtime` for an engine that emulates the cell's platform."""
    return f"{engine}{_EMULATING}{platform} on {native}"


class Limits(Model):
    """The resource limits of a cell."""

    seconds: int
    memory_mib: int
    disk_mib: int
    log_mib: int
    processes: int


class Expected(Model):
    """A plan's expectation, as it applies to one cell."""

    tests: list[str]
    outcome: Outcome
    match: str | None = None
    literal: Literal[True] | None = Field(None, description="`*` is not special in its `tests`.")
    reason: str


class SourceIdentity(Model):
    """The part of a cell's identity that says which code was tested, and which image built it."""

    tree: Digest
    archive: Digest | None = None
    commit: GitId | None = None
    version: str | None = None
    project: RelativePath | None = Field(None, description="The folder that is built.")
    build_image: Digest | None = None
    checkout: Digest | None = None
    build_only: Literal["wheel", "sdist"] | None = Field(
        None, description="The file that the cell gets, in place of an installed snapshot."
    )
    source_date: str | None = Field(None, description="The time that the build is told.")
    build_env: dict[str, str] | None = Field(None, description="The build's own variables.")


class Identity(Model):
    """A record of everything that defines a cell, such as its image, source, inputs and arguments.

    Two runs with the same identity are the same experiment.
    """

    check: Name
    snapshot: Name
    python: PythonVersion
    platform: Platform
    image: Digest
    source: SourceIdentity
    members: dict[PackageName, SourceIdentity] | None = Field(
        None, description="A member among the snapshot's files has the snapshot's tree."
    )
    inputs: Digest
    kind: Literal["pytest", "command"]
    arguments: list[str]
    outputs: list[RelativePath]
    environment: dict[str, str]
    limits: Limits
    expectations: list[Expected]
    harness: Digest
    partial: Literal[True] | None = Field(None, description="Set if only some tests were run.")
    last_failed: list[str] | None = Field(None, description="For pytest's `--lf` and `--ff`.")
    routing: Routing | None = None
    rules: Literal[2, 3] | None = Field(None, description="The harness's. Absent for rules 1.")
    may_change: list[str] | None = None
    before: list[list[str]] | None = None
    cwd: RelativePath | None = None
    git: Literal[True] | None = Field(None, description="Its files lie in a stand-in repository.")
    downloads: dict[RelativePath, Digest] | None = None
    scores: dict[str, FiniteFloat] | None = Field(None, description="Each score's tolerance.")
    repeat: int | None = Field(None, description="How often it runs at most.")


class Verdict(Document):
    """A cell's `verdict.json`: its identity, status, test outcomes and the digests of its outputs.

    A repeatable check gives the same bytes on every run.
    """

    format: Literal[1, 2, 3, 4] = Field(
        1, description="2 for rules 2, 3 with scores, 4 for rules 3."
    )
    identity: Identity
    status: Literal["as-expected", "unexpected"]
    tests: dict[str, Outcome]
    matches: dict[str, bool] = Field(description="For each test with a `match`: whether it held.")
    undeclared: dict[str, str] | None = Field(
        None, description="By declared test: trouble in its failure that no `match` names."
    )
    outputs: dict[RelativePath, Digest]
    attribution: Attribution | None = Field(None, description="Only for a cell with routes.")
    scores: dict[str, FiniteFloat] | None = Field(None, description="Those that the plan declares.")
    other_scores: Digest | None = Field(None, description="Of all else that `scores.json` holds.")


class RunRecord(Document):
    """A cell's `run.json`: the details that may differ between runs, such as times and messages."""

    format: Literal[1, 2, 3] = Field(
        1,
        description="2 with a recording, embeddings or a hand-over. "
        "3 with interactions, token counts or resumed answers.",
    )
    identity: Digest
    verdict: Digest | None = Field(None, description="Absent when the cell is in error.")
    error: str | None = None
    started: str = Field(description="RFC 3339, in UTC.")
    seconds: float
    runtime: str
    kernel: str
    worker: str | None = Field(None, description="The Dask worker, unless the signer ran it.")
    samerun: str
    exit_status: int | None = None
    messages: dict[str, str] = Field(description="By test: why it did not pass.")
    warnings: list[str]
    asserted: list[str] = Field(description="Which of the snapshot's hashes the plan states.")
    wheel: FileName | None = Field(
        None,
        description="The wheel that was installed, if we built it or `wheels` names it. "
        "With `build_only`, the wheel or sdist that the cell got in its place.",
    )
    wheel_sha256: Sha256 | None = None
    wheel_differs: Literal[True] | None = Field(
        None, description="It was built from the sdist, and the tree's own has other contents."
    )
    snapshot_folders: list[str] = Field(description="Where in the cell the snapshot's code lay.")
    imports: dict[str, str] = Field(description="Where pytest imported its top modules from.")
    traffic: Traffic | None = Field(None, description="Only for a cell with routes.")

    @property
    def is_emulated(self) -> bool:
        return _EMULATING in self.runtime

    @property
    def replayed(self) -> Replayed | None:
        """Where the model's answers came from, if not from the model."""
        return self.traffic.replayed if self.traffic else None

    @property
    def resumed(self) -> list[Resumed]:
        """The origin of each answer that came from an earlier execution of the cell."""
        return self.traffic.resumed if self.traffic else []


class BuildRecord(Document):
    """A `build.json`: the hashes of the distributions that samerun built from a source tree."""

    format: Literal[1, 2] = Field(1, description="2 with `sdist`.")
    tree: Digest
    build_image: Digest
    files: dict[FileName, Sha256]
    sdist: FileName | None = Field(None, description="If the wheel was built from this file.")
    sdist_image: Digest | None = Field(None, description="If another image built that.")
