"""The types that name a position in a plan's matrix: `Cell` and `Variant`."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from samerun.core.formats.document import Platform


class PythonName(NamedTuple):
    """A Python as a plan names it, in parts. "3.14.2t" is free-threaded, with the minor 14."""

    version: str
    suffix: str  # "t" if it is free-threaded

    @classmethod
    def of(cls, python: str) -> Self:
        return cls(python.removesuffix("t"), "t" if python.endswith("t") else "")

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])

    @property
    def folder(self) -> str:
        """The name of its folder in lib/, such as python3.14t."""
        return f"python3.{self.minor}{self.suffix}"

    @property
    def abi(self) -> str:
        return f"cp3{self.minor}{self.suffix}"


def by_age(python: str) -> tuple[int, str]:
    """A key that sorts Pythons from the oldest on, so that 3.9 comes before 3.10."""
    return PythonName.of(python).minor, python


class Variant(NamedTuple):
    """One snapshot for one Python and platform. Every check that runs on it shares its wheel."""

    snapshot: str
    python: str
    platform: Platform

    @property
    def target(self) -> str:
        """The Python and platform as locks and folders name them, such as `3.12-linux-64`."""
        return f"{self.python}-{self.platform}"

    def __str__(self) -> str:
        return f"{self.snapshot}/{self.target}"


class Cell(NamedTuple):
    """One check on one snapshot, with one Python and platform."""

    check: str
    snapshot: str
    python: str
    platform: Platform

    @property
    def variant(self) -> Variant:
        """The cell without its check."""
        return Variant(self.snapshot, self.python, self.platform)

    @property
    def target(self) -> str:
        """The Python and platform, such as `3.12-linux-64`."""
        return self.variant.target

    def __str__(self) -> str:
        return f"{self.check}/{self.snapshot}/{self.target}"


def variants_of(cells: Iterable[Cell]) -> list[Variant]:
    """The variants that `cells` run on, each once."""
    return list(dict.fromkeys(cell.variant for cell in cells))
