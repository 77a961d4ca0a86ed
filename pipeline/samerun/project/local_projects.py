"""A Python project in a folder, as its settings describe it. None of its code is run."""

import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email.message import Message
from functools import cached_property
from pathlib import Path, PurePath
from typing import TypeVar

from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.errors import SamerunError
from samerun.host.names import unfit_names
from samerun.host.paths import is_on_other_share
from samerun.project import poetry
from samerun.project.settings_files import (
    Table,
    at,
    read_ini,
    read_setup_call,
    read_toml,
    strings,
    typed,
    unusable,
)
from samerun.sources.build_system import is_installable
from samerun.store.tree import Tree, files_of

PYPROJECT = "pyproject.toml"
PROJECT_FILES = (PYPROJECT, "setup.py", "setup.cfg")

T = TypeVar("T")


class LocalProjects:
    """The projects that one command looks at. Each folder's settings are read once."""

    def __init__(self) -> None:
        self._read: dict[Path, LocalProject] = {}

    def folders(self) -> list[Path]:
        """The folders whose settings have been read."""
        return list(self._read)

    def at(self, folder: Path) -> "LocalProject":
        real = folder.resolve()
        if real not in self._read:
            self._read[real] = LocalProject(real, self)
        return self._read[real]


class LocalProject:
    """The name, dependencies, groups and workspace of the project in `folder`."""

    def __init__(self, folder: Path, others: LocalProjects) -> None:
        self.folder = folder
        self.file = folder / PYPROJECT
        self.settings = read_toml(self.file)
        self._others = others

    def get(self, kind: type[T], *keys: str) -> T:
        """A setting of pyproject.toml, or an empty value. Raises if it has another type."""
        return typed(self.file, self.settings, keys, kind)

    def strings(self, *keys: str) -> list[str]:
        return strings(self.file, self.settings, keys)

    @cached_property
    def name(self) -> str | None:
        """Its normalised name, unless only a build can tell."""
        name: object = self.get(str, "project", "name") or self.get(str, "tool", "poetry", "name")
        name = name or at(read_ini(self.folder / "setup.cfg"), "metadata", "name")
        if not name:
            with suppress(SamerunError):  # it may be written for a newer Python
                name = read_setup_call(self.folder / "setup.py").get("name")
        return canonicalize_name(name) if name and isinstance(name, str) else None

    @property
    def is_package(self) -> bool:
        """Whether it is built and installed, or is only a list of dependencies."""
        present = [name for name in ("setup.py", "uv.lock") if (self.folder / name).exists()]
        return is_installable(self.settings, present)

    @cached_property
    def is_built_as_member(self) -> bool:
        """The same for a member. Even without a build system, uv builds one that is depended on."""
        if not is_installable(self.settings, {"setup.py"}):
            return False
        root = self.workspace
        if "build-system" in self.settings or (self.folder / "setup.py").exists() or root is self:
            return True
        if at(self.settings, "tool", "uv", "package"):
            return True
        return any(self.name in project.uv_sources for project in (root, *root.members))

    @cached_property
    def uv_sources(self) -> Table:
        """Its `[tool.uv.sources]`, by normalised name."""
        sources = self.get(dict, "tool", "uv", "sources")
        return {canonicalize_name(name): value for name, value in sources.items()}

    @cached_property
    def members_by_name(self) -> dict[str, "LocalProject"]:
        """Itself and the members of its workspace."""
        return {member.name: member for member in (self, *self.members) if member.name}

    def required_names(self) -> set[str] | None:
        """The packages that its wheel or its build may require. None if only a build can tell."""
        is_static = "project" in self.settings or self.get(dict, "tool", "poetry")
        if not is_static or any(
            "dependencies" in key for key in self.strings("project", "dynamic")
        ):
            return None
        lines = self.strings("build-system", "requires")
        lines = [*lines, *(line for listed in self.dependencies().values() for line in listed)]
        return {canonicalize_name(re.split(r"[^\w.-]", line.strip())[0]) for line in lines}

    @cached_property
    def workspace(self) -> "LocalProject":
        """The root of its uv workspace, or else itself."""
        for folder in (self.folder, *self.folder.parents):
            if not (folder / PYPROJECT).is_file():
                continue
            above = self._others.at(folder)
            if above is self and at(self.settings, "tool", "uv", "workspace") is not None:
                return self
            if above is not self:  # like uv, look no further than the nearest project
                return above if self in above.members else self
        return self

    @cached_property
    def members(self) -> list["LocalProject"]:
        """The projects of the uv workspace whose root it is, without itself."""
        keys = ("tool", "uv", "workspace")
        excluded = list(folders_matching(self.folder, self.strings(*keys, "exclude")))
        found = []
        for folder in folders_matching(self.folder, self.strings(*keys, "members")):
            is_excluded = any(folder.is_relative_to(other) for other in excluded)
            if (folder / PYPROJECT).is_file() and not is_excluded:
                found.append(self._others.at(folder))
        return [member for member in dict.fromkeys(found) if member is not self]

    def group_names(self) -> list[str]:
        """The normalised names of its dependency groups, in the standard's form or a tool's."""
        names = [
            *self.get(dict, "dependency-groups"),
            *self.get(dict, "tool", "poetry", "group"),
            *self.get(dict, "tool", "pdm", "dev-dependencies"),
        ]
        for tool in ("uv", "poetry"):
            if at(self.settings, "tool", tool, "dev-dependencies") is not None:
                names.append("dev")
        return list(dict.fromkeys(map(canonicalize_name, names)))

    def group(self, name: str) -> list[str]:
        """The lines of the dependency group with this normalised name."""
        lines: list[str] = []
        standard = self.get(dict, "dependency-groups")
        if any(canonicalize_name(spelled) == name for spelled in standard):
            lines += self._standard_group(standard, name)
        for spelled in self.get(dict, "tool", "pdm", "dev-dependencies"):
            if canonicalize_name(spelled) == name:
                lines += self.strings("tool", "pdm", "dev-dependencies", spelled)
        if name == "dev":
            lines += self.strings("tool", "uv", "dev-dependencies")
            lines += poetry.requirements(self.get(dict, "tool", "poetry", "dev-dependencies"))
        groups = self.get(dict, "tool", "poetry", "group")
        included = [spelled for spelled in groups if canonicalize_name(spelled) == name]
        for spelled in included:  # grows as it goes
            keys = ("tool", "poetry", "group", spelled)
            included += sorted(set(self.strings(*keys, "include-groups")) - set(included))
            lines += poetry.requirements(self.get(dict, *keys, "dependencies"))
        return lines

    def dependencies(self) -> dict[str, list[str]]:
        """The requirements that it writes out, by extra. Those under "" always apply."""
        of_poetry = self.get(dict, "tool", "poetry", "dependencies")
        found = {"": self.strings("project", "dependencies") or [*poetry.requirements(of_poetry)]}
        for extra in self.get(dict, "tool", "poetry", "extras"):
            names = set(map(canonicalize_name, self.strings("tool", "poetry", "extras", extra)))
            found[extra] = [
                poetry.requirement(name, entry)
                for name, entry in poetry.entries(of_poetry)
                if canonicalize_name(name) in names
            ]
        for extra in self.get(dict, "project", "optional-dependencies"):
            found[extra] = self.strings("project", "optional-dependencies", extra)
        return found

    def metadata(self) -> Message:
        """The metadata that a wheel of it would have, for a project that is not built."""
        metadata = Message()
        metadata["Name"] = self.name or "unnamed-project"
        metadata["Version"] = self.get(str, "project", "version") or "0.dev0"
        for extra, lines in self.dependencies().items():
            if extra:
                metadata["Provides-Extra"] = extra
            for line in lines:
                metadata["Requires-Dist"] = self._for_extra(line, extra)
        return metadata

    def _for_extra(self, line: str, extra: str) -> str:
        try:
            requirement = Requirement(line)
            markers = [f"({requirement.marker})"] if requirement.marker else []
            markers += [f"extra == '{canonicalize_name(extra, validate=True)}'"] if extra else []
        except (ValueError, RecursionError):
            key = f"the extra {extra}" if extra else "its dependencies"
            raise unusable(self.file, f"an entry of {key} is no valid requirement") from None
        requirement.marker = None
        return f"{requirement} ; {' and '.join(markers)}" if markers else str(requirement)

    def _standard_group(self, groups: Table, name: str) -> list[str]:
        """Follow `include-group`. PDM's `-e` lines are no requirements, so they go round that."""
        editable: list[str] = []
        plain: Table = {}
        for spelled in groups:
            plain[spelled] = []
            for entry in self.get(list, "dependency-groups", spelled):
                if isinstance(entry, str) and entry.startswith("-e"):
                    editable.append(entry)
                    entry = f"editable==={len(editable) - 1}"
                plain[spelled].append(entry)
        try:
            lines = resolve_dependency_groups(plain, name)
        except (ExceptionGroup, ValueError, RecursionError, TypeError, AttributeError) as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            said = str(cause).splitlines()[0].rstrip(".")
            raise unusable(self.file, f"dependency-groups.{name}: {said}") from None
        marks = {f"editable==={number}": line for number, line in enumerate(editable)}
        return [marks.get(line, line) for line in lines]


def copy_settings(tree: Tree, scratch: Path) -> Path:
    """Write the settings files of a commit to a new folder, where they can be read as any are."""
    top = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    wanted = {}
    for path, file in files_of(tree).items():
        *folders, name = path.split("/")
        if name in (*PROJECT_FILES, "uv.toml", "uv.lock") and ".git" not in folders:
            wanted[path] = b"" if name == "uv.lock" else file.read()
    # Such files are test data. If a project needs one, it is reported as missing.
    for path in wanted.keys() - unfit_names(top, wanted).keys():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_bytes(wanted[path])
    return top


def folders_matching(folder: Path, patterns: Sequence[str]) -> Iterator[Path]:
    """The folders that these globs, which start at `folder`, match."""
    for pattern in patterns:
        if is_on_other_share(pattern, folder):
            continue
        matching = glob.glob(str(PurePath(pattern)), root_dir=folder, recursive=True)
        for path in sorted(PurePath(path).as_posix() for path in matching):
            if (folder / path).is_dir():
                yield folder / path
