"""The contents of a project's first plan, before it is written."""

from dataclasses import dataclass, field


@dataclass
class DraftSnapshot:
    """The working tree, with one choice of dependencies."""

    extras: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    python: list[str] | None = None


@dataclass
class DraftCheck:
    """A pytest run with these `arguments`, or else the command that they make up."""

    arguments: list[str]
    is_pytest: bool = True
    before: list[list[str]] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    snapshots: list[str] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Draft:
    """The values that `init` chose for a project's first plan.

    Attributes:
        name: The plan's name, from the project's metadata or else its folder.
        python: The Python versions to test on, such as "3.12".
        python_reason: A sentence that says why those versions were chosen.
        requirements: The packages that all tests need.
        sources: Where the requirements were found, such as "the dependency group test".
        programs: The conda-forge packages that the tests need.
        pins: The project's own lock or constraints file, if it has one.
        include: The top-level files and folders that make up each snapshot. None in a Git
            repository, where a snapshot is every file that Git does not ignore.
        snapshots: By name.
        checks: By name.
        notes: Remarks for the user, such as a requirement that was left out.
    """

    name: str
    python: list[str]
    python_reason: str
    requirements: list[str]
    sources: list[str]
    programs: list[str]
    pins: str | None
    include: list[str] | None
    snapshots: dict[str, DraftSnapshot]
    checks: dict[str, DraftCheck]
    notes: list[str]
