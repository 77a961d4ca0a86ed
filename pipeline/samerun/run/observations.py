"""Prepare the harness's observer for a cell, and find out what its notes show."""

import ast
import posixpath
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import resolve_name

from samerun.build.installed import InstalledSnapshot
from samerun.core.judge.evidence import Observed
from samerun.run.workdir import Workdir
from samerun.runtime.sandbox import JobResult
from samerun.store.tree import File, files_of, folders_of

_NOTES = "run/observed.txt"
_TEST_CODE = re.compile(r"(^|\.)(conftest|_?tests?|testsuite|test_\w+|\w+_tests?)(\.|$)")
# Files that are only compiled or read by tools, and that a wheel often leaves out for that reason.
_NOT_DATA = re.compile(r"\.(py[cidx]?|px[di]|so|[ch](pp|xx)?|cc|rs)$|(^|/)(\.|py\.typed$)")
_BUILDS_PATH = re.compile(rb"__file__|__path__|(files|join|joinpath|get_data|Loader)\(| / [\"']")


@dataclass(frozen=True)
class Observer:
    """What to watch for in a cell: files that its wheel lacks, and tables that its image does."""

    snapshot: InstalledSnapshot
    workdir: Workdir
    image_lacks_tables: bool

    def start_line(self) -> bytes | None:
        """The `.pth` file that starts the observer, or None if there is nothing to watch for."""
        packages = {f"/{path.partition('/')[0]}/" for path in self._lacking_data().values()}
        lacking = " ".join([*self._lacking(), *sorted(packages)])
        if not (lacking or self.image_lacks_tables):
            return None
        call = f"samerun_observer.start({lacking!a}, {self.image_lacks_tables})"
        return f"import samerun_observer; {call}\n".encode()

    def observed(self, result: JobResult) -> Observed:
        """What the notes of a finished cell show."""
        needed, used = self._lacking_imports(result)
        tables = [fields[0] for fields in _notes(result, "used")]
        data = self._lacking_files(result)
        return Observed(needed, used, data, tables if self.image_lacks_tables else None)

    def _lacking_imports(self, result: JobResult) -> tuple[list[str], list[str]]:
        """The modules that the wheel lacks: those that it needs, and others that were imported."""
        asked: dict[str, bool] = {}  # by module: whether a file of the wheel asked for it
        for fields in _notes(result, "import"):
            asked[fields[0]] = asked.get(fields[0], False) or self.workdir.code.is_own(fields[-1])
        needed, used = [], []
        for module, by_wheel in asked.items():
            is_test = bool(_TEST_CODE.search(module))
            is_inside = "." in module and not is_test
            # A wheel may import what its user names, such as a settings module among the tests.
            if (by_wheel and is_inside) or ((by_wheel or not is_test) and self._states(module)):
                needed.append(module)
            elif is_inside:
                used.append(module)
        return needed, used

    def _lacking_files(self, result: JobResult) -> list[str]:
        """The data files that the wheel lacks, although its own code names them and opened them.

        The name matters, since a test may also hand the code any file of the source tree.
        """
        notes = [
            fields for fields in _notes(result, "open") if self.workdir.code.is_own(fields[-1])
        ]
        lacking = self._lacking_data() if notes else {}
        opened = {lacking.get(posixpath.normpath(fields[0])) for fields in notes}
        return sorted(path for path in opened if path and self._names(path))

    def _lacking(self) -> list[str]:
        """The source tree's modules that nothing installs: inside its packages, or beside them."""
        installed, tree = _modules(self.snapshot.importable), self.snapshot.source_tree
        in_tree: set[str] = set()
        for root in {"", *self.workdir.roots} if installed else ():
            paths = [path.removeprefix(root) for path in tree if path.startswith(root)]
            in_tree |= {
                module
                for module in _modules(paths)
                if module.partition(".")[0] in installed
                # A plain folder that happens to hold a script is no module of the project.
                or any(f"{root}{module}{end}" in tree for end in (".py", "/__init__.py"))
            }
        lacking = in_tree - installed - sys.stdlib_module_names
        return sorted(lacking and lacking - _modules(self.snapshot.dependencies))

    def _lacking_data(self) -> dict[str, str]:
        """By path in the cell: the data in the snapshot's packages that only its source has."""
        return {
            f"/src/{path}": inside
            for root in self.workdir.roots
            for path in self.snapshot.source_tree
            if path.startswith(root)
            and (inside := path.removeprefix(root)).partition("/")[0] in self.workdir.modules
            and "/" in inside
            and inside not in self.snapshot.importable
            and not _NOT_DATA.search(inside)
            and not _TEST_CODE.search(posixpath.dirname(inside).replace("/", "."))
        }

    def _names(self, data: str) -> bool:
        """Whether the wheel's code spells out a path to this file, or to its data folder."""
        path = data
        while path.count("/") > 1 and not self._is_package(posixpath.dirname(path)):
            path = posixpath.dirname(path)
        name = posixpath.basename(path)
        if name == "templates":  # Jinja, Flask and Django look there without being told
            return True
        quoted = re.compile(rf"""["'/]{re.escape(name)}["'/]""".encode())
        return any(
            quoted.search(line) and (path == data or _BUILDS_PATH.search(line))
            for module, file in files_of(self.snapshot.importable).items()
            if module.endswith(".py")
            for line in file.read().splitlines()
        )

    def _is_package(self, folder: str) -> bool:
        return f"{folder}/__init__.py" in self.snapshot.importable

    def _states(self, module: str) -> bool:
        """Whether a module of the wheel has an import statement for `module`.

        For a top-level module, a statement in a `try` does not count: it may be meant for an
        optional package of the same name.
        """
        word = module.rpartition(".")[2].encode()
        return any(
            f"{name}.".startswith(f"{module}.")
            for path, file in files_of(self.snapshot.importable).items()
            if path.endswith(".py") and word in (source := file.read())
            for name in _imported(source, path.rpartition("/")[0].replace("/", "."), "." in module)
        )


def _modules(paths: Iterable[str]) -> set[str]:
    """The names of the modules at these paths, and of the packages that hold them."""
    files = [path for path in paths if path.endswith((".py", ".so"))]
    stems = {re.sub(r"\.[^/]*$", "", path) for path in files} | folders_of(files)
    names = (stem.removesuffix("/__init__").split("/") for stem in stems)
    return {".".join(parts) for parts in names if all(map(str.isidentifier, parts))}


def _imported(source: bytes, package: str, with_optional: bool) -> Iterator[str]:
    """The modules that the import statements in `source` may name. The code is never run."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError, ImportError):
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
        nodes = list(ast.walk(module))
        tried = (each.body for each in nodes if isinstance(each, ast.Try) and each.handlers)
        optional = {node for body in tried for node in body if not with_optional}
        for node in (each for each in nodes if each not in optional):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _notes(result: JobResult, kind: str) -> Iterator[list[str]]:
    file = result.files.get(_NOTES)
    lines = file.read().decode(errors="replace").split("\n") if isinstance(file, File) else []
    for line in dict.fromkeys(lines):
        if line.startswith(f"{kind}\t"):
            yield line.split("\t")[1:]
