"""Choose the files to upload among a release's wheels and sdists, and refuse a bad set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from samerun.errors import SamerunError
from samerun.release.dist.archive import describe_difference, read_archive
from samerun.release.dist.faults import refusal_of
from samerun.release.dist.file_rules import Review, review
from samerun.store.tree import File

_KEEP_OUT = "`sdist = false` keeps a `path` snapshot out of the upload"


@dataclass(frozen=True)
class Candidate:
    """A wheel or an sdist that may be uploaded."""

    name: str
    file: File
    snapshot: str
    python: str | None  # that it was built for; None if it was built elsewhere
    repair_step: str  # what to do if it is a wheel with a `linux_*` tag
    is_audited: bool = True  # or else a manylinux tag is only its back end's word

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")

    @property
    def project(self) -> str:
        """The project that its file name gives."""
        start = self.name.partition("-")[0] if self.is_wheel else self.name.rpartition("-")[0]
        return canonicalize_name(start)

    @property
    def origin(self) -> str:
        python = f" on Python {self.python}" if self.python else ""
        return f"the snapshot {self.snapshot!r}{python}"


def choose_uploads(
    candidates: Sequence[Candidate], scratch: Path, warn: Callable[[str], None]
) -> list[Candidate]:
    """The files to upload, each once. Raises `SamerunError` if PyPI would not take them all."""
    built_elsewhere = {candidate.project for candidate in candidates if candidate.python is None}
    chosen: dict[str, Candidate] = {}
    for candidate in candidates:
        if candidate.python and candidate.is_wheel and candidate.project in built_elsewhere:
            continue
        first = chosen.setdefault(candidate.name, candidate)
        if first.file.sha256 != candidate.file.sha256:
            raise _clash(first, candidate, scratch)

    reviews = {}
    for name, candidate in chosen.items():
        reviews[name] = review(read_archive(name, candidate.file, scratch), candidate.repair_step)
    if any(found.faults for found in reviews.values()):
        raise refusal_of({name: found.faults for name, found in reviews.items()})
    for name, candidate in chosen.items():
        if "-manylinux" in name and not candidate.is_audited:
            problem = f"{name} is not uploaded, because auditwheel has not confirmed its tag."
            raise SamerunError(problem, candidate.repair_step)
    _check_one_release_each(list(chosen.values()), reviews)
    for found in reviews.values():
        for warning in found.warnings:
            warn(warning)
    return [chosen[name] for name in sorted(chosen)]


def _clash(first: Candidate, second: Candidate, scratch: Path) -> SamerunError:
    archives = [read_archive(side.name, side.file, scratch) for side in (first, second)]
    step = f"Keep one of them: {_KEEP_OUT}."
    if first.snapshot == second.snapshot:
        step = (
            "If an older samerun locked the plan, run `samerun lock`, so that the Pythons share "
            "one pure wheel. Otherwise make the build give the same file on every Python."
        )
    return SamerunError(
        f"Two different files are named {first.name}: one from {first.origin}, and one from "
        f"{second.origin}. {describe_difference(*archives)}",
        step,
    )


def _check_one_release_each(chosen: Sequence[Candidate], reviews: dict[str, Review]) -> None:
    """Refuse a snapshot whose files name two projects, or a project that has two versions."""
    first_of_snapshot: dict[str, Candidate] = {}
    first_of_project: dict[str | None, Candidate] = {}
    for candidate in chosen:
        found = reviews[candidate.name]
        first = first_of_snapshot.setdefault(candidate.snapshot, candidate)
        if reviews[first.name].project != found.project:
            raise SamerunError(
                f"The snapshot {candidate.snapshot!r} has files of two projects: "
                f"{first.name} and {candidate.name}.",
                "Give each project a snapshot of its own, and the same name in all its files.",
            )
        first = first_of_project.setdefault(found.project, candidate)
        if reviews[first.name].version != found.version:
            raise SamerunError(
                f"The files of {found.project} have two versions: {first.name} is from "
                f"{first.origin}, and {candidate.name} from {candidate.origin}.",
                f"Build them all from one commit, or leave some out: {_KEEP_OUT}.",
            )
