"""Standard streams that cannot break a command, even if they are closed, full or unread.

A write that fails is remembered, and later output is dropped. So the command still removes its
containers and finishes its files, and the failure shows only in the exit status.
"""

import io
import os
import sys
from typing import Any, TextIO

from samerun.cli.encoding import STAND_INS
from samerun.host.terminal import is_terminal, output_encoding, write_some


class Outlet(io.RawIOBase):
    """The bytes of standard output or error. `failure` is why they could not be written."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream  # it would close its descriptor if it were collected
        self._raw = getattr(stream.buffer, "raw", stream.buffer)
        self.failure: OSError | None = None

    def write(self, data: Any) -> int:
        if not self.failure:
            try:
                return write_some(self._raw, data)
            except OSError as error:
                self.failure = error
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def isatty(self) -> bool:
        return is_terminal(self._raw)


def guard_streams() -> tuple[Outlet, Outlet]:
    """Replace the standard streams by safe ones, and return the outlets of output and error."""
    # A closed descriptor would go to the next file that is opened, and with it our output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or _reopened(0, "r")
    sys.stdout, output = _guarded(sys.stdout or _reopened(1, "w"))
    sys.stderr, errors = _guarded(sys.stderr or _reopened(2, "w"))
    return output, errors


def is_output_lost() -> bool:
    """Flush standard output, and return whether its `Outlet` has failed."""
    sys.stdout.flush()
    outlet = getattr(sys.stdout.buffer, "raw", None)
    return isinstance(outlet, Outlet) and outlet.failure is not None


def _reopened(descriptor: int, mode: str) -> Any:
    return open(descriptor, mode, encoding="utf-8", closefd=False)


def _guarded(stream: TextIO) -> tuple[TextIO, Outlet]:
    outlet = Outlet(stream)
    text = io.TextIOWrapper(
        io.BufferedWriter(outlet), output_encoding(stream), STAND_INS, "\n", line_buffering=True
    )
    return text, outlet
