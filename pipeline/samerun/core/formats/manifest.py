"""A listing of files. Its digest is the tree digest: it covers names, bytes, modes and links."""

from typing import Literal

from pydantic import Field

from samerun.core.formats.digests import Sha256
from samerun.core.formats.document import Document, Model, RelativePath, Size


class FileEntry(Model):
    sha256: Sha256
    size: Size
    executable: bool


class LinkEntry(Model):
    link: str = Field(min_length=1, pattern=r"^[^\x00]*$")


class Manifest(Document):
    format: Literal[1] = 1
    files: dict[RelativePath, FileEntry | LinkEntry]


class LocalSource(Document):
    """A `path` snapshot as it stood when the run began. No lock can hold that."""

    format: Literal[1] = 1
    tree: Manifest
    version: str | None = Field(None, description="Given to back ends that would ask Git for it.")
