"""Follow a cell while it runs: its log goes to a file and a display, and keys to its debugger."""

import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from samerun.core.formats.verdict import Identity
from samerun.host.terminal import open_unbuffered
from samerun.run.live_failures import OnFailure, ReportFollower
from samerun.run.task import GROWING_REPORTS
from samerun.run.workdir import HostPaths
from samerun.runtime.sandbox import Job, Send
from samerun.store.progress import CellDisplay

_KEYBOARD_PIPE = "/run/keyboard"  # where the harness's pytest plugin looks
_KEYBOARD_CHANNEL = 0
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_COLOUR_BEGUN = re.compile(rb"\x1b(\[[\d;]{0,32})?\Z")


def pass_keys_on(send: Send) -> None:
    """From now on, send this process's standard input to the job, in the background."""

    def forward() -> None:
        with suppress(OSError), open_unbuffered(sys.stdin.fileno(), "rb") as keyboard:
            while typed := keyboard.read(4096):
                send(_KEYBOARD_CHANNEL, typed)
        send(_KEYBOARD_CHANNEL, b"")

    threading.Thread(target=forward, daemon=True).start()


@dataclass
class LiveLog:
    """The receiver of one cell's log and failures, and the `Conversation` with its debugger."""

    display: CellDisplay
    write_log: Callable[[bytes], None]
    on_failure: OnFailure
    _is_coloured: bool = False
    _held: bytes = b""  # the start of an escape sequence, whose end is still to come

    def attach(self, job: Job, identity: Identity, paths: HostPaths) -> Job:
        """The job, changed so that its log, its failures and its debugger reach this object."""
        follower = ReportFollower(identity, paths, self.on_failure)
        options = job.options | {"follow": [GROWING_REPORTS[identity.kind]]}
        job = replace(job, options=options, on_log=self._on_log, on_lines=follower.read)
        if identity.kind != "pytest":
            return job
        # Tests can notice `--color`, so the plan's own cells never get it.
        if self.display.in_colour and identity.partial:
            self._is_coloured = True
            at = len(job.command) - len(identity.arguments)  # so that the user's --color wins
            job = replace(job, command=[*job.command[:at], "--color=yes", *job.command[at:]])
        if self.display.has_keyboard and not identity.routing:
            options = job.options | {"keyboard": _KEYBOARD_PIPE}
            job = replace(job, options=options, conversation=self)
        return job

    def begin(self, send: Send) -> None:
        self.display.connect(partial(pass_keys_on, send))

    def hear(self, channel: int | None, data: bytes) -> None:
        """The debugger answers in the log, which `_on_log` gets."""

    def _on_log(self, output: bytes) -> bytes:
        self.display.show(output)
        if self._is_coloured:
            output = _COLOUR.sub(b"", self._held + output)
            end = begun.start() if (begun := _COLOUR_BEGUN.search(output)) else len(output)
            output, self._held = output[:end], output[end:]
        self.write_log(output)
        return output
