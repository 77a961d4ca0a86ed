"""The facts about a Git checkout that a build may ask for. They hold no author, message or file."""

from typing import Annotated, Literal

from pydantic import Field

from samerun.core.formats.document import Model, RelativePath, Size

MAX_COMMITS = 5_000_000

CommitId = Annotated[str, Field(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")]
RefName = Annotated[str, Field(pattern=r"^[^\x00-\x20\x7f]+$")]
GitTime = Annotated[str, Field(pattern=r"^\d+ [+-]\d{4}$", description="Seconds, and a zone.")]


class Tag(Model):
    """A tag that the current commit descends from."""

    name: RefName
    distance: Size = Field(description="How many commits the current one has beyond it.")
    steps: Size | None = Field(None, description="The same along first parents, if it is on them.")
    committed: GitTime = Field(description="When its commit was made.")
    annotated: GitTime | None = Field(None, description="When it was made, if it is annotated.")


class Head(Model):
    """The commit that is checked out."""

    commit: CommitId
    abbreviation: Size = Field(description="How many digits its short id has.")
    authored: GitTime
    committed: GitTime
    branch: RefName | None = None
    commits: int = Field(ge=1, le=MAX_COMMITS, description="Itself and all its ancestors.")
    steps: Size = Field(description="How many of its ancestors are on its line of first parents.")
    tags: list[Tag]
    edited_on: Size | None = Field(
        None, description="With uncommitted edits: the start of today, in seconds since 1970."
    )


class Revision(Model):
    """The commit that a `path` snapshot was released from. It is empty if there is none."""

    commit: CommitId | None = None
    edited: bool | None = Field(None, description="The snapshot's files are not the commit's.")
    artifacts: Literal[True] | None = Field(
        None, description="It also has files that Git ignores, which `edited` does not count."
    )


class Checkout(Model):
    """A snapshot's place in a Git checkout. It has only `folder` unless the build asks Git."""

    folder: RelativePath | Literal[""] = Field(
        description="From the repository's top. Its names are made up unless the build asks Git."
    )
    head: Head | None = Field(None, description="Also absent before the first commit.")
    added: list[RelativePath] | None = Field(None, description="Tracked, and not yet committed.")
    untracked: list[RelativePath] | None = None
