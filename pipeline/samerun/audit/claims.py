"""Read what a published wheel says of its own build. None of it is trusted."""

import zipfile
from datetime import UTC, datetime
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import NamedTuple

_READ_BYTES = 2**16


class BuildClaims(NamedTuple):
    """A wheel's `Generator`, and the time of its newest file."""

    generator: str | None
    time: datetime | None


def read_claims(wheel: Path) -> BuildClaims:
    """The claims of a wheel that has passed the strict reading."""
    generator, times = None, []
    try:
        with zipfile.ZipFile(wheel) as archive:
            for entry in archive.infolist():
                times.append(entry.date_time)
                if entry.filename.count("/") == 1 and entry.filename.endswith(".dist-info/WHEEL"):
                    with archive.open(entry) as stream:
                        generator = BytesHeaderParser().parsebytes(stream.read(_READ_BYTES))[
                            "Generator"
                        ]
        time = datetime(*max(times), tzinfo=UTC)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        time = None
    return BuildClaims(generator and str(generator), time)
