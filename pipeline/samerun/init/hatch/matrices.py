"""Expand Hatch's environments through their templates, matrices and overrides, as Hatch does.

The overrides are those for Linux with no variable set. Bad settings raise ValueError.
"""

import re
from collections.abc import Iterator
from copy import deepcopy
from itertools import product
from math import prod
from typing import NamedTuple

import regex

from samerun.init.environment import MAX_ENVIRONMENTS
from samerun.project.settings_files import Table, at, table

_LISTS = {
    *("dependencies", "extra-dependencies", "dependency-groups", "features", "platforms"),
    *("pre-install-commands", "post-install-commands", "env-include", "env-exclude"),
    *("members", "exclude"),
}
_TABLES = {"env-vars", "scripts"}
_SECONDS_FOR_A_PATTERN = 0.1


class Expanded(NamedTuple):
    """One environment that Hatch can create."""

    name: str  # such as "test.py3.12-old"
    variables: dict[str, str]  # of its matrix
    settings: Table


def lineage(environments: Table, name: str) -> list[str]:
    """The environment, its template, that one's template, and so on."""
    names = [name]
    while True:
        own = environments[names[-1]]
        template = names[-1] if own.get("detached") else own.get("template", "default")
        if template == names[-1]:
            return names
        if template not in environments or template in names:
            fault = "leads back to it" if template in names else "is not an environment"
            raise ValueError(f"envs.{names[-1]}.template {fault}")
        names.append(template)


def expand(environments: Table, name: str) -> Iterator[Expanded]:
    """The environments that the table `envs.<name>` stands for."""
    settings: Table = {}
    for ancestor in reversed(lineage(environments, name)):
        own = deepcopy(environments[ancestor])
        scripts = settings.get("scripts", {}) | own.get("scripts", {})
        settings.pop("matrix", None)
        settings |= own | {"scripts": scripts}
        if own.get("detached"):
            settings["skip-install"] = True
    overrides, place = settings.pop("overrides", {}), f"envs.{name}.overrides"
    for source in overrides:
        given = overrides[source]
        if not all(isinstance(part, dict) for part in [given, *table(given).values()]):
            raise ValueError(f"{place}.{source} must be a table of tables")
    _override(settings, at(overrides, "platform", "linux"), "linux", f"{place}.platform.linux")
    if "matrix" not in settings:
        yield Expanded(name, {}, settings)
        return
    for variables in _combinations(settings.pop("matrix"), name):
        own = deepcopy(settings)
        for variable, options in table(overrides.get("matrix")).items():
            if variable in variables:
                _override(own, options, variables[variable], f"{place}.matrix.{variable}")
        parts = []
        for variable, value in variables.items():
            if variable in ("py", "python"):
                own["python"] = value
                parts.append(value if value.startswith("py") else f"py{value}")
            else:
                pattern = str(own.get("matrix-name-format", "{value}"))
                parts.append(pattern.replace("{variable}", variable).replace("{value}", value))
        label = "-".join(parts)
        for pattern, options in table(overrides.get("name")).items():
            if _is_found(pattern, label, place):
                _override(own, options, label, f"{place}.name")
        variables = {re.sub("^py$", "python", key): value for key, value in variables.items()}
        yield Expanded(label if name == "default" else f"{name}.{label}", variables, own)


def _combinations(matrices: object, name: str) -> Iterator[dict[str, str]]:
    fault = ValueError(f"envs.{name}.matrix must be a list of tables, with lists of strings")
    if not isinstance(matrices, list):
        raise fault
    count = 0
    for matrix in matrices:
        if not table(matrix) or not all(map(_is_strings, matrix.values())):
            raise fault
        if (count := count + prod(map(len, matrix.values()))) > MAX_ENVIRONMENTS:
            raise ValueError(f"envs.{name}.matrix has over {MAX_ENVIRONMENTS:,} environments")
        variables = sorted(matrix, key=lambda variable: variable not in ("py", "python"))
        for values in product(*(matrix[variable] for variable in variables)):
            yield dict(zip(variables, values, strict=True))


def _is_strings(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values or [None])


def _is_found(pattern: str, label: str, place: str) -> bool:
    try:
        return bool(regex.search(pattern, label, timeout=_SECONDS_FOR_A_PATTERN))
    except (regex.error, TimeoutError):
        raise ValueError(f"a key of {place}.name is not a usable regular expression") from None


def _override(settings: Table, options: object, value: str, place: str) -> None:
    """Apply one table of overrides, whose condition has this `value`."""
    for key, given in table(options).items():
        option, is_replacing = key.removeprefix("set-"), key.startswith("set-")
        if option == "workspace":
            settings[option] = {} if is_replacing else settings.get(option, {})
            _override(settings[option], given, value, f"{place}.{key}")
            continue
        if option in _LISTS and not isinstance(given, list):
            raise ValueError(f"{place}.{key} must be a list")
        entries = given if isinstance(given, list) else [given]
        entries = [entry for entry in entries if _holds(entry, value, f"{place}.{key}")]
        if option in _TABLES:
            added = dict(_pair(entry, value, f"{place}.{key}") for entry in entries)
            settings[option] = added if is_replacing else settings.get(option, {}) | added
            continue
        if any(isinstance(entry, dict) and "value" not in entry for entry in entries):
            raise ValueError(f"an entry of {place}.{key} has no value")
        values = [entry["value"] if isinstance(entry, dict) else entry for entry in entries]
        if option in _LISTS:
            settings[option] = values if is_replacing else settings.get(option, []) + values
        elif values:
            settings[option] = values[0]


def _holds(entry: object, value: str, place: str) -> bool:
    conditions = table(entry)
    for key in ("if", "platform", "env"):
        if not isinstance(conditions.get(key, []), list):
            raise ValueError(f"`{key}` in {place} must be a list")
    is_chosen = value in conditions.get("if", [value])
    return is_chosen and "linux" in conditions.get("platform", ["linux"]) and not at(entry, "env")


def _pair(entry: object, value: str, place: str) -> tuple[str, str]:
    if isinstance(entry, str):
        key, sign, own = entry.partition("=")
        return key, own if sign else value
    if not isinstance(at(entry, "key"), str):
        raise ValueError(f"an entry of {place} has no key")
    return at(entry, "key"), table(entry).get("value", value)
