"""Read what `rerun --against` names as a possible fix: a checkout, a wheel or a release."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from samerun.core.formats.cells import Cell
from samerun.core.plan.locks import Locks
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.lock.provider import is_exact
from samerun.project.local_projects import LocalProjects
from samerun.rerun.unpacking import write_project
from samerun.sources.folder import Folder, in_git

_KINDS = "Give --against a project's folder, a wheel, or a release like click==8.3.2."


@dataclass(frozen=True)
class Candidate:
    """A possible fix. It is a release on an index unless it has a `checkout` or a `wheel`."""

    label: str  # as the user named it
    name: str | None  # its project. None for a checkout of which only a build can tell
    checkout: Path | None = None
    wheel: Path | None = None
    pin: str = ""  # such as "click==8.3.2", unless it is a checkout
    is_package: bool = True  # False for a folder that cannot be built

    @property
    def requirement(self) -> str:
        """The line of a requirements file that installs it."""
        return f"{self.name} @ {self.checkout.as_uri()}" if self.checkout else self.pin


def read_candidate(given: str) -> Candidate:
    path = Path(given)
    if os.path.isdir(given):
        project = LocalProjects().at(path)
        return Candidate(given, project.name, path.resolve(), is_package=project.is_package)
    if os.path.isfile(given):
        try:
            name, version, _, _ = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            raise SamerunError(f"{given} does not have the name of a wheel.", _KINDS) from None
        return Candidate(given, name, wheel=path.resolve(), pin=f"{name}=={version}")
    try:
        release = Requirement(given)
    except InvalidRequirement:
        release = None
    is_path = "/" in given or os.sep in given or given.endswith(".whl")
    if is_path and not (release and release.url):
        raise SamerunError(f"{given} does not exist.", _KINDS)
    if not (release and is_exact(release.specifier)) or release.extras or release.marker:
        raise SamerunError(f"{given} is not a folder, a file or one release.", _KINDS)
    name = canonicalize_name(release.name)
    if name == "python":
        raise SamerunError(
            "--against replaces a package, and not Python.",
            "To try another Python, run `samerun unpack`, and change `python` in that plan.",
        )
    return Candidate(given, name, pin=f"{name}{release.specifier}")


def as_dependency(candidate: Candidate, scratch: Path, outputs: Collection[Path]) -> Candidate:
    """The candidate, or a copy in a new repository: a dependency's folder must be in Git."""
    root = candidate.checkout
    if not root or in_git(root):
        return candidate
    written = {output.resolve() for output in outputs}
    tree = Folder(root, lambda path: root / path in written, scratch).copy(["."], candidate.label)
    copy = Path(tempfile.mkdtemp(dir=scratch)).resolve() / root.name
    write_project(tree, copy)
    return replace(candidate, checkout=copy)


def offer_wheel(candidate: Candidate, archives: Archives) -> None:
    """If the candidate is a wheel, make it the only file that the indexes have of its project."""
    if not (candidate.wheel and candidate.name):
        return
    # A build tag tells it from the released wheel, whose name and hash the bundle's locks have.
    name, version, *_, python, abi, platform = candidate.wheel.name.split("-")
    folder = Path(tempfile.mkdtemp(dir=archives.cache.scratch)).absolute()
    copy = folder / "-".join([name, version, "0local", python, abi, platform])
    shutil.copyfile(candidate.wheel, copy)
    archives.mirrors().index().replaced[candidate.name] = copy.as_uri()


def require_installed(candidate: Candidate, locks: Locks, cells: Iterable[Cell]) -> None:
    """Raise unless these cells get the candidate as a dependency."""
    for cell in cells:
        if candidate.checkout:
            is_installed = candidate.name in locks.members(cell)
        else:
            version = locks.image(cell).versions().get(str(candidate.name), "")
            is_installed = bool(version) and version in Requirement(candidate.pin).specifier
        if not is_installed:
            raise SamerunError(
                f"{cell} would not get {candidate.label}: it cannot be installed, or the project's "
                f"own settings choose another {candidate.name}.",
                "Run `samerun unpack`, and change that project's sources or overrides.",
            )
