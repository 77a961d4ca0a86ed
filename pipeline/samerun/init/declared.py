"""Read what a project declares in pyproject.toml, setup.cfg, setup.py and other settings files."""

import os
import re
from email import message_from_string
from functools import cached_property
from pathlib import Path

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from samerun.init.workspace import find_workspace
from samerun.project import poetry
from samerun.project.pins import LOCK_FILES
from samerun.project.settings_files import (
    Table,
    at,
    listed,
    read_ini,
    read_setup_call,
    read_text,
    read_toml,
    table,
    unusable,
)
from samerun.sources.build_system import is_installable
from samerun.sources.poetry_versions import specifiers

PYPROJECT = "pyproject.toml"


class Declared:
    """A project's metadata and dependencies, gathered from the settings of its various tools."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pyproject = read_toml(folder / PYPROJECT)
        self._project = table(self._pyproject.get("project"))
        self.tool = table(self._pyproject.get("tool"))
        self.cfg = read_ini(folder / "setup.cfg")
        self._setup = read_setup_call(folder / "setup.py")
        self._pkg_info = message_from_string(read_text(folder / "PKG-INFO"))
        self.installable = is_installable(self._pyproject, os.listdir(folder))
        self.workspace = find_workspace(folder)

    @property
    def name(self) -> str:
        """The project's name, normalised for use as a plan's name. The folder's is the fallback."""
        names = [
            *self._metadata("name"),
            *listed(self._pkg_info["Name"]),
            self.folder.resolve().name,
        ]
        return canonicalize_name(re.sub(r"[^\w.-]+", "-", names[0])[:48]).strip("-") or "project"

    @property
    def requires_python(self) -> list[str]:
        """The supported Pythons, as ranges of which one must hold. Only Poetry allows several."""
        stated = [
            *listed(self._project.get("requires-python")),
            *listed(at(self.cfg, "options", "python_requires")),
            *listed(self._setup.get("python_requires")),
            *listed(self._pkg_info["Requires-Python"]),
        ]
        of_poetry = listed(at(self.tool, "poetry", "dependencies", "python"))
        return stated[:1] or (specifiers("".join(of_poetry)) if of_poetry else [])

    @property
    def classifiers(self) -> list[str]:
        return self._metadata("classifiers")

    @property
    def is_project(self) -> bool:
        """Whether the folder has a project of its own, be it a package or not."""
        return self.installable or bool(self._project) or "poetry" in self.tool

    @property
    def is_workspace_top(self) -> bool:
        return self.workspace is not None and self.workspace.top == self.folder.resolve()

    @property
    def locks(self) -> list[str]:
        """The paths of the project's own locks. A workspace has one for all its members."""
        paths = [self.folder / name for name in LOCK_FILES]
        found = [path.name for path in paths if path.is_file()]
        if self.workspace and (shared := self.workspace.top / "uv.lock").is_file():
            found.insert(0, Path(os.path.relpath(shared, self.folder.resolve())).as_posix())
        return list(dict.fromkeys(found))

    @cached_property
    def pytest_settings(self) -> Table:
        """The project's settings for pytest, from all the files that may have them."""
        places = [
            self.tool.get("pytest"),
            at(self.tool, "pytest", "ini_options"),
            self.cfg.get("tool:pytest"),
            *(read_ini(self.folder / file).get("pytest") for file in ("tox.ini", "pytest.ini")),
            read_toml(self.folder / "pytest.toml").get("pytest"),
        ]
        return {key.lower(): value for place in places for key, value in table(place).items()}

    @property
    def tests_require(self) -> dict[str, list[str]]:
        """setuptools' old list of what the tests need, by file."""
        return {
            "setup.py": listed(self._setup.get("tests_require")),
            "setup.cfg": listed(at(self.cfg, "options", "tests_require")),
        }

    @property
    def declares_dependencies(self) -> bool:
        """Whether its metadata has run-time dependencies, even if only a build reveals them."""
        return bool(
            self.dependencies()
            or (self.installable and "dependencies" in listed(self._project.get("dynamic")))
            or "install_requires" in self._setup | table(self.cfg.get("options"))
        )

    def extras(self) -> dict[str, list[str]]:
        """Each extra's requirements. The list is empty if only a build could reveal them."""
        places = [
            dict.fromkeys(self._pkg_info.get_all("Provides-Extra", [])),
            dict.fromkeys(table(at(self.tool, "setuptools", "dynamic", "optional-dependencies"))),
            dict.fromkeys(table(at(self.tool, "poetry", "extras"))),
            self._setup.get("extras_require"),
            self.cfg.get("options.extras_require"),
            self._project.get("optional-dependencies"),
        ]
        return {
            canonicalize_name(name): [
                line for line in listed(lines) if not line.startswith("file:")
            ]
            for place in places
            for name, lines in table(place).items()
        }

    def dependencies(self) -> list[str]:
        """The project's run-time dependencies, as far as they are written out."""
        return [
            *listed(self._project.get("dependencies")),
            *poetry.requirements(table(at(self.tool, "poetry", "dependencies"))),
            *listed(at(self.cfg, "options", "install_requires")),
            *listed(self._setup.get("install_requires")),
        ]

    @cached_property
    def own_groups(self) -> list[str]:
        """The names of its dependency groups: the standard's, and Poetry's, PDM's and uv's."""
        return _group_names(self._pyproject)

    @property
    def groups(self) -> list[str]:
        """The names that a plan's `groups` may have, which include those of its workspace."""
        shared = _group_names(self.workspace.settings) if self.workspace else []
        return list(dict.fromkeys([*self.own_groups, *shared]))

    def group(self, name: str) -> list[str]:
        """The requirements of one of the `groups`."""
        if name in self.own_groups or not self.workspace:
            return _group(self.folder, self._pyproject, name)
        return _group(self.workspace.top, self.workspace.settings, name)

    def default_groups(self, tool: str) -> list[str]:
        """The groups that a bare `uv sync`, `poetry install` or `pdm install` installs."""
        wanted = self.own_groups
        stated = at(self.tool, "uv", "default-groups")
        if tool == "uv" and stated != "all":
            wanted = ["dev"] if stated is None else [*map(canonicalize_name, listed(stated))]
        elif tool == "poetry":
            settings = _by_name(at(self.tool, "poetry", "group"))
            wanted = [name for name in wanted if not at(settings, name, "optional")]
        return [name for name in wanted if name in self.own_groups]

    def _metadata(self, key: str) -> list[str]:
        places = [self._project, self.tool.get("poetry"), self.cfg.get("metadata"), self._setup]
        return [value for place in places for value in listed(at(place, key))]


