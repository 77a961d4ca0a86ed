"""Translate Poetry's dependency syntax into standard requirements (PEP 440 and PEP 508)."""

from collections.abc import Iterator

from samerun.project.settings_files import Table, at, listed
from samerun.sources.poetry_versions import CLAUSE, specifiers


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
            for operator, version in CLAUSE.findall(specifier)
        )
        for specifier in specifiers(constraint)
        if specifier
    )
