"""Find test dependencies that are declared under other names, by what the tests import."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samerun.advice.modules import brings
from samerun.errors import SamerunError
from samerun.init.declared import PYPROJECT, Declared
from samerun.init.needs import Needs
from samerun.init.python_source import read_code
from samerun.project.settings_files import MAX_SETTINGS_BYTES, at, table

_TEST_CODE = re.compile(r"((.*/)?(test_[^/]*|[^/]*_test|tests?|conftest)|(tests?|testing)/.*)\.py")
_FOR_DEVELOPMENT = re.compile(r"\bdev(el|elop|elopment)?\b")
_IMPORTS_SUBPROCESS = re.compile(r"^[ \t]*(import|from) subprocess\b", re.MULTILINE)
_GIT_COMMAND = re.compile(r"""[(\[]\s*["']git(["']\s*,| [a-z])""")
_MOST_FILES = 3000
_MOST_IN_A_FEATURE = 3


@lru_cache(maxsize=1)  # several steps of one `init` ask, and parsing the tests is most of its work
def imported_by_tests(declared: Declared, files: tuple[str, ...]) -> Mapping[str, bool]:
    """The top-level modules that the tests among `files` import, besides the project's own.

    A module has True if some test file cannot do without it. Those that a test needs only through
    the project's own modules have False.
    """
    folder = declared.folder
    own = {part.removesuffix(".py") for path in files for part in path.split("/")[:2]}
    tests = [path for path in files if _TEST_CODE.fullmatch(path)][:_MOST_FILES]
    found = {entry for path in tests for entry in _imports(folder / path)}
    through_own = _imported_through(folder, files, [name for name, needed in found if needed])
    modules = dict.fromkeys(map(_top, through_own), False)
    for name, needed in found:
        modules[_top(name)] = needed or modules.get(_top(name), False)
    return {name: needed for name, needed in modules.items() if name not in own}


def starts_git(folder: Path, files: Sequence[str]) -> bool:
    """Whether a test among `files` imports subprocess, and has a command that starts with git."""
    for path in [path for path in files if _TEST_CODE.fullmatch(path)][:_MOST_FILES]:
        with suppress(SamerunError):
            code = read_code(folder / path)
            if _IMPORTS_SUBPROCESS.search(code) and _GIT_COMMAND.search(code):
                return True
    return False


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
            elif len({package for package, _ in named}) <= _MOST_IN_A_FEATURE or any(
                _has_own_place(line, declared) for line in fitting
            ):
                needs.add_extra(name)
            else:  # the rest of a large extra would turn on features that the tests may not expect
                needs.add(PYPROJECT, fitting)
                source = f"{fitting[0]} of {source}"
            notes.append(f"Added: {source}, for the tests' import of {module}.")
            break
        else:
            notes += unused[:1]
    return notes


def _has_own_place(line: str, declared: Declared) -> bool:
    """Whether the package has a URL or a source of uv, which a copy of its line could lose."""
    requirement = Requirement(line)
    sources = map(canonicalize_name, table(at(declared.tool, "uv", "sources")))
    return bool(requirement.url) or canonicalize_name(requirement.name) in sources


def _named(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line).name, line


def _top(module: str) -> str:
    return module.partition(".")[0]


def _imported_through(folder: Path, files: Sequence[str], modules: Sequence[str]) -> set[str]:
    """What must be there to import those `modules` that are among the project's `files`."""
    own = {}
    for path in files:
        if path.endswith(".py"):
            module = path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__")
            own[module.replace("/", ".")] = path
    pending, read, found = sorted(modules), set[str](), set[str]()
    for module in pending:  # grows as it goes
        if module in read or len(read) >= _MOST_FILES or _top(module) not in own:
            continue
        read.add(module)
        parent = module.rpartition(".")[0]
        pending += [parent] if parent else []
        if module in own and (tree := _syntax_tree(_source(folder / own[module]))):
            package = module if own[module].endswith("/__init__.py") else parent
            imported = list(_needed_to_load(tree.body, package))
            found.update(imported)
            pending += imported
    return found


def _needed_to_load(statements: Sequence[ast.stmt], package: str) -> Iterator[str]:
    """The modules without which these statements of a module in `package` raise an error."""
    for statement in statements:
        match statement:
            case ast.Import() | ast.ImportFrom():
                yield from _modules_in(statement, package)
            case ast.Try(body=body, handlers=handlers):
                if all(isinstance(handler.body[-1], ast.Raise) for handler in handlers):
                    yield from _needed_to_load(body, package)


def _modules_in(statement: ast.Import | ast.ImportFrom, package: str = "") -> list[str]:
    """The full names that a statement imports. After `from`, each may be a submodule."""
    names = [alias.name for alias in statement.names]
    if isinstance(statement, ast.Import):
        return names
    try:
        start = resolve_name("." * statement.level + (statement.module or ""), package)
    except ImportError:
        return []
    return [f"{start}.{name}" for name in names]


def _source(path: Path) -> bytes:
    """The file's bytes, or none if it is too large or cannot be read."""
    with suppress(OSError, ValueError):
        if path.stat().st_size <= MAX_SETTINGS_BYTES:
            return path.read_bytes()
    return b""


def _syntax_tree(source: bytes) -> ast.Module | None:
    unparsable = suppress(SyntaxError, ValueError, RecursionError, MemoryError)
    with unparsable, warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return None


def _imports(path: Path) -> Iterator[tuple[str, bool]]:
    """The modules that a test file imports, each with whether it needs the module.

    It does not need what it imports in a `try` or an `if`, or with pytest's `importorskip`. If it
    calls that outside any function, it needs nothing.
    """
    source = _source(path)
    # Most nodes are in expressions, where only a call of `importorskip` matters.
    children = ast.iter_child_nodes if b"importorskip" in source else _statements_in
    if module := _syntax_tree(source):
        statements = (node for node in module.body if isinstance(node, ast.Expr | ast.Assign))
        skips = any(_skipped_without(statement.value) for statement in statements)
        nodes = [(child, not skips) for child in children(module)]
        for node, needed in nodes:  # grows as it goes
            inside = needed and not isinstance(node, ast.Try | ast.If)
            nodes += ((child, inside) for child in children(node))
            match node:
                case ast.Import() | ast.ImportFrom():
                    yield from ((name, needed) for name in _modules_in(node))
                case _ if wanted := _skipped_without(node):
                    yield wanted, False


def _statements_in(node: ast.AST) -> Iterator[ast.AST]:
    """The statements directly inside `node`, and its `except` and `case` clauses."""
    for field in ("body", "handlers", "orelse", "finalbody", "cases"):
        yield from getattr(node, field, ())


def _skipped_without(node: ast.AST) -> str | None:
    """The top-level module that `node` asks for, if it is a call of `importorskip`."""
    match node:
        case ast.Call(
            func=ast.Attribute(attr="importorskip"), args=[ast.Constant(value=str(name)), *_]
        ):
            return name.partition(".")[0]
    return None
