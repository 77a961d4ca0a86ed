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
from samerun.core.plan.requirements import standard_spelling
from samerun.init.declared import Declared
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
    found = {each for path in tests for each in _imports(folder / path)}
    return {name: (name, True) in found for name, _ in found if name not in own}


def imported_requirements(
    declared: Declared,
    modules: Mapping[str, bool],
    requirements: Sequence[str],
    extras: Sequence[str],
) -> tuple[dict[str, str], dict[str, str]]:
    """The declared requirements for those `modules` that a cell lacks, each with its source.

    The second result has those that only optional tests import, from a group for a special purpose
    such as benchmarks.
    """
    offered = declared.extras()
    present = [*requirements, *declared.dependencies()]
    present += [line for extra in extras for line in offered.get(extra, ())]
    have = [name for name, _ in _named(present)]
    found, optional = dict[str, str](), dict[str, str]()
    for module in sorted(modules.keys() - sys.stdlib_module_names):
        if any(brings(name, module) for name in [*have, declared.name]):
            continue
        for group in declared.groups():
            named = list(_named(group.lines))
            names = {name for name, _ in named}
            if not (fitting := {name for name in names if brings(name, module)}):
                continue
            if not (group.is_extra or modules[module] or _FOR_DEVELOPMENT.search(group.name)):
                optional |= {line: group.source for name, line in named if name in fitting}
                break
            # The packages of a small extra make up one feature, and only work together.
            is_feature = group.is_extra and len(names) <= _MOST_IN_A_FEATURE
            taken = (names if is_feature else fitting) - {*have, declared.name}
            found |= {line: group.source for name, line in named if name in taken}
            have += taken
            break
    return found, optional


def _named(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        with suppress(InvalidRequirement):
            if not (requirement := Requirement(line)).url:
                yield requirement.name, standard_spelling(line)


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
        statements = (each for each in module.body if isinstance(each, ast.Expr | ast.Assign))
        skips = any(_skipped_without(each.value) for each in statements)
        nodes = [(each, not skips) for each in ast.iter_child_nodes(module)]
        for node, needed in nodes:  # grows as it goes
            inside = needed and not isinstance(node, ast.Try | ast.If)
            nodes += ((each, inside) for each in ast.iter_child_nodes(node))
            match node:
                case ast.Import(names=names):
                    yield from ((each.name.partition(".")[0], needed) for each in names)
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
