"""Read the paths that the functions of the API are given."""

import os
from pathlib import Path

DEFAULT_PLAN = Path("samerun.toml")
AnyPath = str | os.PathLike[str]


def optional_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)
