"""Find the tests and pytest settings that lie in the user's folders, and that a cell lacks."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import translate
from pathlib import Path

from samerun.core.patterns import matches_path
from samerun.core.plan.model import Check
from samerun.host.links import is_real_folder
from samerun.host.paths import relative_path, stays_inside
from samerun.project.files import ProjectFiles
from samerun.project.inputs import RunInputs
from samerun.sources.folder import visible_files
from samerun.sources.listing import behind_link

_CONFTEST = "conftest.py"
# The files that pytest reads, each with what it must hold to count.
_PYTEST_SETTINGS = {
    **dict.fromkeys([_CONFTEST, "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"], b""),
    "pyproject.toml": rb"\[\s*tool\.pytest\b",
    "setup.cfg": rb"\[tool:pytest\]",
    "tox.ini": rb"\[pytest\]",
}
_TEST_FILES = ("test_*.py", "*_test.py", "tests.py")
_PYTHON_FILES = re.compile(rb"^\s*python_files\s*[=:]\s*(\[[^\]]*\]|.*(?:\n[ \t]+.*)*)", re.M)
# pytest's own `norecursedirs`, and other folders of installed or generated code.
_NOT_SEARCHED = re.compile(
    r"\..*|.*\.egg|_darcs|build|CVS|dist|node_modules|venv|\{arch\}|__pycache__|site-packages"
)
_MARKS_OF_NOT_SEARCHED = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}


class LeftOut:
    """A finder of what plain pytest would see and a run's cells do not. It reads a folder once."""

    def __init__(self, files: ProjectFiles, inputs: RunInputs) -> None:
        self._files = files
        self._plan = files.project.plan
        self._top = files.project.folder.resolve()
        self._inputs = inputs
        self._searched: dict[Path, list[str]] = {}

    def of(self, check: str, snapshot: str) -> list[str]:
        """The files that this check lacks on this snapshot, by path from the plan's folder."""
        settings, inputs = self._plan.checks[check], self._inputs.check_inputs[check]
        if settings.command and not re.search(
            r"\b(py|unit|run)?tests?\b", " ".join(settings.command)
        ):
            return []
        source = self._inputs.local_trees.get(snapshot, {})
        lacking = set(self._of_snapshot(snapshot))
        if lacking:  # tests that another check takes are in the plan
            patterns = [word for other in self._plan.checks.values() for word in other.inputs]
            lacking -= set(visible_files(self._top, patterns))
        for pattern in settings.inputs if self._files.inputs is None else ():
            if not stays_inside(pattern) or behind_link(self._top, pattern):
                continue
            for below in self._search(self._top / pattern):
                path = posixpath.normpath(f"{pattern}/{below}")
                if path not in inputs and path not in source:
                    lacking.add(path)
        lacking.update(_settings_beside(self._top, settings, inputs, source))
        return sorted(path for path in lacking if not _is_among(path, settings.exclude))

    def _of_snapshot(self, name: str) -> Iterator[str]:
        origin = self._plan.origin(name)
        if origin.path is None:
            return
        is_patched = bool(self._plan.snapshots[name].base)
        tree = self._files.snapshot_tree(name) if is_patched else self._inputs.local_trees[name]
        root = self._files.folder(origin.path).root
        for path in self._search(root):
            if path not in tree and not _is_among(path, origin.exclude):
                yield relative_path(root / path, self._top)

    def _search(self, root: Path) -> list[str]:
        if root not in self._searched:
            self._searched[root] = list(_tests_and_settings(root, _test_names(root, self._top)))
        return self._searched[root]


def _is_among(path: str, patterns: Collection[str] | None) -> bool:
    return any(matches_path(pattern, path) for pattern in patterns or ())


def _test_names(*folders: Path) -> re.Pattern[str]:
    """The names of test files: the usual ones, and the `python_files` of these folders."""
    globs = [*_TEST_FILES]
    for folder in folders:
        for name in _PYTEST_SETTINGS.keys() - {_CONFTEST}:
            if (folder / name).is_file():
                for value in _PYTHON_FILES.findall((folder / name).read_bytes()):
                    globs += re.findall(r"[\w*?.-]+\.py\b", value.decode(errors="replace"))
    return re.compile("|".join(map(translate, globs)))


def _tests_and_settings(root: Path, test_names: re.Pattern[str]) -> Iterator[str]:
    """Yield such files below `root`, whether or not Git ignores them."""
    ahead = [""]
    while ahead:
        below = ahead.pop()
        with suppress(OSError):  # pytest could not read that folder either
            entries = list(os.scandir(root / below))
            if below and any(entry.name in _MARKS_OF_NOT_SEARCHED for entry in entries):
                continue
            for entry in entries:
                if is_real_folder(entry):
                    if not _NOT_SEARCHED.fullmatch(entry.name):
                        ahead.append(f"{below}{entry.name}/")
                elif entry.name in _PYTEST_SETTINGS:
                    if _holds_settings(Path(entry.path)):
                        yield below + entry.name
                elif test_names.match(entry.name) and not entry.name.startswith("."):
                    yield below + entry.name


def _holds_settings(file: Path) -> bool:
    return file.is_file() and bool(re.search(_PYTEST_SETTINGS[file.name], file.read_bytes()))


def _settings_beside(
    folder: Path, check: Check, inputs: Collection[str], snapshot: Collection[str]
) -> list[str]:
    """The settings files in `folder` that pytest would read for `inputs`, and the cell lacks.

    `snapshot` holds the paths of the files that the cell gets from its snapshot. Like pytest, this
    looks upward from the tests as far as the first folder with a file of settings.
    """
    if check.command and not re.search(r"\bpytest\b", " ".join(check.command)):
        return []
    ahead = {posixpath.dirname(path) for path in inputs if path.endswith(".py")}
    read: set[str] = set()
    while ahead:
        below = ahead.pop()
        found = {name for name in _PYTEST_SETTINGS if _holds_settings(folder / below / name)}
        read.update(posixpath.join(below, name) for name in found)
        if below and found <= {_CONFTEST}:
            ahead.add(posixpath.dirname(below))
    return [path for path in read if path not in inputs and path not in snapshot]
