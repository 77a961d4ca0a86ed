"""A cell's answers on disk, from the moment that each arrives until the cell is finished.

Each execution appends to a file of its own. A line has a request's record, a tab, and its line of
the recording. The record holds that line's digest, so a cut or damaged line counts as missing.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from samerun.core.formats.digests import as_digest, as_sha256, digest_of
from samerun.core.formats.document import Malformed, parse
from samerun.core.formats.recording import Exchange
from samerun.core.formats.routes import Request, Resumed, Traffic
from samerun.host.files import replace
from samerun.models.replay import Recording
from samerun.store.tree import File, Spool

_UNFINISHED = ".unfinished"
_UNRELEASED = ".unreleased"  # the cell is finished, and its release is not


class KeptAnswer(NamedTuple):
    """A completed request. Its record's `resumed` says where the provider gave the answer."""

    record: Request
    line: File


class AnswerLog:
    """The file to which one execution, which began at `started`, adds its answers."""

    def __init__(self, path: Path, started: str) -> None:
        self._path = path
        self._started = started

    def add(self, record: Request, line: bytes) -> None:
        origin = record.resumed or Resumed(request=record.id, started=self._started)
        record = record.model_copy(update={"resumed": origin, "exchange": digest_of(line)})
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch(mode=0o600)
        with open(self._path, "ab") as stream:
            stream.write(record.model_dump_json(exclude_none=True).encode() + b"\t" + line)


class AnswerLogs:
    """The folder of one cell's answer logs. Hold the cell's lock to add or change logs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def new(self, identity: str, started: str) -> AnswerLog:
        name = f"{time.time_ns():020}.{as_sha256(identity)}{_UNFINISHED}"
        return AnswerLog(self._folder / name, started)

    def unfinished(self, identity: str | None = None) -> list[Path]:
        """The logs of unfinished executions with this identity, or with any. Oldest first."""
        return self._paths(identity, _UNFINISHED)

    def unreleased(self, identity: str | None = None) -> list[Path]:
        """The logs of finished executions whose release wrote no bundle. Oldest first."""
        return self._paths(identity, _UNRELEASED)

    def keep_for_release(self, identity: str) -> None:
        """Set these logs aside, so that only a release goes on from them."""
        for path in self.unfinished(identity):
            replace(path, path.with_suffix(_UNRELEASED))

    def _paths(self, identity: str | None, suffix: str) -> list[Path]:
        return sorted(self._folder.glob(f"*.{as_sha256(identity) if identity else '*'}{suffix}"))


def read_answers(logs: Sequence[Path], scratch: Path) -> list[KeptAnswer]:
    """Copy the answers of these logs to `scratch`, each once, in the order of their requests."""
    answers: dict[str, KeptAnswer] = {}
    with Spool(scratch) as spool:
        for log in logs:
            found = []
            for record, line in _intact_lines(log):
                if record.resumed and record.resumed.request not in answers:
                    asked = parse(Exchange, line).started
                    found.append((asked, record.resumed.request, record, spool.add(line)))
            for _, origin, record, file in sorted(found, key=lambda entry: entry[0]):
                answers[origin] = KeptAnswer(record, file)
    return list(answers.values())


def as_recording(log: Path, scratch: Path) -> Recording | None:
    """One log's answers as a recording for a replay, or None if it has none."""
    if not (answers := read_answers([log], scratch)):
        return None
    with Spool(scratch) as spool:
        file = spool.add(answer.line.read() for answer in answers)
    traffic = Traffic(
        identity=as_digest(log.name.split(".")[1]),
        requests=[answer.record for answer in answers],
        unidentified=0,
        source="unobserved",
        interrupted=[],
        recording=as_digest(file.sha256),
    )
    return Recording(traffic, file)


def count_answers(log: Path) -> int:
    return sum(1 for _ in _intact_lines(log))


def _intact_lines(log: Path) -> Iterator[tuple[Request, bytes]]:
    # A replay holds no lock, so another run may just have finished with this log.
    with suppress(FileNotFoundError), open(log, "rb") as stream:
        for text in stream:
            head, _, line = text.partition(b"\t")
            try:
                record = parse(Request, head)
            except Malformed:
                continue
            if record.exchange == digest_of(line):
                yield record, line
