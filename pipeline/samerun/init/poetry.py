"""Translate Poetry's dependency syntax into standard requirements (PEP 440 and PEP 508)."""

import re
from collections.abc import Iterator

from samerun.init.files import Table, at, listed

_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=?)?\s*v?([0-9][^\s,]*)")


def specifiers(constraint: str) -> list[str]:
    """Translate a version constraint, such as `^1.2` into `>=1.2,<2`.

    The standard has no `||`, so the result has one specifier for each alternative.
    """
    return [
        ",".join(_clause(*found) for found in _CLAUSE.findall(alternative))
        for alternative in re.split(r"\|\|?", constraint)
    ]


def requirements(dependencies: Table) -> Iterator[str]:
    """Translate a table of dependencies, leaving out `python` and the optional ones."""
    for name, value in dependencies.items():
        for entry in value if isinstance(value, list) else [value]:
            if name != "python" and not at(entry, "optional"):
                yield _requirement(name, entry if isinstance(entry, dict) else {"version": entry})


def _requirement(name: str, entry: Table) -> str:
    if entry.keys() & {"git", "path", "url", "file"}:
        return f"{name} @ file:elsewhere"
    extras = ",".join(listed(entry.get("extras")))
    markers = listed(entry.get("markers"))
    markers += [f"sys_platform == '{platform}'" for platform in listed(entry.get("platform"))]
    markers += filter(None, map(_python_marker, listed(entry.get("python"))))
    # Only the last alternative is kept. It is usually the newest, which a resolver would pick.
    text = name + (f"[{extras}]" if extras else "") + specifiers(str(entry.get("version")))[-1]
    return f"{text}; {' and '.join(f'({marker})' for marker in markers)}" if markers else text


def _python_marker(constraint: str) -> str:
    return " or ".join(
        " and ".join(
            f"python_{'full_' if version.count('.') > 1 else ''}version {operator} '{version}'"
            for operator, version in _CLAUSE.findall(specifier)
        )
        for specifier in specifiers(constraint)
        if specifier
    )


def _clause(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return ("==" if operator in ("", "=") else operator) + version
    version = version.removesuffix(".*")
    numbers = [int(part) for part in re.split(r"[^0-9.]", version)[0].split(".") if part]
    if operator == "~":
        fixed = min(len(numbers), 2)
    else:
        fixed = next((place for place, number in enumerate(numbers, 1) if number), len(numbers))
    ceiling = [*numbers[: fixed - 1], numbers[fixed - 1] + 1]
    return f">={version},<{'.'.join(map(str, ceiling))}"
