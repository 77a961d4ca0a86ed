"""Read what a published wheel says of its own build. None of it is trusted."""

import re
import zipfile
from contextlib import suppress
from datetime import UTC, datetime
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import NamedTuple

_READ_BYTES = 2**16
_NAMESPACE_HOOK = re.compile(r"-py(3\.\d+)-nspkg\.pth$")  # as setuptools names it


class BuildClaims(NamedTuple):
    """A wheel's `Generator`, the time of its newest file, and any Python that a file names."""

    generator: str | None = None
    time: datetime | None = None
    python: str | None = None


def read_claims(wheel: Path) -> BuildClaims:
    """The claims of a wheel that has passed the strict reading."""
    generator, python, times = None, None, []
    with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            with suppress(ValueError):  # a ZIP can hold a month 0
                times.append(datetime(*entry.date_time, tzinfo=UTC))
            if hook := _NAMESPACE_HOOK.search(entry.filename):
                python = hook[1]
            if entry.filename.count("/") == 1 and entry.filename.endswith(".dist-info/WHEEL"):
                with archive.open(entry) as stream:
                    fields = BytesHeaderParser().parsebytes(stream.read(_READ_BYTES))
                generator = str(fields.get("Generator", "")) or None
    return BuildClaims(generator, max(times, default=None), python)
