"""What is known of one file in an archive or a commit."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

CHUNK = 2**18

_ELF, _PE, _WEBASSEMBLY = b"\x7fELF", b"MZ", b"\0asm"
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")


class Member(NamedTuple):
    """One file. A link that leads to a file is described as that file."""

    sha256: str
    size: int
    executable: bool = False
    link: str | None = None  # the target of a link that leads to a folder, or to nothing
    is_binary: bool = False  # whether it starts like an ELF, Mach-O, PE or WebAssembly file

    def has_content_of(self, other: Member) -> bool:
        return (self.sha256, self.link) == (other.sha256, other.link)

    def is_same_as(self, other: Member | None) -> bool:
        if other is None:
            return False
        return self.has_content_of(other) and self.executable == other.executable


class Item(NamedTuple):
    """One entry of an archive that is being read. `chunks` is valid until the next entry."""

    name: str
    kind: Literal["file", "folder", "link"]
    mode: int
    chunks: Iterator[bytes]
    target: str = ""


def file_member(chunks: Iterable[bytes], *, executable: bool = False) -> Member:
    """Describe the file that has these bytes."""
    digest, size, start = hashlib.sha256(), 0, b""
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
        start += chunk[: 4 - len(start)]
    is_binary = start.startswith((_ELF, _PE, _WEBASSEMBLY, *_MACH_O))
    return Member(digest.hexdigest(), size, executable, None, is_binary)


def link_member(target: str) -> Member:
    """Describe a link that leads to no file."""
    text = target.encode(errors="surrogateescape")
    return Member(hashlib.sha256(text).hexdigest(), len(text), link=target)


def member_on_disk(path: Path) -> Member:
    """Describe the regular file at `path`."""
    with open(path, "rb") as stream:
        executable = bool(os.fstat(stream.fileno()).st_mode & 0o111)
        return file_member(iter(lambda: stream.read(CHUNK), b""), executable=executable)


def is_bytecode(path: str) -> bool:
    return path.lower().endswith((".pyc", ".pyo"))


def mode_note(published: Member) -> str:
    """The note for a published file whose executable bit is not as expected."""
    return "it is executable" if published.executable else "it is not executable"
