"""What a finished cell left behind, and the error of a cell that can have no verdict."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from posixpath import normpath
from typing import Literal

from samerun.core.formats.routes import Traffic
from samerun.core.formats.verdict import Identity

SEARCHED_LOG_BYTES = 2**18  # how much of the end of a log is searched for a failure's cause
MAX_REPORT_BYTES = 512 * 2**20

_DETOUR = re.compile(r"/src/(.+?)/\.\.(?=/)")


class ErrorKind(StrEnum):
    """Why a cell has no verdict."""

    TIMED_OUT = auto()
    OVER_LIMIT = auto()
    CRASHED = auto()
    BEFORE_FAILED = auto()
    NOT_STARTED = auto()
    CONTAINER_LOST = auto()
    GATEWAY = auto()
    BAD_REPORT = auto()
    BAD_ARGUMENTS = auto()
    NOT_COLLECTED = auto()
    NOTHING_SELECTED = auto()
    NOTHING_TESTED = auto()
    DEBUGGED = auto()
    INCOMPLETE_RUN = auto()
    NO_LAST_EVENT = auto()
    MISSING_PROGRAM = auto()
    INCOMPLETE_WHEEL = auto()
    WRONG_IMPORT = auto()
    BAD_EXPECTATION = auto()
    BAD_OUTPUT = auto()
    OLD_IMAGE = auto()
    UNWATCHED = auto()


@dataclass(frozen=True)
class CellError:
    """The reason why a cell has no verdict. Code asks its `kind`, and people read its `message`."""

    kind: ErrorKind
    message: str
    status: int | None = None  # the exit status of the `before` command that failed

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class SnapshotCode:
    """Where in a cell the files of the snapshot's wheel lie."""

    files: frozenset[str] = frozenset()  # by path from site-packages
    folders: Sequence[str] = ()  # from which they may be imported
    subfolders: frozenset[str] = frozenset()  # all real folders below /src

    def is_own(self, file: str) -> bool:
        """Whether the file at this path in the cell is one of the snapshot's wheel."""
        # `sys.path` may have an entry such as "/src/tests/..". Behind a link, `..` leads elsewhere.
        while (detour := _DETOUR.match(file)) and detour[1] in self.subfolders:
            file = normpath(detour[0]) + file[detour.end() :]
        return any(file.removeprefix(f"{folder}/") in self.files for folder in self.folders)

    def is_impostor(self, module: str, file: str) -> bool:
        """Whether a module that the snapshot provides was imported from another file in /src."""
        stem = module.replace(".", "/")
        is_provided = f"{stem}.py" in self.files or f"{stem}/__init__.py" in self.files
        return is_provided and file.startswith("/src/") and not self.is_own(file)


@dataclass(frozen=True)
class Observed:
    """What the harness saw a cell ask for, although its wheel or its image lacks it."""

    needed_modules: Sequence[str] = ()  # the wheel's own code imports them
    used_modules: Sequence[str] = ()  # only the tests do
    data_files: Sequence[str] = ()
    system_tables: Sequence[str] | None = None  # None unless the image is too old to have them


@dataclass(frozen=True)
class CommandNotes:
    """What the harness noted of a `command`, each as lines of JSON."""

    runs: Sequence[bytes] = ()  # the report of each run of pytest or unittest
    exceptions: bytes = b""  # those that ended its Python processes
    exits: bytes | None = None  # its tools that failed. None if they were not watched


@dataclass(frozen=True)
class Evidence:
    """The facts about one execution of a cell, as plain data.

    Attributes:
        identity: What was run.
        exit_status: The command's, negative for a signal.
        breakdown: Why the command did not end normally, such as a timeout.
        log: The last `SEARCHED_LOG_BYTES` of what it printed.
        report: The pytest plugin's report or the command's JUnit file, or what is wrong with it.
        outputs: The SHA-256 of each file in /out, by its path from there. None stands for a link.
        unnameable: Files that were not collected for their names, by path from the root.
        scores: The bytes of /out/scores.json, cut off just past their limit.
        changed_files: The inputs and source files that it changed or removed.
        code: Where the snapshot's code lay.
        observed: The harness's notes.
        traffic: Its model requests, if it has routes.
        notes: For a command, its test runs and the ends of its processes.
        stacks: What faulthandler wrote when a Python process crashed, or at the time limit.
        children: The exceptions of the processes that pytest's tests started, as lines of JSON.
    """

    identity: Identity
    exit_status: int | None = 0
    breakdown: CellError | None = None
    log: bytes = b""
    report: bytes | Literal["link", "too large"] | None = None
    outputs: Mapping[str, str | None] = field(default_factory=dict)
    unnameable: Sequence[str] = ()
    scores: bytes | None = None
    changed_files: Sequence[str] = ()
    code: SnapshotCode = SnapshotCode()
    observed: Observed = Observed()
    traffic: Traffic | None = None
    notes: CommandNotes | Literal["too large"] = CommandNotes()
    stacks: str = ""
    children: bytes = b""

    def log_tail(self, most: int = SEARCHED_LOG_BYTES) -> str:
        """The last `most` bytes of the log, as text."""
        return self.log[-most:].decode(errors="replace")
