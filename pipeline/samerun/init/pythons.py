"""Choose the Python versions of a first plan."""

import re
from collections.abc import Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from samerun.errors import SamerunError
from samerun.init.declared import Declared
from samerun.project.settings_files import read_text

# Python 3.10 to 3.14. Another version is chosen only if the project supports none of these.
_RELEASED_MINORS = range(10, 15)
_MINORS = range(9, 30)
_VERSION_FILES = (".python-version", "runtime.txt")


def choose_pythons(declared: Declared, members: Sequence[Declared]) -> tuple[list[str], str]:
    """The Python versions to test on, and a sentence that says why.

    They suit the project, and all the `members` that are tested with it.
    """
    projects = [project for project in (declared, *members) if project.requires_python]
    stated = " and ".join(dict.fromkeys(" or ".join(one.requires_python) for one in projects))
    ranges = [_alternatives(project) for project in projects]

    def spelled(minor: int) -> str | None:
        for patch in range(99, -1, -1):
            version = f"3.{minor}.{patch}"
            if all(any(version in option for option in options) for options in ranges):
                return f"3.{minor}" if patch == 99 else version
        return None

    admitted = {minor: python for minor in _MINORS if (python := spelled(minor))}
    if not admitted:
        raise SamerunError(
            f"The project requires Python {stated}, and samerun runs 3.9 and later.",
            "Widen that range.",
        )
    released = {minor: admitted[minor] for minor in _RELEASED_MINORS if minor in admitted}
    named = [
        python
        for minor, python in released.items()
        if f"Programming Language :: Python :: 3.{minor}" in declared.classifiers
    ]
    if named:
        return named, "From the project's classifiers."
    # An application is written for one Python, and its pinned packages may fit no other.
    for file in () if declared.installable else _VERSION_FILES:
        found = re.match(r"\s*(?:c?python-?)?3\.(\d+)", read_text(declared.folder / file))
        if found and int(found[1]) in admitted:
            return [admitted[int(found[1])]], f"From {file}."
    reason = f"The project requires Python {stated}." if stated else "The project names no Python."
    return list(released.values()) or [admitted[min(admitted)]], reason


def _alternatives(project: Declared) -> list[SpecifierSet]:
    try:
        # Old projects have invalid bounds like ">=3.6.*", which pip ignores. Read that as ">=3.6".
        return [
            SpecifierSet(re.sub(r"([<>]=?[\s\d.]+)\.\*", r"\1", text))
            for text in project.requires_python
        ]
    except InvalidSpecifier:
        stated = " or ".join(project.requires_python)
        raise SamerunError(
            f"The project's Python requirement {stated!r} is not a version range.",
            "Fix it, or choose versions with `--python`.",
        ) from None
