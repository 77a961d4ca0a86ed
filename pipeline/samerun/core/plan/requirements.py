"""Normalise a plan's requirements to the spelling that a lock records.

A lock is signed, and the verifier compares it with the plan. `str(Requirement(...))` cannot serve
for that, because releases of `packaging` format the same requirement in different ways.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

_OPERAND = r"""'[^']*'|"[^"]*"|[\w.]+"""
_MARKER_TOKEN = re.compile(
    rf"[()]|\b(?:and|or)\b|({_OPERAND})\s*([<>=!~]+|not\s+in|in)\s*({_OPERAND})"
)
_NAMES_EXTRAS = {"extra", "extras", "dependency_groups"}


def standard_spelling(text: str, *, drop_doubled_parentheses: bool = False) -> str:
    """Respell a requirement with sorted parts, fixed spaces and quotes, and no spare parentheses.

    For example, `Six (>=1, <2) ; (os.name=='posix')` becomes `Six<2,>=1; os_name == "posix"`.
    `drop_doubled_parentheses` gives the old spelling that `same_requirements` describes.
    """
    requirement = Requirement(text)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    in_order = sorted(requirement.specifier, key=lambda each: each.operator + each.version)
    bounds = ",".join(each.operator + each.version for each in dict.fromkeys(in_order))
    if requirement.marker is None:
        return requirement.name + extras + bounds
    tokens = _MARKER_TOKEN.finditer(text.partition(";")[2])
    return f"{requirement.name}{extras}{bounds}; {_group(tokens, drop_doubled_parentheses)[0]}"


def valid_requirements(lines: Iterable[str]) -> list[Requirement]:
    """The lines that are requirements."""
    requirements = []
    for line in lines:
        with suppress(InvalidRequirement, RecursionError):
            requirements.append(Requirement(line))
    return requirements


def same_requirements(planned: Sequence[str], locked: object, lock_format: int) -> bool:
    """Whether a lock's list of requirements records the plan's.

    With `packaging` 26.1 or 26.2, samerun 0.1.0 wrote `a and ((b or c))` as `a and b or c`.
    Locks and bundles of format 1 may hold that spelling, so it counts too.
    """
    if not (isinstance(locked, list) and all(isinstance(each, str) for each in locked)):
        return False
    try:
        recorded = {standard_spelling(each) for each in locked}
    except (ValueError, RecursionError):
        return False
    return any(
        recorded == {standard_spelling(each, drop_doubled_parentheses=drop) for each in planned}
        for drop in {False, lock_format == 1}
    )


def without_extras(marker: str) -> str:
    """The marker with each condition on an extra or a dependency group taken as true."""
    return _MARKER_TOKEN.sub(
        lambda token: token[0] if _NAMES_EXTRAS.isdisjoint(token.groups()) else 'os_name != ""',
        marker,
    )


def extras_in(marker: str) -> set[str]:
    """The normalised names of the extras that a marker has a condition on."""
    names = set()
    for token in _MARKER_TOKEN.finditer(marker):
        if "extra" in token.groups():
            other = token[3] if token[1] == "extra" else token[1]
            names.add(_operand(other, about_extras=True).strip("'\""))
    return names


def _group(tokens: Iterator[re.Match[str]], drop_doubled: bool) -> tuple[str, bool]:
    """Spell a marker up to the next `)`, and say if it needs parentheses beside `and` or `or`."""
    parts: list[tuple[str, bool]] = []
    for token in tokens:
        if token[0] == ")":
            break
        parts.append(_group(tokens, drop_doubled) if token[0] == "(" else (_words(token), False))
    if len(parts) == 1:
        return parts[0][0], parts[0][1] and not drop_doubled
    return " ".join(f"({words})" if compound else words for words, compound in parts), True


def _words(token: re.Match[str]) -> str:
    """Spell one token of a marker: `and`, `or`, or a comparison."""
    if token[2] is None:
        return token[0]
    about_extras = not _NAMES_EXTRAS.isdisjoint((token[1], token[3]))
    left, right = (_operand(each, about_extras) for each in (token[1], token[3]))
    return f"{left} {' '.join(token[2].split())} {right}"


def _operand(text: str, about_extras: bool) -> str:
    if text[0] not in "'\"":
        variable = text.replace(".", "_")
        return f"platform_{variable}" if variable == "python_implementation" else variable
    value = re.sub(r"[-_.]+", "-", text[1:-1]).lower() if about_extras else text[1:-1]
    return f"'{value}'" if '"' in value else f'"{value}"'


def without_bounds(line: str, keep_upper: bool = False) -> str:
    """The requirement for any release, or with `keep_upper` for any that is not too new for it."""
    requirement = Requirement(line)
    upper = [
        f"<={each.version}" if each.operator == "==" else str(each)
        for each in (requirement.specifier if keep_upper else ())
        if each.operator in ("<", "<=", "!=") or (each.operator == "==" and "*" not in each.version)
    ]
    requirement.specifier = SpecifierSet(",".join(upper))
    return str(requirement)
