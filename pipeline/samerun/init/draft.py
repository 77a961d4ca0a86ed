"""The contents of a project's first plan, before it is written."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class DraftSnapshot:
    """The working tree, with one choice of dependencies. Each field is the plan's key."""

    project: str | None = None
    members: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    dependencies: Literal[False] | None = None
    groups: list[str] = field(default_factory=list)
    requirement_files: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    pins: str | None = None
    resolution: str | None = None
    exclude_newer: str | None = None
    python: list[str] | None = None


@dataclass
class DraftCheck:
    """A pytest run with these `arguments`, or else the command that they make up.

    The other fields are the plan's keys.
    """

    arguments: list[str]
    is_pytest: bool = True
    before: list[list[str]] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    snapshots: list[str] | None = None
    python: list[str] | None = None
    cwd: str | None = None
    git: bool = False
    groups: list[str] = field(default_factory=list)
    requirement_files: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Draft:
    """The values that `init` chose for a project's first plan.

    Attributes:
        name: The plan's name, from the project's metadata or else its folder.
        python: The Python versions to test on, such as "3.12".
        python_reason: A sentence that says why those versions were chosen.
        requirements: The packages that all tests need, besides those of the next two.
        groups: The project's dependency groups that all tests need.
        requirement_files: The project's requirements files that all tests need.
        sources: Where the requirements were found, such as "the dependency group test".
        programs: The conda-forge packages that the tests need.
        pins: The project's own lock or constraints file, if all snapshots follow the same one.
        include: The top-level files and folders that make up each snapshot. None in a Git
            repository, where a snapshot is every file that Git does not ignore.
        snapshots: By name.
        checks: By name.
        notes: Remarks for the user, such as a requirement that was left out.
        platforms: The platforms to lock for.
    """

    name: str
    python: list[str]
    python_reason: str
    requirements: list[str]
    groups: list[str]
    requirement_files: list[str]
    sources: list[str]
    programs: list[str]
    pins: str | None
    include: list[str] | None
    snapshots: dict[str, DraftSnapshot]
    checks: dict[str, DraftCheck]
    notes: list[str]
    platforms: list[str] = field(default_factory=lambda: ["linux-64"])

    @property
    def extras(self) -> list[str]:
        """The project's own extras that are installed with the first snapshot."""
        return next(iter(self.snapshots.values())).extras

    @property
    def pytest(self) -> list[str]:
        """pytest's arguments in the first check."""
        first = next(iter(self.checks.values()))
        return first.arguments if first.is_pytest else []
