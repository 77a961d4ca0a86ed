"""Each cell's results, kept in the cache for reuse. Nothing beside the plan is ever read back.

A result is found by its identity and checked by digest from there on, so damage makes it missing.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from samerun.cache import Cache, recall, remember
from samerun.formats.document import (
    Digest,
    Document,
    M,
    Malformed,
    Model,
    RelativePath,
    Sha256,
    Size,
    canonical,
    parse,
)
from samerun.formats.routes import SourceState
from samerun.formats.verdict import Cell, Identity, RunRecord, Verdict
from samerun.run.result import CellResult
from samerun.tree import File


class _Piece(Model):
    sha256: Sha256
    size: Size
    offset: Size


class _Entry(Document):
    identity: Identity
    verdict: Verdict | None = None
    record: RunRecord
    source: SourceState
    contents: Sha256  # the log and the files, one after another
    log: _Piece
    files: dict[RelativePath, _Piece]


class ResultStore:
    """`owner` is the file that the results belong to: no other plan's run can find them."""

    def __init__(self, cache: Cache, owner: Path) -> None:
        self.cache = cache
        self._owner = os.fsdecode(owner.resolve())

    def folder(self, cell: Cell) -> Path:
        return self.cache.root / "results" / _sha256(canonical([self._owner, *cell]))

    def get(self, cell: Cell, identity: Digest) -> CellResult | None:
        pointer = self._pointer(cell, identity)
        sha256, _, seal = (recall(pointer) or "").partition(" ")
        entry = self.document(_Entry, sha256) if seal == _seal(pointer, sha256) else None
        if not (entry and (contents := self.cache.find(entry.contents))):
            return None
        if entry.record.verdict != (entry.verdict and entry.verdict.digest()):
            return None

        def file(piece: _Piece) -> File:
            return File(piece.sha256, piece.size, False, contents.holder, piece.offset)

        files = {path: file(piece) for path, piece in entry.files.items()}
        return CellResult(
            cell, entry.identity, entry.verdict, entry.record, file(entry.log), files, entry.source
        )

    def put(self, result: CellResult) -> None:
        """Takes the place of any result of the same identity: the latest evidence counts."""
        pieces: list[_Piece] = []

        def contents() -> Iterator[bytes]:
            offset = 0
            for file in (result.log, *result.files.values()):
                pieces.append(_Piece(sha256=file.sha256, size=file.size, offset=offset))
                offset += file.size
                yield from file.chunks()

        stored = self.cache.add(contents())
        entry = _Entry(
            identity=result.identity,
            verdict=result.verdict,
            record=result.record,
            source=result.source,
            contents=stored.sha256,
            log=pieces[0],
            files=dict(zip(result.files, pieces[1:], strict=True)),
        )
        # Not the canonical form, which would sort the tests out of the order that they ran in.
        sha256 = self.cache.add([json.dumps(entry.data()).encode()]).sha256
        pointer = self._pointer(result.cell, result.record.identity)
        remember(pointer, f"{sha256} {_seal(pointer, sha256)}")

    def forget(self, cell: Cell, identity: Digest) -> None:
        self._pointer(cell, identity).unlink(missing_ok=True)

    def latest(self, cell: Cell) -> CellResult | None:
        """What the plan itself last gave. It serves to say what has changed since."""
        sha256 = recall(self.folder(cell) / "latest") or ""
        return self.get(cell, f"sha256:{sha256}") if re.fullmatch("[0-9a-f]{64}", sha256) else None

    def mark_latest(self, result: CellResult) -> None:
        path, sha256 = self.folder(result.cell) / "latest", _hex(result.record.identity)
        if recall(path) != sha256:
            remember(path, sha256)

    def document(self, model: type[M], sha256: str) -> M | None:
        """A document in the cache, hashed as it is read."""
        data = file.read() if (file := self.cache.find(sha256)) else b""
        try:
            return parse(model, data) if _sha256(data) == sha256 else None
        except Malformed:
            return None

    def _pointer(self, cell: Cell, identity: Digest) -> Path:
        return self.folder(cell) / _hex(identity)


def _seal(pointer: Path, sha256: str) -> str:
    """Ties an entry to its cell and identity, so that a pointer cannot be moved or redirected."""
    return _sha256(f"{pointer.parent.name} {pointer.name} {sha256}".encode())


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _hex(digest: Digest) -> str:
    return digest.removeprefix("sha256:")
