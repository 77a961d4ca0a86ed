"""Arguments that several functions of the API share."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from samerun.errors import SamerunError
from samerun.runtime.protocol import RuntimeName
from samerun.store.progress import Progress

DEFAULT_PLAN = Path("samerun.toml")

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    """Where and how containers run, and who receives progress. No option changes a verdict."""

    runtime: RuntimeName | None = None  # by default as for `--runtime`
    jobs: int | None = None  # containers at once; by default one for each core
    progress: Progress = field(default_factory=Progress)
    scheduler: str | None = None  # the address of a Dask cluster that executes the cells

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise SamerunError(f"With jobs={self.jobs}, nothing would run.", "Give 1 or more.")


def optional_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


def path_list(paths: AnyPath | Iterable[AnyPath]) -> list[Path]:
    """One path or several, as a list."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [*map(Path, paths)]
