"""What an environment installs, in a plan's terms: references to the project where it can."""

import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samerun.core.plan.requirements import standard_spelling
from samerun.errors import BadFile, SamerunError
from samerun.host.paths import off_shares, relative_path
from samerun.init.declared import Declared
from samerun.project.requirement_files import (
    include_in,
    is_location,
    lines_of,
    logical_lines,
    without_options,
)
from samerun.project.settings_files import unusable

_FOLDER = re.compile(
    r"(?:(?:-e|--editable)[\s=]*)?(?:[\w.-]+\s*@\s*)?(?:file:(?://)?)?([^\[\]:;]+?)\s*(?:\[(.*)\])?"
)
_NAME = re.compile(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", re.ASCII)
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_NAMES_AN_INDEX = re.compile(r"-[if]|--((extra-)?index-url|(default-)?index|find-links)")
_HARMLESS = {
    *("-U", "--upgrade", "-q", "--quiet", "-v", "--verbose", "--force-reinstall", "--reinstall"),
    *("--no-cache-dir", "--no-cache", "--disable-pip-version-check", "--prefer-binary"),
    *("--require-hashes", "--upgrade-strategy", "--python", "--system", "--progress-bar"),
    *("--no-compile", "--only-binary", "--use-pep517", "--no-build-isolation"),
}


@dataclass
class Needs:
    """A growing list of what an environment installs, with its sources and notes for the user."""

    declared: Declared
    has_project: bool = True  # whether the project is installed with its dependencies
    follows_lock: bool = True
    resolution: str | None = None
    requirements: list[str] = field(default_factory=list)  # copies, of what no key can refer to
    groups: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    constraint_files: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    by_address: list[str] = field(default_factory=list)  # what is left out for its URL
    _referred: list[Requirement] = field(default_factory=list)  # in its groups, files and extras
    _read: set[Path] = field(default_factory=set)

    @property
    def is_empty(self) -> bool:
        return not (self.requirements or self.groups or self.files or self.extras)

    def copy(self) -> Self:
        return deepcopy(self, {id(self.declared): self.declared})

    def add(self, file: str, lines: Iterable[str]) -> None:
        """Add the `Environment.installs` lines that the settings in `file` have."""
        path = self.declared.folder / file
        for _, line in logical_lines(lines):
            if line:
                self._add_line(path, re.sub(r"(^|[\s=]|^-\w|file://)/src(?![\w.-])", r"\1.", line))

    def add_group(self, name: str) -> None:
        name = canonicalize_name(name)
        if name not in self.declared.groups:
            self.notes.append(f"Left out: the dependency group {name}, which the project lacks.")
        elif name not in self.groups:
            self.groups.append(name)
            self.sources.append(f"the dependency group {name}")
            self._refer_to(self.declared.group(name))

    def add_extra(self, name: str) -> None:
        self.has_project = True
        if not _NAME.fullmatch(name):
            self.notes.append(f"Left out: the extra {name}, which is not a valid name.")
        elif (name := canonicalize_name(name)) not in self.extras and self.declared.is_project:
            self.extras.append(name)
            self.sources.append(f"the extra {name}")
            self._refer_to(self.declared.extras().get(name, ()))

    def add_file(self, file: str) -> None:
        """Add a requirements file, unless one of the others includes it."""
        path = self.declared.folder / file
        if path.resolve() not in self._read:
            self._read_file(path)
            self.files.append(posixpath.normpath(file))
            self.sources.append(self.files[-1])

    def add_required_folders(self, file: str) -> None:
        """Make members of the required projects that a requirements file takes from a folder."""
        required = self.names()
        for line in lines_of(self.declared.folder / file, unusable):
            local = _FOLDER.fullmatch(line.text)
            if not (local and is_location(line.text) and self._is_project(local[1])):
                continue
            if self.declared.below(local[1]).name in required:
                self._add_folder(file, posixpath.normpath(local[1]), local[2] or "")

    def listed(self) -> list[Requirement]:
        """Each requirement that is installed and written out somewhere, without dependencies."""
        own = _parsed(self.declared.dependencies()) if self.has_project else []
        return [*_parsed(self.requirements), *self._referred, *own]

    def names(self) -> set[str]:
        return {canonicalize_name(requirement.name) for requirement in self.listed()}

    def ensure(self, name: str) -> None:
        """Require the package `name`, unless something brings it on every Python."""
        if not any(canonicalize_name(one.name) == name and not one.marker for one in self.listed()):
            self.requirements.insert(0, name)

    def _add_line(self, path: Path, line: str) -> None:
        # A line may hold a URL with a password, so notes and errors never quote a URL.
        folder, option = self.declared.folder, _OPTION.fullmatch(line)
        include, local = include_in(line), _FOLDER.fullmatch(line)
        if include and "://" not in line:
            if not os.path.isfile(off_shares(folder, include.file)):
                raise unusable(path, f"it includes {include.file}, which is not a file")
            if include.is_constraints:
                self.constraint_files.append(posixpath.normpath(include.file))
            else:
                self.add_file(include.file)
        elif option and not include and option[1] not in ("-e", "--editable"):
            self._add_option(path.name, option[1], option[2])
        elif local and (is_location(line) or "@" in line) and self._is_project(local[1]):
            self._add_folder(path.name, posixpath.normpath(local[1]), local[2] or "")
        elif include or is_location(line):
            egg = re.search(r"#egg=([\w.-]+)", line)
            self._leave_out(egg[1] if egg else "a line", path.name)
        elif (requirement := _requirement(path, line)).url:
            self._leave_out(requirement.name, path.name)
        elif self._is_own(requirement):
            self._add_folder(path.name, ".", ",".join(sorted(requirement.extras)))
        # Some releases of packaging lose doubled parentheses when they write a marker.
        elif (text := standard_spelling(without_options(line))) not in self.requirements:
            self.requirements.append(text)

    def _add_option(self, file: str, option: str, value: str) -> None:
        if option == "--group":
            self.add_group(value.removeprefix("./").removeprefix("pyproject.toml:"))
        elif option == "--resolution" and value in ("highest", "lowest", "lowest-direct"):
            self.resolution = None if value == "highest" else "lowest-direct"
            if value == "lowest":
                self.notes.append(f"Left out: the lowest indirect dependencies, as in {file}.")
        elif option == "--locked":
            self.follows_lock = True
        elif _NAMES_AN_INDEX.fullmatch(option):
            self.notes.append(
                f"{file} names an index. samerun uses those in pip's settings. Before the first "
                "run, put it there or move these lines to a requirements file. Otherwise a package "
                "of the same name may come from the public index."
            )
        elif option not in _HARMLESS:
            self.notes.append(f"Left out: the installer's option {option} in {file}.")

    def _is_project(self, folder: str) -> bool:
        place = off_shares(self.declared.folder, folder)
        marks = (place / name for name in ("pyproject.toml", "setup.py"))
        is_top = posixpath.normpath(folder) == "."
        return is_top or (not folder.startswith("/") and any(map(os.path.isfile, marks)))

    def _is_own(self, requirement: Requirement) -> bool:
        name = canonicalize_name(requirement.name)
        return self.declared.is_project and name == self.declared.name

    def _add_folder(self, file: str, folder: str, extras: str) -> None:
        if folder == ".":
            self.has_project = True
            for extra in re.findall(r"[\w.-]+", extras):
                self.add_extra(extra)
        elif folder not in self.members:
            self.members.append(folder)
            if extras:
                self.notes.append(f"Left out: the extras of {folder} in {file}.")

    def _leave_out(self, what: str, file: str) -> None:
        self.by_address.append(what)
        self.notes.append(
            f"Left out: {what} of {file}, which is given by URL or path. Move it to a dependency "
            "group or a requirements file, and name that in the plan. Until then, whatever "
            "requires its name gets a package from the index."
        )

    def _read_file(self, path: Path) -> None:
        lines = [line for line in lines_of(path, unusable) if not line.is_constraint]
        self._read |= {path.resolve(), *(line.file.resolve() for line in lines)}
        for line in lines:
            if is_location(line.text):
                self._refer_to([line.text])
            elif not line.text.startswith("-"):
                self._refer_to([str(_requirement(line.file, line.text, line.number))])

    def _refer_to(self, lines: Iterable[str]) -> None:
        """Note what these lines bring, with the project's own extras that they name."""
        pending, seen = list(lines), set[str]()
        for line in pending:  # grows as it goes
            local, extras = _FOLDER.fullmatch(line), None
            if local and posixpath.normpath(local[1]) == ".":
                extras = set(re.findall(r"[\w.-]+", local[2] or ""))
            for requirement in _parsed([line]):
                if self._is_own(requirement):
                    extras = requirement.extras
                else:
                    self._referred.append(requirement)
            self.has_project |= extras is not None
            for extra in sorted(set(map(canonicalize_name, extras or ())) - seen):
                seen.add(extra)
                pending += self.declared.extras().get(extra, ())


def unreadable(error: SamerunError, folder: Path) -> str:
    """What is wrong with one of the project's files, for a note: without the host's path."""
    if isinstance(error, BadFile):
        return f"{relative_path(str(error.file), folder)}{error.fault}"
    return error.problem


def _requirement(path: Path, line: str, number: int | None = None) -> Requirement:
    """Parse a line. One with a `number` is of an included file, which may hold secrets."""
    try:
        return Requirement(without_options(line))
    except (InvalidRequirement, RecursionError):
        shown = f"line {number}" if number else repr(re.split(r"[@:]", line)[0][:80])
        raise unusable(path, f"{shown} is not a requirement") from None


def _parsed(lines: Iterable[str]) -> list[Requirement]:
    found = []
    for line in lines:
        with suppress(InvalidRequirement):
            found.append(Requirement(line))
    return found
