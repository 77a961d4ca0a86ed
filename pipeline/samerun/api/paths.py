"""Read the paths that the functions of the API are given."""

import os
from pathlib import Path

DEFAULT_PLAN = Path("samerun.toml")
AnyPath = str | os.PathLike[str]


def optional_path(path: AnyPath | None) -> Path | None:
    # Given a `Path`, Python 3.11 on Windows would take a name such as `a:b` in it for a drive.
    return None if path is None else Path(os.fspath(path))
