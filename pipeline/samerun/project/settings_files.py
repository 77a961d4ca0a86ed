"""Read a project's settings files, any of which may be absent."""

import ast
import tomllib
from collections.abc import Sequence
from configparser import ConfigParser, Error as ConfigError
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

from samerun.errors import BadFile, SamerunError
from samerun.sources.single_files import followed

MAX_SETTINGS_BYTES = 4 * 2**20

_NEEDS = {"extras_require", "install_requires", "python_requires", "tests_require"}

_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "a string", bool: "true or false"}

Table = dict[str, Any]
T = TypeVar("T")


def unusable(path: Path, cause: object) -> SamerunError:
    """The error for a settings file that cannot be understood."""
    return BadFile(
        path,
        f" cannot be used: {cause}.",
        "Fix it. If `init` cannot read it, write the plan by hand (docs/reference/plan.md).",
    )


def read_text(path: Path) -> str:
    """The file's UTF-8 text, or "" if there is no such file."""
    try:
        return _read(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadFile(path, " is not UTF-8 text.", "Save it as UTF-8.") from None


def read_toml(path: Path) -> Table:
    """The file's TOML, or an empty table if there is no such file."""
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise unusable(path, error) from None


def read_ini(path: Path, text: str | None = None) -> Table:
    """The file's INI sections. Pass `text` to parse INI that is embedded in that file instead."""
    parser = ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_file(StringIO(read_text(path) if text is None else text, None), path.name)
    except ConfigError as error:
        raise unusable(path, str(error).splitlines()[0].rstrip(".")) from None
    return {section: dict(parser[section]) for section in parser.sections()}


def read_setup_call(path: Path) -> Table:
    """The keyword arguments of `setup(...)` in a setup.py, read without running the file.

    A value that only running the file would reveal is None.
    """
    try:
        module = ast.parse(_read(path))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise unusable(path, error) from None
    names = {
        target.id: node.value
        for node in [*ast.walk(module), *module.body]  # the module's own names come last, and win
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def literal(node: ast.expr, depth: int = 0) -> Any:
        match node:
            case _ if depth > 6:
                return None
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id=name) if name in names:
                return literal(names[name], depth + 1)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [item.value for item in items if isinstance(item, ast.Constant)]
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return [*listed(literal(left, depth + 1)), *listed(literal(right, depth + 1))]
            case ast.Dict(keys=keys, values=values):
                return {
                    key.value: literal(value, depth + 1)
                    for key, value in zip(keys, values, strict=True)
                    if isinstance(key, ast.Constant) and isinstance(key.value, str)
                }
            case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
                return arguments(keywords, depth + 1)
        return None

    def arguments(keywords: list[ast.keyword], depth: int) -> Table:
        found: Table = {}
        for keyword in keywords:
            value = literal(keyword.value, depth)
            found |= {keyword.arg: value} if keyword.arg else table(value)
        return found

    found: Table = {}
    for node in ast.walk(module):
        match node:
            case ast.Call(func=ast.Name(id="setup") | ast.Attribute(attr="setup")):
                found |= arguments(node.keywords, 0)
            case ast.Call(func=ast.Attribute(attr="update")):  # such as of `kwargs` for `setup`
                added = arguments(node.keywords, 0)
                found = {key: added[key] for key in added.keys() & _NEEDS} | found
    return found


def typed(path: Path, settings: object, keys: Sequence[str], kind: type[T]) -> T:
    """The setting under these nested keys, or an empty value. Raises if it has another type."""
    for count, key in enumerate(keys):
        if not isinstance(settings, dict):
            raise unusable(path, f"{'.'.join(keys[:count])} must be a table")
        if (settings := settings.get(key)) is None:
            return kind()
    if not isinstance(settings, kind):
        raise unusable(path, f"{'.'.join(keys)} must be {_KINDS[kind]}")
    return settings


def strings(path: Path, settings: object, keys: Sequence[str]) -> list[str]:
    """Like `typed`, for a list of strings."""
    items = typed(path, settings, keys, list)
    if not all(isinstance(item, str) for item in items):
        raise unusable(path, f"{'.'.join(keys)} must be a list of strings")
    return items


def at(settings: object, *keys: str) -> Any:
    """Look up nested keys, as in `at(pyproject, "tool", "uv")`. None if one is missing."""
    for key in keys:
        settings = table(settings).get(key)
    return settings


def table(value: object) -> Table:
    """`value` if it is a dict, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def listed(value: object) -> list[str]:
    """The strings of a list, or the lines of a string."""
    items = value.splitlines() if isinstance(value, str) else value
    if not isinstance(items, list):
        return []
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]


def _read(path: Path) -> bytes:
    if not (path := followed(path)).is_file():
        return b""
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise unusable(path, "it is larger than 4 MiB")
    return path.read_bytes()
