"""Manifests, which list a tree of files so that one digest can stand for the whole tree."""

from json.encoder import encode_basestring_ascii as _quoted
from typing import Annotated, Literal

from pydantic import Field

from samerun.core.formats.checkout import Checkout, Revision
from samerun.core.formats.digests import Sha256
from samerun.core.formats.document import Document, Model, RelativePath, Size


class FileEntry(Model):
    """A regular file in a manifest."""

    sha256: Sha256
    size: Size
    executable: bool


class LinkEntry(Model):
    """A symbolic link in a manifest. `link` is its target."""

    link: str = Field(min_length=1, pattern=r"^[^\x00]*$")


# Nothing can be both, so pydantic need not try the second once the first fits.
_Entry = Annotated[FileEntry | LinkEntry, Field(union_mode="left_to_right")]


class Manifest(Document):
    """A listing of a tree's files and symbolic links, by path.

    Its digest is the tree digest, which covers names, contents, executable bits and link targets.
    """

    format: Literal[1] = 1
    files: dict[RelativePath, _Entry]

    def encode(self) -> bytes:
        """The same bytes as for any model. `json` takes five times as long to indent them."""
        entries = ",\n".join(
            f"    {_quoted(path)}: {{\n      {_members(self.files[path])}\n    }}"
            for path in sorted(self.files)
        )
        files = f"{{\n{entries}\n  }}" if entries else "{}"
        return f'{{\n  "files": {files},\n  "format": {self.format}\n}}\n'.encode()


def _members(entry: FileEntry | LinkEntry) -> str:
    if isinstance(entry, FileEntry):
        return (
            f'"executable": {"true" if entry.executable else "false"},\n'
            f'      "sha256": "{entry.sha256}",\n      "size": {entry.size}'
        )
    return f'"link": {_quoted(entry.link)}'


class LocalSource(Document):
    """A listing of a `path` snapshot's files as they were when the run began.

    It is kept apart from the lock because local files can change between runs.
    """

    format: Literal[1, 2, 3] = Field(1, description="2 with `checkout`, and 3 with `revision`.")
    tree: Manifest
    checkout: Checkout | None = Field(None, description="Absent outside Git, or with `version`.")
    version: str | None = Field(None, description="For build back ends that would ask Git for it.")
    revision: Revision | None = Field(None, description="No part of any cell's identity.")
