"""Store each cell's results in the cache, for reuse by later runs.

A result is looked up by its identity and checked by digest, so a damaged one counts as missing. The
copy in `.samerun/` is never read back.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import (
    SHA256_PATTERN,
    Digest,
    Sha256,
    as_digest,
    as_sha256,
    sha256_of,
)
from samerun.core.formats.document import (
    Document,
    M,
    Malformed,
    Model,
    RelativePath,
    Size,
    canonical,
    parse,
)
from samerun.core.formats.routes import SourceState, Traffic
from samerun.core.formats.verdict import Identity, RunRecord, Verdict
from samerun.host.files import remove
from samerun.models.interface import AnswerLogs, Recording, as_recording, count_answers
from samerun.run.edits import Edit
from samerun.run.results import CellResult
from samerun.store.atomic import read_if_exists, write_text
from samerun.store.cache import Cache, read_pointer, write_pointer
from samerun.store.eviction import PAID
from samerun.store.tree import File


class _Piece(Model):
    """The place of one file within an entry's `contents`."""

    sha256: Sha256
    size: Size
    offset: Size
    executable: bool | None = None


class _Entry(Document):
    """A `CellResult` as it is stored."""

    format: Literal[1] = 1
    identity: Identity
    verdict: Verdict | None = None
    record: RunRecord
    source: SourceState
    contents: Sha256  # the log and the files, one after another
    log: _Piece
    files: dict[RelativePath, _Piece]
    coverage: _Piece | None = None
    absent: list[str] | None = None
    edits: dict[str, Edit] | None = None
    edited_files: dict[str, _Piece] | None = None


