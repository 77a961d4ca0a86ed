"""Read what a project declares in pyproject.toml, setup.cfg, setup.py and other settings files."""

import re
from collections.abc import Callable, Iterator
from email import message_from_string
from pathlib import Path
from typing import NamedTuple

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from samerun.init.needs import Needs
from samerun.project import poetry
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

_FILE_FOLDERS = ("", "requirements/", "tests/", "test/", "testing/")
_FILE_FILLERS = {"requirements", "requirement", "reqs", "txt", "in", "pip"}


class Group(NamedTuple):
    """An extra, or a dependency group of the standard's or of a tool's."""

    source: str  # in words, such as "the extra test"
    name: str
    lines: list[str]
    is_extra: bool = False
    role: str = ""  # such as "test", if the tool has its own name for that


class Declared:
    """A project's metadata and dependencies, gathered from the settings of its various tools.

    The `add_*` methods add requirements to a `Needs`. Their `wanted` selects groups by name, such
    as "test".
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pyproject = read_toml(folder / PYPROJECT)
        self._project = table(self._pyproject.get("project"))
        self._tool = table(self._pyproject.get("tool"))
        self._cfg = read_ini(folder / "setup.cfg")
        self._setup = read_setup_call(folder / "setup.py")
        self._pkg_info = message_from_string(read_text(folder / "PKG-INFO"))
        self.installable = is_installable(self._pyproject, {e.name for e in folder.iterdir()})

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
            *listed(at(self._cfg, "options", "python_requires")),
            *listed(self._setup.get("python_requires")),
            *listed(self._pkg_info["Requires-Python"]),
        ]
        of_poetry = listed(at(self._tool, "poetry", "dependencies", "python"))
        return stated[:1] or specifiers("".join(of_poetry))

    @property
    def classifiers(self) -> list[str]:
        return self._metadata("classifiers")

    @property
    def has_testpaths(self) -> bool:
        """Whether the project's pytest settings already say where the tests are."""
        places = [
            at(self._tool, "pytest", "ini_options"),
            self._tool.get("pytest"),
            self._cfg.get("tool:pytest"),
            *(read_ini(self.folder / file).get("pytest") for file in ("pytest.ini", "tox.ini")),
            read_toml(self.folder / "pytest.toml").get("pytest"),
        ]
        return any(at(place, "testpaths") for place in places)

    def extras(self) -> dict[str, list[str]]:
        """Each extra's requirements. The list is empty if only a build could reveal them."""
        places = [
            dict.fromkeys(self._pkg_info.get_all("Provides-Extra", [])),
            dict.fromkeys(table(at(self._tool, "setuptools", "dynamic", "optional-dependencies"))),
            dict.fromkeys(table(at(self._tool, "poetry", "extras"))),
            self._setup.get("extras_require"),
            self._cfg.get("options.extras_require"),
            self._project.get("optional-dependencies"),
        ]
        return {
            canonicalize_name(name): [
                line for line in listed(lines) if not line.startswith("file:")
            ]
            for place in places
            for name, lines in table(place).items()
        }

    def add_groups(
        self, needs: Needs, wanted: Callable[[str], bool], only_standard: bool = False
    ) -> None:
        """Add the wanted dependency groups, and their Poetry, PDM, uv and Hatch equivalents.

        The `tests_require` of setuptools counts as the group "test".
        """
        groups = table(self._pyproject.get("dependency-groups"))
        for name in [name for name in groups if wanted(canonicalize_name(name))]:
            try:
                lines = resolve_dependency_groups(groups, name)
            except (ExceptionGroup, RecursionError, TypeError, AttributeError) as error:
                cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                raise unusable(self.folder / PYPROJECT, str(cause).splitlines()[0]) from None
            needs.add(f"the dependency group {name}", PYPROJECT, lines)
        if only_standard:
            return
        for group in self._tool_groups():
            if wanted(group.role or group.name):
                needs.add(group.source, PYPROJECT, group.lines)
        if wanted("test"):
            lines_of = {
                "setup.py": self._setup.get("tests_require"),
                "setup.cfg": at(self._cfg, "options", "tests_require"),
            }
            for file, value in lines_of.items():
                needs.add(f"tests_require in {file}", file, listed(value))

    def add_files(self, needs: Needs, wanted: Callable[[str], bool]) -> None:
        """Add the wanted requirements files, such as requirements/test.txt."""
        for folder in _FILE_FOLDERS:
            for path in sorted((self.folder / folder).glob("*.txt")):
                words = re.split(r"[-_./]", f"{folder}{path.name}".lower())
                rest = {word for word in words if word not in _FILE_FILLERS}
                if rest and all(map(wanted, rest)) and re.search("req", folder + path.name.lower()):
                    needs.add_file(folder + path.name)

    def dependencies(self) -> list[str]:
        """The project's run-time dependencies, as far as they are written out."""
        return [
            *listed(self._project.get("dependencies")),
            *poetry.requirements(table(at(self._tool, "poetry", "dependencies"))),
            *listed(at(self._cfg, "options", "install_requires")),
            *listed(self._setup.get("install_requires")),
        ]

    def groups(self) -> Iterator[Group]:
        """Each extra and each dependency group."""
        for name, lines in self.extras().items():
            yield Group(f"the extra {name}", name, lines, is_extra=True)
        for name, lines in table(self._pyproject.get("dependency-groups")).items():
            yield Group(f"the dependency group {name}", name, listed(lines))
        yield from self._tool_groups()

    def split(self, needs: Needs, with_pytest: bool = True) -> tuple[list[str], list[str]]:
        """Divide `needs` into the snapshot's extras and the plan's requirements."""
        extras = list(needs.extras)
        requirements = []
        for requirement in needs.constrained():
            name = canonicalize_name(requirement.name)
            if name == self.name and self.installable:
                extras += sorted(requirement.extras)
            else:
                requirements.append(str(requirement))
                with_pytest &= name != "pytest" or bool(requirement.marker)
        extras = [*map(canonicalize_name, extras)] if self.installable else []
        if with_pytest:
            requirements.insert(0, "pytest")
        return list(dict.fromkeys(extras)), list(dict.fromkeys(requirements))

    def add_dependencies(self, needs: Needs) -> None:
        """Add the project's run-time dependencies, unless its wheel will declare them."""
        of_poetry = table(at(self._tool, "poetry", "dependencies"))
        own = [*listed(self._project.get("dependencies")), *poetry.requirements(of_poetry)]
        if not self.installable:
            needs.add("the project's dependencies", PYPROJECT, own)
        elif (
            own
            or "dependencies" in listed(self._project.get("dynamic"))
            or "install_requires" in self._setup | table(self._cfg.get("options"))
        ):
            return
        if (self.folder / "requirements.txt").is_file():
            needs.add_file("requirements.txt")

    def _metadata(self, key: str) -> list[str]:
        places = [self._project, self._tool.get("poetry"), self._cfg.get("metadata"), self._setup]
        return [value for place in places for value in listed(at(place, key))]

    def _tool_groups(self) -> Iterator[Group]:
        tool = self._tool
        groups = table(at(tool, "poetry", "group"))
        for name in groups:
            yield Group(f"Poetry's group {name}", name, _poetry_group(groups, name))
        old_style = table(at(tool, "poetry", "dev-dependencies"))
        yield Group("Poetry's dev-dependencies", "dev", [*poetry.requirements(old_style)])
        yield Group("uv's dev-dependencies", "dev", listed(at(tool, "uv", "dev-dependencies")))
        for name, lines in table(at(tool, "pdm", "dev-dependencies")).items():
            yield Group(f"PDM's group {name}", name, listed(lines))
        for name, settings in table(at(tool, "hatch", "envs")).items():
            lines = listed(at(settings, "dependencies"))
            lines += listed(at(settings, "extra-dependencies"))
            lines = [line for line in lines if "{" not in line]
            lines += [f".[{extra}]" for extra in listed(at(settings, "features"))]
            role = {"hatch-test": "test", "default": "dev"}.get(name, "")
            yield Group(f"Hatch's environment {name}", name, lines, role=role)


def _poetry_group(groups: Table, name: str) -> list[str]:
    """The requirements of a Poetry group, and of the groups that it includes."""
    names = [name]
    for each in names:  # grows as it goes
        names += sorted(set(listed(at(groups, each, "include-groups"))) - set(names))
    return [
        line
        for each in names
        for line in poetry.requirements(table(at(groups, each, "dependencies")))
    ]
