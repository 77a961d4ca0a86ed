"""A shell in a cell's container, for debugging. It leaves no result."""

import os
import shlex
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace

from samerun.errors import SamerunError
from samerun.formats.verdict import Cell
from samerun.run.cell import cell_job
from samerun.run.matrix import Matrix
from samerun.run.workdir import lay_out
from samerun.runtime.sandbox import Send

_KEYBOARD = 0
_A_DAY = 24 * 3600


def open_shell(matrix: Matrix, cell: Cell) -> int:
    matrix.prepare([cell])
    identity, subject = matrix.identity(cell), matrix.subjects.subject(cell)
    image = matrix.images.build(matrix.materials.experiment.locks.image(cell))
    job = cell_job(
        matrix.bench,
        identity,
        image,
        subject,
        lay_out(cell, subject, matrix.materials.inputs[cell.check]),
    )
    runner = ["python", "-m", "pytest"] if identity.kind == "pytest" else []
    matrix.bench.progress.note(
        f"A shell in {cell}. Its check runs: {shlex.join(runner + identity.arguments)}"
    )
    on_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    columns, rows = os.get_terminal_size() if on_terminal else (0, 0)
    job = replace(
        job,
        command=["bash", "--norc"],
        environment=job.environment
        | ({"TERM": "xterm", "PS1": r"cell:\w\$ "} if on_terminal else {}),
        limits=job.limits.model_copy(update={"seconds": _A_DAY, "log_mib": 1024}),
        collect=(),
        options={"terminal": [rows, columns]} if on_terminal else {"interactive": True},
        conversation=_OurTerminal(),
    )
    with _raw_keyboard() if on_terminal else nullcontext():
        result = matrix.bench.sandbox.run(job)
    if result.broke_down:
        raise SamerunError(f"The shell ended: {result.broke_down}.", "Open it again.")
    return result.status or 0


class _OurTerminal:
    def begin(self, send: Send) -> None:
        def pass_keys_on() -> None:
            with suppress(OSError):
                while typed := os.read(sys.stdin.fileno(), 4096):
                    send(_KEYBOARD, typed)
            send(_KEYBOARD, b"")

        threading.Thread(target=pass_keys_on, daemon=True).start()

    def hear(self, channel: int | None, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@contextmanager
def _raw_keyboard() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