class ResultStore:
    """The cached results of one plan.

    Results are filed under `owner`, the real path of a plan, so no other plan finds them.
    """

    def __init__(self, cache: Cache, owner: Path) -> None:
        self.cache = cache
        self._owner = os.fsdecode(owner)

    def folder(self, cell: Cell) -> Path:
        """The cache folder that holds the pointers to the cell's results, and its journals."""
        return self.cache.root / "results" / sha256_of(canonical([self._owner, *cell]))

    def get(self, cell: Cell, identity: Digest) -> CellResult | None:
        """The stored result with this identity, or None if it is missing or damaged."""
        hashes = read_pointer(self._pointer(cell, identity))
        entry = self.document(_Entry, hashes[0]) if hashes else None
        if not (entry and (contents := self.cache.find(entry.contents))):
            return None
        if entry.record.verdict != (entry.verdict and entry.verdict.digest()):
            return None

        traffic, recording = entry.record.traffic, None
        if (
            traffic
            and traffic.recording
            and not (recording := self.cache.find(as_sha256(traffic.recording)))
        ):
            return None

        def file(piece: _Piece) -> File:
            return File(
                piece.sha256, piece.size, bool(piece.executable), contents.holder, piece.offset
            )

        files = {path: file(piece) for path, piece in entry.files.items()}
        return CellResult(
            cell,
            entry.identity,
            entry.verdict,
            entry.record,
            file(entry.log),
            files,
            entry.source,
            coverage=file(entry.coverage) if entry.coverage else None,
            recording=recording,
            absent=entry.absent or (),
            edits=entry.edits or {},
            edited_files={path: file(piece) for path, piece in (entry.edited_files or {}).items()},
        )

    def put(self, result: CellResult) -> None:
        """Store a result. It replaces any earlier result with the same identity."""
        parts: list[tuple[File, _Piece]] = []

        def placed(file: File, executable: bool = False) -> _Piece:
            offset = parts[-1][1].offset + parts[-1][1].size if parts else 0
            piece = _Piece(
                sha256=file.sha256, size=file.size, offset=offset, executable=executable or None
            )
            parts.append((file, piece))
            return piece

        log = placed(result.log)
        files = {path: placed(file) for path, file in result.files.items()}
        coverage = placed(result.coverage) if result.coverage else None
        edited = result.edited_files if result.identity.routing else {}
        edited_files = {path: placed(file, file.executable) for path, file in edited.items()}
        stored = self.cache.add(chunk for file, _ in parts for chunk in file.chunks())
        entry = _Entry(
            identity=result.identity,
            verdict=result.verdict,
            record=result.record,
            source=result.source,
            contents=stored.sha256,
            log=log,
            files=files,
            coverage=coverage,
            absent=list(result.absent) or None,
            edits=dict(result.edits) or None,
            edited_files=edited_files or None,
        )
        # Canonical JSON would sort the tests. Plain JSON keeps the order in which they ran.
        sha256 = self.cache.add([json.dumps(entry.data()).encode()]).sha256
        if result.identity.routing:
            write_text(self.folder(result.cell) / PAID, "")
        recording = [self.cache.add(result.recording.chunks()).sha256] if result.recording else []
        pointer = self._pointer(result.cell, result.record.identity)
        write_pointer(pointer, sha256, stored.sha256, *recording)

    def last_recording(self, cell: Cell, arguments: Sequence[str]) -> Recording | None:
        """The recording for a replay that adds these arguments of pytest.

        That is the last one with the same arguments, or else that of the whole check, or else any.
        """
        for added in (arguments, ()):
            if recording := self._read_recording(self._recording_pointer(cell, added)):
                return recording
        return next(self.all_recordings(cell), None)

    def mark_recording(
        self, cell: Cell, recording: Recording, arguments: Sequence[str], went_well: bool
    ) -> None:
        """Keep a recording, and make it the first that a replay tries.

        Unless its execution `went_well`, it goes before none that has more answers.
        """
        pointer = self._recording_pointer(cell, arguments)
        earlier = self._read_recording(pointer)
        if earlier == recording:
            return
        if earlier:
            self._keep_recording(cell, earlier)
        self._keep_recording(cell, recording)
        if earlier and earlier.answers > recording.answers and not went_well:
            return
        self._write_recording(pointer, recording)
        for outdated in self.folder(cell).glob("part-*") if went_well and not arguments else ():
            if part := self._read_recording(outdated):
                self._keep_recording(cell, part)
            remove(outdated)

    def all_recordings(self, cell: Cell) -> Iterator[Recording]:
        """Yield the cell's recordings, newest first, and then the answers of unfinished ones."""
        pointers = self.folder(cell).glob("recording-*")
        for pointer in sorted(pointers, key=os.path.getmtime, reverse=True):
            if recording := self._read_recording(pointer):
                yield recording
        logs = self.answer_logs(cell)
        for log in sorted([*logs.unfinished(), *logs.unreleased()], reverse=True):
            if recording := as_recording(log, self.cache.scratch):
                yield recording

    def answer_logs(self, cell: Cell) -> AnswerLogs:
        """The answers from which a later execution of the cell may go on."""
        return AnswerLogs(self.folder(cell))

    def retire_answers(self, cell: Cell, identity: Digest, logs: Sequence[Path]) -> None:
        """Turn answer logs into recordings, which can be replayed and no longer resumed."""
        for log in logs:
            kept = self._read_recording(self._kept_pointer(cell, identity))
            is_needed = count_answers(log) > (kept.answers if kept else 0)
            if is_needed and (recording := as_recording(log, self.cache.scratch)):
                self._keep_recording(cell, recording)
            remove(log)

    def forget(self, cell: Cell, identity: Digest) -> None:
        """Drop the result with this identity, if there is one."""
        remove(self._pointer(cell, identity))

    def latest(self, cell: Cell) -> CellResult | None:
        """The result last passed to `mark_latest`. It is used to explain what has changed since."""
        sha256 = read_if_exists(self.folder(cell) / "latest") or ""
        return self.get(cell, as_digest(sha256)) if re.fullmatch(SHA256_PATTERN, sha256) else None

    def mark_latest(self, result: CellResult) -> None:
        """Record `result` as the most recent one for its cell."""
        path, sha256 = self.folder(result.cell) / "latest", as_sha256(result.record.identity)
        if read_if_exists(path) != sha256:
            write_text(path, sha256)

    def last_failed(self, cell: Cell) -> set[str]:
        """The tests last passed to `set_last_failed`, or none if that list is damaged."""
        try:
            return {*map(str, json.loads(read_if_exists(self.folder(cell) / "failed") or "[]"))}
        except (ValueError, TypeError):
            return set()

    def set_last_failed(self, cell: Cell, tests: set[str]) -> None:
        write_text(self.folder(cell) / "failed", json.dumps(sorted(tests)))

    def document(self, model: type[M], sha256: str) -> M | None:
        """The cached document with this hash, or None if it is missing or damaged."""
        data = file.read() if (file := self.cache.find(sha256)) else b""
        try:
            return parse(model, data) if sha256_of(data) == sha256 else None
        except Malformed:
            return None

    def _keep_recording(self, cell: Cell, recording: Recording) -> None:
        """Keep a recording for good, unless one of the same identity has more answers."""
        pointer = self._kept_pointer(cell, recording.traffic.identity)
        kept = self._read_recording(pointer)
        if recording.answers and not (kept and kept.answers > recording.answers):
            self._write_recording(pointer, recording)

    def _write_recording(self, pointer: Path, recording: Recording) -> None:
        file = self.cache.find(recording.file.sha256) or self.cache.add(recording.file.chunks())
        hashes = [self.cache.add([recording.traffic.encode()]).sha256, file.sha256]
        write_text(pointer.with_name(PAID), "")
        if read_pointer(pointer) != hashes:
            write_pointer(pointer, *hashes)

    def _read_recording(self, pointer: Path) -> Recording | None:
        hashes = read_pointer(pointer)
        if len(hashes) != 2:
            return None
        traffic, file = self.document(Traffic, hashes[0]), self.cache.find(hashes[1])
        return Recording(traffic, file) if traffic and file else None

    def _recording_pointer(self, cell: Cell, arguments: Sequence[str]) -> Path:
        kind = "part" if arguments else "whole"
        return self.folder(cell) / f"{kind}-{sha256_of(canonical([*arguments]))}"

    def _kept_pointer(self, cell: Cell, identity: Digest) -> Path:
        return self.folder(cell) / f"recording-{as_sha256(identity)}"

    def _pointer(self, cell: Cell, identity: Digest) -> Path:
        return self.folder(cell) / as_sha256(identity)
