"""Open a shell in a cell's container, for debugging. No result is recorded."""

import os
import shlex
import sys
from contextlib import nullcontext
from dataclasses import replace

from samerun.core.formats.cells import Cell
from samerun.errors import Exit, SamerunError, unwritable_output
from samerun.host.keyboard import raw_keyboard
from samerun.host.terminal import is_terminal, open_unbuffered, write_some
from samerun.run.executor import CellExecutor
from samerun.run.live_log import pass_keys_on
from samerun.runtime.sandbox import Send
from samerun.store.progress import Progress

_A_DAY = 24 * 3600


def open_shell(executor: CellExecutor, cell: Cell, progress: Progress) -> int:
    """Run bash in the cell's container on this process's terminal, and return its exit status."""
    executor.prepare([cell], progress)
    sys.stdout.flush()
    identity = executor.identity(cell)
    job = executor.task(cell, identity).job(executor.sandbox.scratch)
    runner = ["python", "-m", "pytest"] if identity.kind == "pytest" else []
    progress.note(f"A shell in {cell}. Its check runs: {shlex.join(runner + identity.arguments)}")
    on_terminal = is_terminal(sys.stdin) and is_terminal(sys.stdout)
    columns, rows = os.get_terminal_size() if on_terminal else (0, 0)
    job = replace(
        job,
        command=["bash", "--norc"],
        environment=job.environment
        | ({"TERM": "xterm", "PS1": r"cell:\w\$ "} if on_terminal else {}),
        limits=job.limits.model_copy(update={"seconds": _A_DAY, "log_mib": 1024}),
        collect=(),
        options={name: value for name, value in job.options.items() if name != "command_start"}
        | ({"terminal": [rows, columns]} if on_terminal else {"interactive": True}),
        conversation=_OurTerminal(),
    )
    try:
        with raw_keyboard() if on_terminal else nullcontext():
            result = executor.sandbox.run(job)
    except _Unread:
        return Exit.UNREAD
    if result.breakdown:
        raise SamerunError(f"The shell ended: {result.breakdown}.", "Open it again.")
    return result.status or 0


class _Unread(Exception):
    """The reader of standard output has gone."""


class _OurTerminal:
    """A `Conversation` that connects the shell to this process's standard input and output."""

    def begin(self, send: Send) -> None:
        pass_keys_on(send)

    def hear(self, channel: int | None, data: bytes) -> None:
        # Past `sys.stdout`, which may hide a failure: a command such as `yes` has to be stopped.
        try:
            with open_unbuffered(sys.stdout.fileno(), "wb") as output:
                while data:
                    data = data[write_some(output, data) :]
        except BrokenPipeError:
            raise _Unread from None
        except OSError as error:
            raise unwritable_output(error) from None
