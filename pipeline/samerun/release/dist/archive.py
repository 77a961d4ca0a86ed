"""Read what an index looks at in a wheel or an sdist, without unpacking it."""

import hashlib
import posixpath
import tarfile
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.store.tree import File, read_chunks

_TEXTS = ("METADATA", "PKG-INFO", "entry_points.txt")
_UNREADABLE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError)


@dataclass
class Archive:
    """The contents of a wheel or an sdist."""

    name: str
    size: int
    unpacked_size: int = 0
    compressions: set[int] = field(default_factory=set)  # of a wheel's members
    hashes: dict[str, str] = field(default_factory=dict)  # by path; for a link, its target
    texts: dict[str, bytes] = field(default_factory=dict)  # the metadata files, by path

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")

    @property
    def metadata_folder(self) -> str:
        """The folder in which PyPI looks for the metadata."""
        if self.is_wheel:
            return "-".join(self.name.split("-")[:2]) + ".dist-info"
        return next(iter(self.hashes), "").partition("/")[0]

    @property
    def metadata_path(self) -> str:
        return f"{self.metadata_folder}/{'METADATA' if self.is_wheel else 'PKG-INFO'}"

    def add(self, path: str, content: IO[bytes]) -> None:
        is_text = path.count("/") == 1 and posixpath.basename(path) in _TEXTS
        digest = hashlib.sha256()
        kept = []
        for chunk in read_chunks(content):
            digest.update(chunk)
            self.unpacked_size += len(chunk)
            if is_text:
                kept.append(chunk)
        self.hashes[path] = digest.hexdigest()
        if is_text:
            self.texts[path] = b"".join(kept)


def read_archive(name: str, file: File, scratch: Path) -> Archive:
    """Read the wheel or sdist whose file name is `name`."""
    archive = Archive(name, file.size)
    with tempfile.TemporaryFile(dir=scratch) as copy:
        copy.writelines(file.chunks())
        copy.seek(0)
        try:
            if archive.is_wheel or name.endswith(".zip"):
                _read_zip(copy, archive)
            else:
                _read_tar(copy, archive)
        except _UNREADABLE as error:
            raise SamerunError(f"{name} cannot be unpacked: {error}.", "Build it again.") from None
    return archive


def _read_zip(stream: IO[bytes], archive: Archive) -> None:
    with zipfile.ZipFile(stream) as zipped:
        for member in zipped.infolist():
            archive.compressions.add(member.compress_type)
            if not member.is_dir():
                with zipped.open(member) as content:
                    archive.add(member.filename, content)


def _read_tar(stream: IO[bytes], archive: Archive) -> None:
    with tarfile.open(fileobj=stream, mode="r|*", encoding="utf-8") as tar:
        for member in tar:
            path = member.name.removeprefix("./")
            if member.isfile() and (content := tar.extractfile(member)):
                archive.add(path, content)
            elif not member.isdir():
                archive.hashes[path] = member.linkname


def describe_difference(first: Archive, second: Archive) -> str:
    """Say what differs inside two archives whose bytes differ."""
    paths = []
    for path in sorted(first.hashes.keys() | second.hashes.keys()):
        if first.hashes.get(path) != second.hashes.get(path):
            paths.append(path)
    # A wheel's RECORD changes with any other file, so it is named only if it is alone.
    causes = [path for path in paths if not path.endswith(".dist-info/RECORD")] or paths
    if causes:
        return f"They differ in {short_list(causes)}."
    return "They hold the same files, with another order, times, modes or compression."
