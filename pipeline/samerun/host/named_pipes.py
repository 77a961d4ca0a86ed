"""A client's end of a named pipe, which is how engines listen on Windows.

Docker's client library has one too. It sleeps for a second whenever the pipe is busy, and cannot
be closed safely while another thread reads.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from samerun.host.windows_errors import as_os_errors

if TYPE_CHECKING or sys.platform == "win32":
    import pywintypes
    import win32event
    import win32file
    import win32pipe
    import winerror

_PIECE = 2**16
_BUSY_SECONDS = 10
_ANONYMOUS = 0x100000  # SECURITY_SQOS_PRESENT with no level, so the server cannot act as the user


class NamedPipe:
    """A connection to the pipe at `path`. One thread may read while another writes and closes."""

    def __init__(self, path: str) -> None:
        if os.name != "nt":
            raise OSError("named pipes exist only on Windows")
        with as_os_errors():
            self._closing = win32event.CreateEvent(None, True, False, None)
            self._pipe = _open(path.replace("/", "\\"))
        self._reading = threading.Lock()

    def chunks(self) -> Iterator[bytes]:
        piece = bytearray(_PIECE)
        while True:
            with self._reading:
                size = self._transfer(win32file.ReadFile, piece)
            if not size:
                return
            yield bytes(piece[:size])

    def write(self, data: bytes) -> None:
        while data:
            data = data[self._transfer(win32file.WriteFile, data) :]

    def close(self) -> None:
        win32event.SetEvent(self._closing)
        with self._reading:
            self._pipe.Close()

    def _transfer(self, begin: Callable[..., object], buffer: bytes | bytearray) -> int:
        """Read or write once, unless the pipe is closed first, and return the number of bytes."""
        with as_os_errors():
            pending = pywintypes.OVERLAPPED()
            pending.hEvent = ended = win32event.CreateEvent(None, True, False, None)
            begin(self._pipe, buffer, pending)
            events = [ended, self._closing]
            first = win32event.WaitForMultipleObjects(events, False, win32event.INFINITE)
            if first != win32event.WAIT_OBJECT_0:
                win32file.CancelIo(self._pipe)
            return int(win32file.GetOverlappedResult(self._pipe, pending, True))


def _open(path: str) -> Any:
    """A server offers one free end of its pipe at a time, which another client may take first."""
    access = win32file.GENERIC_READ | win32file.GENERIC_WRITE
    flags = win32file.FILE_FLAG_OVERLAPPED | _ANONYMOUS
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return win32file.CreateFile(path, access, 0, None, win32file.OPEN_EXISTING, flags, 0)
        except pywintypes.error as error:
            if error.winerror != winerror.ERROR_PIPE_BUSY or time.monotonic() > deadline:
                raise
        win32pipe.WaitNamedPipe(path, _BUSY_SECONDS * 1000)