def _by_name(groups: object) -> Table:
    return {canonicalize_name(name): value for name, value in table(groups).items()}


def _group_names(pyproject: Table) -> list[str]:
    tool = pyproject.get("tool")
    names = [
        *_by_name(pyproject.get("dependency-groups")),
        *_by_name(at(tool, "poetry", "group")),
        *_by_name(at(tool, "pdm", "dev-dependencies")),
    ]
    if at(tool, "poetry", "dev-dependencies") or at(tool, "uv", "dev-dependencies"):
        names.append("dev")
    return list(dict.fromkeys(names))


def _group(folder: Path, pyproject: Table, name: str) -> list[str]:
    lines: list[str] = []
    tool, standard = pyproject.get("tool"), table(pyproject.get("dependency-groups"))
    if name in _by_name(standard):
        try:
            lines += resolve_dependency_groups(standard, name)
        except (ExceptionGroup, RecursionError, TypeError, AttributeError) as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            first_line = str(cause).splitlines()[0]
            raise unusable(folder / PYPROJECT, f"dependency-groups.{name}: {first_line}") from None
    of_poetry, included = _by_name(at(tool, "poetry", "group")), [name]
    for group in included:  # grows as it goes
        further = map(canonicalize_name, listed(at(of_poetry, group, "include-groups")))
        included += sorted(set(further) - set(included))
        lines += poetry.requirements(table(at(of_poetry, group, "dependencies")))
    lines += listed(_by_name(at(tool, "pdm", "dev-dependencies")).get(name))
    if name == "dev":
        lines += poetry.requirements(table(at(tool, "poetry", "dev-dependencies")))
        lines += listed(at(tool, "uv", "dev-dependencies"))
    return lines
