"""The options of the API's functions that start containers."""

from dataclasses import dataclass, field

from samerun.errors import SamerunError
from samerun.runtime.protocol import RuntimeName
from samerun.store.progress import Progress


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
