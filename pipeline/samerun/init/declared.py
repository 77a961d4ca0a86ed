"""Read what a project declares in pyproject.toml, setup.cfg, setup.py and other settings files."""

import re
from email import message_from_string
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from samerun.host.paths import relative_path
from samerun.project.local_projects import PYPROJECT as PYPROJECT, LocalProjects
from samerun.project.pins import LOCK_FILES
from samerun.project.poetry import entries
from samerun.project.settings_files import (
    Table,
    at,
    listed,
    read_ini,
    read_setup_call,
    read_text,
    read_toml,
    table,
)
from samerun.sources.poetry_versions import specifiers


class Declared:
    """A project's metadata and dependencies, gathered from the settings of its various tools."""

    def __init__(self, folder: Path, projects: LocalProjects | None = None) -> None:
        self.folder = folder
        self._projects = projects or LocalProjects()
        self._local = self._projects.at(folder)
        self._project = self._local.get(dict, "project")
        self.tool = self._local.get(dict, "tool")
        self.cfg = read_ini(folder / "setup.cfg")
        self._setup = read_setup_call(folder / "setup.py")
        self._pkg_info = message_from_string(read_text(folder / "PKG-INFO"))
        self.installable = self._local.is_package
        self.workspace = self._local.workspace  # the top of its uv workspace, or else itself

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
        has_setup = (self.folder / "setup.py").is_file() or "metadata" in self.cfg
        has_own = self._project or at(self.tool, "flit", "metadata") or "setuptools" in self.tool
        of_poetry = table(self.tool.get("poetry")).keys() & {"name", "dependencies"}
        return bool(has_setup or has_own or of_poetry)

    @property
    def is_built_by_poetry(self) -> bool:
        return str(at(self._local.settings, "build-system", "build-backend")).startswith("poetry.")

    @property
    def is_workspace_top(self) -> bool:
        return self.workspace is self._local and bool(self._local.members)

    @property
    def member_folders(self) -> list[str]:
        """The folders of its workspace's members, if it is the top."""
        return [self._relative(member.folder) for member in self._local.members]

    @property
    def member_patterns(self) -> list[str]:
        """A snapshot's `members` for all of those. The workspace's globs also cover later ones."""
        if self._local.strings("tool", "uv", "workspace", "exclude"):
            return self.member_folders
        return self._local.strings("tool", "uv", "workspace", "members")

    def below(self, folder: str) -> "Declared":
        return Declared(self.folder / folder, self._projects)

    @property
    def locks(self) -> list[str]:
        """The paths of the project's own locks. A workspace has one for all its members."""
        paths = [self.folder / name for name in LOCK_FILES]
        found = [path.name for path in paths if path.is_file()]
        if (shared := self.workspace.folder / "uv.lock").is_file():
            found.insert(0, self._relative(shared))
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
            self._setup.get("extras_require"),
            self.cfg.get("options.extras_require"),
            {name: lines for name, lines in self._local.dependencies().items() if name},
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
            *self._local.dependencies()[""],
            *listed(at(self.cfg, "options", "install_requires")),
            *listed(self._setup.get("install_requires")),
        ]

    @cached_property
    def own_groups(self) -> list[str]:
        """The names of its dependency groups: the standard's, and Poetry's, PDM's and uv's."""
        return self._local.group_names()

    @property
    def groups(self) -> list[str]:
        """The names that a plan's `groups` may have, which include those of its workspace."""
        return list(dict.fromkeys([*self.own_groups, *self.workspace.group_names()]))

    def group(self, name: str) -> list[str]:
        """The requirements of one of the `groups`."""
        return (self._local if name in self.own_groups else self.workspace).group(name)

    def poetry_groups_with_folders(self) -> list[str]:
        """The groups of a bare `poetry install` that take a project from a folder."""
        found = set()
        for name, settings in self._local.get(dict, "tool", "poetry", "group").items():
            if any("path" in entry for _, entry in entries(table(at(settings, "dependencies")))):
                found.add(canonicalize_name(name))
        return [name for name in self.default_groups("poetry") if name in found]

    def default_groups(self, tool: str) -> list[str]:
        """The groups that a bare `uv sync`, `poetry install` or `pdm install` installs."""
        wanted = self.own_groups
        stated = at(self.tool, "uv", "default-groups")
        if tool == "uv" and stated != "all":
            wanted = ["dev"] if stated is None else [*map(canonicalize_name, listed(stated))]
        elif tool == "poetry":
            for name, settings in self._local.get(dict, "tool", "poetry", "group").items():
                if at(settings, "optional"):
                    wanted = [other for other in wanted if other != canonicalize_name(name)]
        return [name for name in wanted if name in self.own_groups]

    def _relative(self, path: Path) -> str:
        return relative_path(path, self._local.folder)

    def _metadata(self, key: str) -> list[str]:
        places = [self._project, self.tool.get("poetry"), self.cfg.get("metadata"), self._setup]
        return [value for place in places for value in listed(at(place, key))]
