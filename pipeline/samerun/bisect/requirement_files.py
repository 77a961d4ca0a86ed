"""Read the packages that a script runs with from a requirements file, a freeze or a lock."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.bisect.uv_markers import markers_in_uv_lock
from samerun.errors import BadFile, SamerunError
from samerun.lock.indexes import is_public_index
from samerun.project.asked import INDEX_OPTION
from samerun.project.pins import Pin, is_lock_file, lock_entries, pin_of
from samerun.project.requirement_files import Line, is_location, lines_of, text_of, without_options

_ONLY_RELEASES = "bisect tries only releases on an index."
_NO_PATHS = "`pip list --format=freeze --exclude-editable` writes such a file."


def read_requirements(path: Path) -> list[Requirement]:
    """What pip would install from the file, or a `name==version` for each package of a lock.

    Markers are kept, so a package may be listed once for each of several Pythons or platforms.
    """
    found = _locked(path) if is_lock_file(path) else _required(path)
    if not found:
        raise _unusable(path, "it names no package")
    distinct = {str(requirement): requirement for requirement in found}
    return list(distinct.values())


def _required(path: Path) -> list[Requirement]:
    requirements, constraints = [], []
    for line in lines_of(path, _unusable):
        requirement = _requirement_in(line)
        if requirement and line.is_constraint:
            constraints.append((line, requirement))
        elif requirement:
            requirements.append(requirement)
    for line, constraint in constraints:
        requirements += _constrained(requirements, constraint, line)
    return requirements


def _requirement_in(line: Line) -> Requirement | None:
    """The line's requirement, or None if it is one of pip's options."""
    where = f"line {line.number}"
    text, index = without_options(line.text), INDEX_OPTION.fullmatch(line.text)
    try:
        pin = pin_of(line, Path.cwd())
        names_another_index = index and not is_public_index(index[2].strip("\"'"))
    except (ValueError, RecursionError):
        raise _unusable(line.file, f"{where} is not a valid requirement") from None
    if names_another_index:
        raise BadFile(
            line.file,
            f": {where} says where packages come from, which only pip's settings may do.",
            "Move that option to pip.conf or a PIP_ variable.",
        )
    if is_location(text) or (pin and pin.source):
        raise BadFile(
            line.file,
            f": {where} installs from {pin.source if pin else 'a local path'}. {_ONLY_RELEASES}",
            f"Write it as NAME==VERSION, or take it out. {_NO_PATHS} Give your own code with "
            "--input.",
        )
    return Requirement(text) if pin else None


def _constrained(
    requirements: list[Requirement], constraint: Requirement, line: Line
) -> list[Requirement]:
    """The requirements that say what a line of a constraints file says."""
    name = canonicalize_name(constraint.name)
    found = []
    for requirement in requirements:
        if canonicalize_name(requirement.name) == name:
            markers = [requirement.marker, constraint.marker]
            found.append(_requirement(f"{requirement.name}{constraint.specifier}", *markers))
    if not found:
        raise BadFile(
            line.file,
            f": line {line.number} constrains {name}, which no line requires, so bisect cannot "
            "tell whether it is installed.",
            "Install the requirements, and give the output of `pip freeze` instead.",
        )
    return found


def _locked(path: Path) -> list[Requirement]:
    text = text_of(path, _unusable)
    pins = list(lock_entries(path, text, _unusable))
    try:
        needed_if = markers_in_uv_lock(tomllib.loads(text))
        found = []
        for pin in pins:
            if _is_release(pin, path):
                found.append(
                    _requirement(pin.name + pin.bounds, pin.marker, needed_if.get(pin.name))
                )
    except (LookupError, TypeError, AttributeError, ValueError):
        raise _unusable(path, "a package has no valid list of dependencies") from None
    return found


def _is_release(pin: Pin, lock: Path) -> bool:
    """Whether the entry is a release, and not the lock's own project. Anything else is refused."""
    if not pin.source:
        return True
    if pin.place and Path(pin.place.address) == lock.parent.resolve():
        return False
    raise BadFile(
        lock,
        f": {pin.name} comes from {pin.source}. {_ONLY_RELEASES}",
        f"Give a requirements file without it. {_NO_PATHS} In a project with a plan, run "
        "`samerun bisect --good COMMIT` without a script.",
    )


def _requirement(text: str, *markers: object) -> Requirement:
    """The requirement `text`, for where all of the given markers hold."""
    given = dict.fromkeys(f"({marker})" for marker in markers if marker)
    return Requirement(f"{text}; {' and '.join(given)}" if given else text)


def _unusable(path: Path, cause: str) -> SamerunError:
    return BadFile(
        path,
        f" cannot be read as a list of packages: {cause}.",
        "Fix it, or name a requirements file, the output of `pip freeze`, or a uv.lock, "
        "pylock.toml, poetry.lock or pdm.lock.",
    )
