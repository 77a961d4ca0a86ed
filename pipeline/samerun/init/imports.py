"""Find test dependencies that are declared under other names, by what the tests import."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from samerun.advice.modules import brings
from samerun.init.declared import PYPROJECT
from samerun.init.needs import Needs
from samerun.project.settings_files import MAX_SETTINGS_BYTES

_TEST_CODE = re.compile(r"((.*/)?(test_[^/]*|[^/]*_test|tests?|conftest)|(tests?|testing)/.*)\.py")
_FOR_DEVELOPMENT = re.compile(r"\bdev(el|elop|elopment)?\b")
_MOST_FILES = 3000
_MOST_IN_A_FEATURE = 3


def imported_by_tests(folder: Path, files: Sequence[str]) -> dict[str, bool]:
    """The top-level modules that the tests among `files` import, besides the project's own.

    A module has True if some test file cannot do without it.
    """
    own = {part.removesuffix(".py") for path in files for part in path.split("/")[:2]}
    tests = [path for path in files if _TEST_CODE.fullmatch(path)][:_MOST_FILES]
    found = {entry for path in tests for entry in _imports(folder / path)}
    return {name: (name, True) in found for name, _ in found if name not in own}


def add_imported(needs: Needs, modules: Mapping[str, bool]) -> list[str]:
    """Add the extras and groups that have those `modules` which `needs` lacks. Returns notes."""
    declared, notes = needs.declared, []
    offers = [(lines, name, True) for name, lines in declared.extras().items()]
    offers += [(declared.group(name), name, False) for name in declared.groups]
    offers.sort(key=lambda offer: len(offer[0]))
    for module in sorted(modules.keys() - sys.stdlib_module_names):
        if any(brings(name, module) for name in [*needs.names(), declared.name]):
            continue
        unused = []
        for lines, name, is_extra in offers:
            named = list(_named(lines))
            if not (fitting := [line for package, line in named if brings(package, module)]):
                continue
            source = f"the extra {name}" if is_extra else f"the dependency group {name}"
            if not (is_extra or modules[module] or _FOR_DEVELOPMENT.search(name)):
                unused.append(f"Left out: {source}, since the tests can do without {module}.")
                continue
            if not is_extra:
                needs.add_group(name)
            elif len({package for package, _ in named}) <= _MOST_IN_A_FEATURE:
                needs.add_extra(name)
            else:  # the rest of a large extra would turn on features that the tests may not expect
                needs.add(PYPROJECT, fitting)
                source = f"{fitting[0]} of {source}"
            notes.append(f"Added: {source}, for the tests' import of {module}.")
            break
        else:
            notes += unused[:1]
    return notes


def _named(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line).name, line


def _imports(path: Path) -> Iterator[tuple[str, bool]]:
    """The top-level modules that a file imports, each with whether it needs the module.

    It does not need what it imports in a `try` or an `if`, or with pytest's `importorskip`. If it
    calls that outside any function, it needs nothing.
    """
    with suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            return
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(path.read_bytes())
        statements = (node for node in module.body if isinstance(node, ast.Expr | ast.Assign))
        skips = any(_skipped_without(statement.value) for statement in statements)
        nodes = [(child, not skips) for child in ast.iter_child_nodes(module)]
        for node, needed in nodes:  # grows as it goes
            inside = needed and not isinstance(node, ast.Try | ast.If)
            nodes += ((child, inside) for child in ast.iter_child_nodes(node))
            match node:
                case ast.Import(names=names):
                    yield from ((alias.name.partition(".")[0], needed) for alias in names)
                case ast.ImportFrom(module=str(name), level=0):
                    yield name.partition(".")[0], needed
                case _ if wanted := _skipped_without(node):
                    yield wanted, False


def _skipped_without(node: ast.AST) -> str | None:
    """The top-level module that `node` asks for, if it is a call of `importorskip`."""
    match node:
        case ast.Call(
            func=ast.Attribute(attr="importorskip"), args=[ast.Constant(value=str(name)), *_]
        ):
            return name.partition(".")[0]
    return None
