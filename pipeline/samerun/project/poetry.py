"""Translate Poetry's dependency syntax into standard requirements (PEP 440 and PEP 508)."""

import re
from collections.abc import Iterator

from samerun.project.settings_files import Table, listed
from samerun.sources.poetry_versions import CLAUSE, specifiers


def requirements(dependencies: Table) -> Iterator[str]:
    """Translate a table of dependencies, leaving out `python` and the optional ones."""
    for name, entry in entries(dependencies):
        if not entry.get("optional"):
            yield requirement(name, entry)


def entries(dependencies: Table) -> Iterator[tuple[str, Table]]:
    """Each dependency of a table, as its name and a table of its own. A name may have several."""
    for name, value in dependencies.items():
        for entry in value if isinstance(value, list) else [value]:
            if name != "python":
                yield name, entry if isinstance(entry, dict) else {"version": entry}


def requirement(name: str, entry: Table) -> str:
    """One dependency as a requirement, without the place that it comes from."""
    extras = ",".join(listed(entry.get("extras")))
    text = name + (f"[{extras}]" if extras else "") + _bounds(str(entry.get("version", "")))
    return f"{text}; {marker(entry)}" if marker(entry) else text


def marker(entry: Table) -> str:
    """The marker that says where a dependency applies, or "" for everywhere."""
    markers = listed(entry.get("markers"))
    markers += [f"sys_platform == '{platform}'" for platform in listed(entry.get("platform"))]
    markers += filter(None, map(_python_marker, listed(entry.get("python"))))
    return " and ".join(f"({text})" for text in markers)


def _bounds(constraint: str) -> str:
    """One specifier. The standard has no `||`, so it spans the alternatives, oldest to newest."""
    first, *others = sorted(specifiers(constraint), key=_start)
    if not others:
        return first
    spanning = []
    for alternative, operators in ((first, (">", ">=")), (others[-1], ("<", "<="))):
        for operator, version in CLAUSE.findall(alternative):
            if operator in operators:
                spanning.append(operator + version)
            elif operator == "==" and "*" not in version:
                spanning.append(operators[1] + version)
    return ",".join(spanning)


def _python_marker(constraint: str) -> str:
    return " or ".join(
        " and ".join(
            f"python_{'full_' if version.count('.') > 1 else ''}version {operator} '{version}'"
            for operator, version in CLAUSE.findall(specifier)
        )
        for specifier in specifiers(constraint)
        if specifier
    )


def _start(specifier: str) -> list[int]:
    """The numbers of the lowest version that a specifier allows."""
    for operator, version in CLAUSE.findall(specifier):
        if operator in (">", ">=", "==", "~="):
            return [int(number) for number in re.findall(r"\d+", version)]
    return []
