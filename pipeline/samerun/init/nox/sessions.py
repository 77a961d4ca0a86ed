"""Read a noxfile's sessions, with one `Environment` for each Python and set of parameters."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samerun.init.environment import (
    MAX_ENVIRONMENTS,
    UNKNOWN,
    Command,
    Environment,
    Runner,
    python_named,
)
from samerun.init.keys import unknown_keys
from samerun.init.nox.steps import NotPlain, Steps
from samerun.init.nox.values import ENVIRON, OPAQUE, Values, as_word, dotted
from samerun.init.python_source import read_source
from samerun.project.settings_files import listed, unusable

FILE = "noxfile.py"

_OPTIONS = "nox.options."
_NOT_PLAIN = "is not plain enough to read without running it (line {})"
# nox-uv's arguments of `session`, as options of `uv sync`.
_UV_LISTS = {
    "uv_groups": "--group",
    "uv_extras": "--extra",
    "uv_only_groups": "--only-group",
    "uv_no_groups": "--no-group",
}
_UV_FLAGS = {"uv_all_groups": "--all-groups", "uv_all_extras": "--all-extras"}


def read_nox(folder: Path) -> Runner | None:
    """The sessions of the project's noxfile, if it has one."""
    path = folder / FILE
    if not (text := read_source(path)):
        return None
    runner, values, names = Runner("nox", FILE, []), Values(), dict[str, Any]({ENVIRON: {}})
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
        Steps(Environment(FILE), values, {}).follow(module.body, names)
        for function in module.body:
            if isinstance(function, ast.FunctionDef):
                runner.environments += _sessions(function, values, names)
            runner.environments += _nested_sessions(function)
            if len(runner.environments) > MAX_ENVIRONMENTS:
                raise ValueError(f"it has over {MAX_ENVIRONMENTS:,} sessions")
    except SyntaxError as error:
        # It may be valid on a newer Python than the one that runs samerun.
        runner.left_out.append(
            f"all of {FILE}, which this Python cannot parse (line {error.lineno or 1})"
        )
    except (ValueError, RecursionError, MemoryError) as error:
        raise unusable(path, error) from None
    if re.search(r"(?m)^(from|import) nox_poetry\b", text):  # whose sessions follow poetry.lock
        for environment in runner.environments:
            environment.installs.append("--locked")
    options = {key.removeprefix(_OPTIONS): None for key in names if key.startswith(_OPTIONS)}
    runner.left_out += [f"the option {key}" for key in unknown_keys("nox options", options)]
    return runner


def _sessions(
    function: ast.FunctionDef, values: Values, names: dict[str, Any]
) -> Iterator[Environment]:
    options: dict[str, Any] | None = None
    rows: list[dict[str, Any]] | None = [{}]
    for decorator in function.decorator_list:
        call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
        kind = dotted(call.func).rpartition(".")[2]
        if kind == "session":
            options = values.keywords(call, names)
        elif kind == "parametrize" and rows is not None:
            rows = _parametrized(rows, values.items(call.args, names))
        else:
            rows = None
    if options is None:
        return
    name = options["name"] if isinstance(options.get("name"), str) else function.name
    if rows is None:
        yield Environment(name, name, obstacle=_NOT_PLAIN.format(function.lineno))
        return
    pythons = options.get("python", options.get("py"))
    # A list that is computed, as from the classifiers, is taken to name the plan's Pythons.
    pythons = pythons if isinstance(pythons, list) else [pythons]
    if len(pythons) * len(rows) > MAX_ENVIRONMENTS:
        raise ValueError(f"it has over {MAX_ENVIRONMENTS:,} sessions")
    for row in rows:
        for python in [row["python"]] if "python" in row else pythons:
            environment = _environment(name, python, row, options, names)
            try:
                Steps(environment, values, names).follow_session(function, python, row)
            except NotPlain as error:
                environment = Environment(name, name, obstacle=_NOT_PLAIN.format(error.line))
            yield environment


def _nested_sessions(statement: ast.stmt) -> Iterator[Environment]:
    """The sessions that are defined inside a statement, such as an `if` or a loop."""
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef) and node is not statement:
            called = (one.func if isinstance(one, ast.Call) else one for one in node.decorator_list)
            if any(dotted(name).rpartition(".")[2] == "session" for name in called):
                yield Environment(node.name, node.name, obstacle=_NOT_PLAIN.format(node.lineno))


def _environment(
    session: str, python: Any, row: dict[str, Any], options: dict[str, Any], names: dict[str, Any]
) -> Environment:
    """A session before its steps, named much as by `nox --list`."""
    own = {key: as_word(value) for key, value in row.items() if key != "python"}
    # Names go into the plan, and a URL may have a password.
    own = {key: re.sub(r"(?<=://)[^/]*@", "", word) for key, word in own.items()}
    version = python if isinstance(python, str) else ""
    name = f"{session}-{version}" if version else session
    name += f"({', '.join(f'{key}={word}' for key, word in own.items())})" if own else ""
    words = [key + word if word[:1].isdigit() else word for key, word in own.items()]
    family = "-".join([session.replace("_", "-"), *words]).replace(UNKNOWN, "")
    environment = Environment(name.replace(UNKNOWN, "..."), family, python_named(version))
    usual = listed(names.get(f"{_OPTIONS}sessions"))
    is_listed = not usual or any(re.match(rf"{re.escape(session)}($|[-(])", one) for one in usual)
    if options.get("default") is False or not is_listed:
        environment.not_for_tests = "is not among the default sessions"
    for key in unknown_keys("nox session", options):
        environment.left_out.append(f"the argument {key} of {session}")
    sync = [option for key, option in _UV_FLAGS.items() if options.get(key)]
    for key, option in _UV_LISTS.items():
        sync += [f"{option}={value}" for value in listed(options.get(key))]
    if sync:
        environment.commands.append(Command(["uv", "sync", "--no-default-groups", *sync]))
    return environment


def _parametrized(rows: list[dict[str, Any]], arguments: list[Any]) -> list[dict[str, Any]] | None:
    """`rows` times the rows of one `parametrize`, or None if those are not plain."""
    if len(arguments) < 2 or not isinstance(arguments[1], list) or OPAQUE in arguments[1]:
        return None
    keys = re.findall(r"\w+", " ".join(listed(arguments[0])))
    if len(rows) * len(arguments[1]) > MAX_ENVIRONMENTS:
        raise ValueError(f"it has over {MAX_ENVIRONMENTS:,} sessions")
    added = []
    for entry in arguments[1]:
        is_row = isinstance(entry, list) and len(entry) == len(keys)
        if not is_row and len(keys) != 1:
            return None
        added.append(dict(zip(keys, entry if is_row else [entry], strict=True)))
    return [row | more for row in rows for more in added]
