"""Expand tox's patterns of environment names, and evaluate its conditions on their factors.

A pattern or condition that cannot be used raises ValueError.
"""

import ast
import platform
import re
from collections.abc import Iterator
from itertools import product
from math import prod

from samerun.project.settings_files import at, listed, table

MAX_ENVIRONMENTS = 2000
_SUPPORTED_MINORS = (11, 15)  # tox's own ends for a range that has only one, as in `py3{12-}`


def expand(text: str) -> list[str]:
    """Expand a list such as `py3{11,12}-a, b` or `py3{10-13}` into names."""
    names: list[str] = []
    for pattern in re.findall(r"(?:\{[^{}]*\}|[^,{}])+", re.sub(r"\s", "", text)):
        parts = enumerate(re.split(r"[{}]", pattern))
        groups = [[*_choices(part)] if number % 2 else [part] for number, part in parts]
        names += ("".join(each).strip("-") for each in _combinations(groups, len(names)))
    return list(dict.fromkeys(names))


def expand_toml(entries: object) -> list[str]:
    """Expand an `env_list` in TOML, whose entries are names, ranges and products."""
    names: list[str] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        groups = at(entry, "product")
        factors = [_factors(each) for each in (groups if isinstance(groups, list) else [entry])]
        found = map("-".join, _combinations(factors, len(names)))
        names += (name for name in found if name and name not in listed(at(entry, "exclude")))
    return list(dict.fromkeys(names))


def applies(pattern: str, name: str) -> bool:
    """Whether an INI line's condition, such as `py3{11,12}-!old`, holds for this environment."""
    factors = _factors_of(name)
    return any(
        all((part.removeprefix("!") in factors) != part.startswith("!") for part in each.split("-"))
        for each in expand(pattern)
    )


def holds(condition: str, name: str) -> bool:
    """Whether a TOML condition, such as `not factor.old`, holds where no variable is set."""

    def value(node: ast.expr) -> str | bool:
        match node:
            case ast.BoolOp(op=operator, values=values):
                return (all if isinstance(operator, ast.And) else any)(map(value, values))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not value(operand)
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as sign], comparators=[right]):
                return (value(left) == value(right)) == isinstance(sign, ast.Eq)
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id="env_name"):
                return name
            case (
                ast.Attribute(value=ast.Name(id="env" | "factor" as kind), attr=key)
                | ast.Subscript(
                    value=ast.Name(id="env" | "factor" as kind), slice=ast.Constant(value=str(key))
                )
            ):
                return key in _factors_of(name) if kind == "factor" else ""
        raise SyntaxError

    try:
        return bool(value(ast.parse(condition, mode="eval").body))
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{condition[:80]!r} is not a condition of tox") from None


def _factors_of(name: str) -> set[str]:
    return {*name.split("-"), "linux", platform.machine()}


def _combinations(groups: list[list[str]], earlier: int) -> Iterator[tuple[str, ...]]:
    if earlier + prod(map(len, groups)) > MAX_ENVIRONMENTS:
        raise ValueError(f"it has over {MAX_ENVIRONMENTS:,} environments")
    return product(*groups)


def _factors(group: object) -> list[str]:
    """The choices of a list, a range, or a table that gives a label to one of these."""
    if len(table(group)) == 1 and "prefix" not in table(group):
        (group,) = table(group).values()
        group = at(group, "values") or group
    if (prefix := at(group, "prefix")) is not None:
        ends = "-".join(str(table(group).get(key, "")) for key in ("start", "stop"))
        return [f"{prefix}{number}" for number in _choices(ends)]
    return listed(group)


def _choices(text: str) -> Iterator[str]:
    for choice in text.split(","):
        span = re.fullmatch(r"(\d{0,4})-(\d{0,4})", choice)
        if not span or choice == "-":
            yield choice
            continue
        major = 300 if int(span[1] or span[2]) // 100 == 3 else 0
        ends = zip(span.groups(), _SUPPORTED_MINORS, strict=True)
        first, last = (int(given or major + usual) for given, usual in ends)
        if last < first and not all(span.groups()):
            first = last = int(span[1] or span[2])
        step = -1 if last < first else 1
        yield from map(str, range(first, last + step, step))
