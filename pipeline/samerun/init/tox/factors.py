"""Expand tox's patterns of environment names, and evaluate its conditions on their factors.

A pattern or condition that cannot be used raises ValueError.
"""

import ast
import platform
import re
from collections.abc import Iterator
from itertools import product
from math import prod

from samerun.init.environment import MAX_ENVIRONMENTS
from samerun.project.settings_files import at, listed, table

_CONDITION = re.compile(r"((?:[\w!.-]|,\s*|\{[\w!,.\s-]*\})+)\s*:(?:\s+(.*))?")
_SUPPORTED_MINORS = (11, 15)  # tox's own ends for a range that has only one, as in `py3{12-}`


def expand(text: str) -> list[str]:
    """Expand a list such as `py3{11,12}-a, b` or `py3{10-13}` into names."""
    names: list[str] = []
    for pattern in re.findall(r"(?:\{[^{}]*\}|[^,{}])+", re.sub(r"\s", "", text)):
        pieces = enumerate(re.split(r"[{}]", pattern))
        groups = [[*_choices(part)] if number % 2 else [part] for number, part in pieces]
        names += ("".join(parts).strip("-") for parts in _combinations(groups, len(names)))
    return list(dict.fromkeys(names))


def expand_toml(entries: object) -> list[str]:
    """Expand an `env_list` in TOML, whose entries are names, ranges and products."""
    names: list[str] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        groups = at(entry, "product")
        factors = [_factors(group) for group in (groups if isinstance(groups, list) else [entry])]
        found = map("-".join, _combinations(factors, len(names)))
        names += (name for name in found if name and name not in listed(at(entry, "exclude")))
    return list(dict.fromkeys(names))


def generated_names(start: str, factors: object) -> list[str]:
    """The environments that the template `env_base.<start>` makes of its `factors`."""
    if not isinstance(factors, list):
        raise ValueError(f"env_base.{start}.factors must be a list")
    groups = [factors] if all(isinstance(factor, str) for factor in factors) else factors
    return expand_toml({"product": [[start], *groups]})


def applying_lines(value: object, name: str) -> str:
    """The lines of an INI value that apply to the environment `name`, without their conditions."""
    kept: list[str] = []
    after_dropped = False  # whether the line before was left out, and ends in a backslash
    for line in listed(value):
        line = re.split(r"(?:^|\s)#", line)[0].strip().replace("\\#", "#")
        found, is_open = _CONDITION.fullmatch(line), bool(kept) and kept[-1].endswith("\\")
        if found and not _applies(found[1], name):
            after_dropped = line.endswith("\\")
            continue
        if found:
            kept.append(found[2] or "")
        elif line and (is_open or not after_dropped or line.endswith("\\")):
            kept.append(line)
        after_dropped = False
    return re.sub(r"\s*\\\n", " ", "".join(f"{line}\n" for line in kept)).strip()


def _applies(pattern: str, name: str) -> bool:
    """Whether an INI line's condition, such as `py3{11,12}-!old`, holds for this environment."""
    factors = _factors_of(name)
    return any(
        all(
            (part.removeprefix("!") in factors) != part.startswith("!")
            for part in choice.split("-")
        )
        for choice in expand(pattern)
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
