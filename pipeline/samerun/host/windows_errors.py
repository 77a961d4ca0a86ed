"""Give the errors of Windows' own calls the form that Python's have."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING or sys.platform == "win32":
    import pywintypes


@contextmanager
def as_os_errors(path: str | Path | None = None) -> Iterator[None]:
    """Raise the fitting `OSError`, such as `BrokenPipeError`, for an error of pywin32."""
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror, path and str(path), error.winerror) from None
