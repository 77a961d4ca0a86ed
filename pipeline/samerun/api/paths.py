"""Read the paths that the functions of the API are given."""

import os
from collections.abc import Iterable
from pathlib import Path

DEFAULT_PLAN = Path("samerun.toml")
AnyPath = str | os.PathLike[str]


def optional_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


def path_list(paths: AnyPath | Iterable[AnyPath]) -> list[Path]:
    """One path or several, as a list."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]
