"""The gateway's record on disk: append-only files with one line of JSON for each event."""

import os
from collections.abc import Iterable
from pathlib import Path

from samerun.core.formats.digests import as_digest, as_sha256
from samerun.core.formats.document import Malformed, parse
from samerun.core.formats.routes import Attempt, Request
from samerun.host.files import BINARY, remove, sync_file, sync_folder

_UNIDENTIFIED = b'"unidentified"'


class Journal:
    """The record of one execution of a cell. Its file is created by the first write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.latest: dict[str, Request] = {}  # each request's current state, by its id
        self._descriptor: int | None = None

    def write(self, request: Request | None) -> None:
        """Append a request's current state, or for None a call that could not be identified.

        When the journal is read, a request's last line replaces its earlier ones.
        """
        if request:
            self.latest[request.id] = request
        line = request.model_dump_json(exclude_none=True).encode() if request else _UNIDENTIFIED
        unwritten = line + b"\n"
        while unwritten:
            unwritten = unwritten[os.write(self._open(), unwritten) :]

    def sync(self) -> None:
        """Flush the file to disk, so that everything written so far survives a loss of power."""
        if self._descriptor is not None:
            sync_file(self._descriptor)

    def close(self) -> None:
        """Sync and close the file, if it was ever opened."""
        if self._descriptor is not None:
            try:
                self.sync()
            finally:
                os.close(self._descriptor)
                self._descriptor = None

    def _open(self) -> int:
        if self._descriptor is None:
            folder = self.path.parent
            new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND | BINARY
            self._descriptor = os.open(self.path, appending, 0o600)
            for entry in (self.path, *new_folders):
                sync_folder(entry.parent)
        return self._descriptor


def replay(identity: str, lines: Iterable[bytes]) -> Attempt:
    """Rebuild an execution's requests from the lines of its journal.

    A truncated or damaged line counts as an unidentified call, and does not affect other lines.
    """
    requests: dict[str, Request] = {}
    unidentified = 0
    for line in lines:
        try:
            request = parse(Request, line)
        except Malformed:
            unidentified += 1
        else:
            requests[request.id] = request
    return Attempt(identity=identity, requests=list(requests.values()), unidentified=unidentified)


def read_journal(identity: str, path: Path) -> Attempt:
    """Read the journal at `path`. A missing file means that the cell made no calls."""
    try:
        with open(path, "rb") as lines:
            return replay(identity, lines)
    except FileNotFoundError:
        return replay(identity, [])


class Journals:
    """The folder of one cell's journals. Hold the cell's lock to add or clear journals."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def new(self, identity: str) -> Path:
        """Return the path for the next journal. Its name holds a serial number and `identity`."""
        number = max((int(path.name.split(".")[0]) for path in self._paths()), default=0) + 1
        return self._folder / f"{number:09}.{as_sha256(identity)}.journal"

    def attempts(self) -> list[Attempt]:
        """Read all journals, oldest first, each with the identity that it was written under."""
        return [read_journal(_identity(path), path) for path in self._paths()]

    def identities(self) -> set[str]:
        """Return the digests of the identities that have a journal here."""
        return set(map(_identity, self._paths()))

    def clear(self) -> None:
        """Delete all of the cell's journals."""
        for path in self._paths():
            remove(path)

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob(f"{'[0-9]' * 9}.{'[0-9a-f]' * 64}.journal"))


def _identity(journal: Path) -> str:
    return as_digest(journal.name.split(".")[1])
