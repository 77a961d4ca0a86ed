"""Read which releases to audit, from the command line or from a file of pins."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Subject:
    """One release to audit."""

    name: str  # normalised
    version: str  # empty if `obstacle` says why
    hashes: frozenset[str] = frozenset()  # as "sha256:...". If any, only wheels with one count
    wheels: frozenset[str] = frozenset()  # file names. If any, only these wheels count
    obstacle: str | None = (
        None  # why it cannot be audited, such as "it comes from a Git repository"
    )
    is_listed: bool = False  # it comes from a file, so a fault of its own does not stop the others


def named_subjects(words: Sequence[str]) -> list[Subject]:
    """The releases that these arguments name."""
    found = []
    for word in words:
        requirement = Requirement(word)
        (pin,) = requirement.specifier
        found.append(Subject(canonicalize_name(requirement.name), pin.version))
    return found


def pinned_subjects(path: Path) -> list[Subject]:
    """The releases in a lock or requirements file."""
    raise NotImplementedError
