"""The gateway's record on disk: one line for each event, only ever appended to."""

import os
from collections.abc import Iterable
from pathlib import Path

from samerun.core.formats.digests import as_digest, as_sha256
from samerun.core.formats.document import Malformed, parse
from samerun.core.formats.routes import Attempt, Request

_UNIDENTIFIED = b'"unidentified"'


class Journal:
    """The file exists only once something has happened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None

    def write(self, request: Request | None) -> None:
        """A request's later line takes the place of its earlier one. None: an unidentified call."""
        line = request.model_dump_json(exclude_none=True).encode() if request else _UNIDENTIFIED
        unwritten = line + b"\n"
        while unwritten:
            unwritten = unwritten[os.write(self._open(), unwritten) :]

    def sync(self) -> None:
        """When this returns, all that was written survives a loss of power."""
        if self._descriptor is not None:
            os.fsync(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            try:
                self.sync()
            finally:
                os.close(self._descriptor)
                self._descriptor = None

    def _open(self) -> int:
        if self._descriptor is None:
            folder = self.path.parent
            new_folders = [each for each in (folder, *folder.parents) if not each.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            for entry in (self.path, *new_folders):
                holder = os.open(entry.parent, os.O_RDONLY)
                try:
                    os.fsync(holder)
                finally:
                    os.close(holder)
        return self._descriptor


def replay(identity: str, lines: Iterable[bytes]) -> Attempt:
    """A line that was cut short or damaged counts as unidentified, and spoils no other."""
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
    try:
        with open(path, "rb") as lines:
            return replay(identity, lines)
    except FileNotFoundError:
        return replay(identity, [])


class Journals:
    """Whoever adds or clears one holds the cell's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def new(self, identity: str) -> Path:
        number = max((int(path.name.split(".")[0]) for path in self._paths()), default=0) + 1
        return self._folder / f"{number:09}.{as_sha256(identity)}.journal"

    def attempts(self) -> list[Attempt]:
        """Each under the identity that it was written with."""
        return [read_journal(_identity(path), path) for path in self._paths()]

    def identities(self) -> set[str]:
        return set(map(_identity, self._paths()))

    def clear(self) -> None:
        for path in self._paths():
            path.unlink()

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob(f"{'[0-9]' * 9}.{'[0-9a-f]' * 64}.journal"))


def _identity(journal: Path) -> str:
    return as_digest(journal.name.split(".")[1])
