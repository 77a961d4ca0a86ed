"""What a project's tests need, gathered from lines in the format of pip's requirements files."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samerun.core.plan.requirements import standard_spelling
from samerun.project.requirement_files import (
    include_in,
    is_location,
    logical_lines,
    without_options,
)
from samerun.project.settings_files import read_text, unusable

_MAX_FILES = 200
_ITSELF = re.compile(r"(?:(?:-e|--editable)[\s=]*)?(?:file:)?[./]+(?:\[(.*)\])?")
_MIRROR = re.compile(r"-i|-f|--index-url|--extra-index-url|--find-links")


@dataclass
class Needs:
    """A growing list of what a project's tests need, with its sources and notes for the user."""

    folder: Path
    requirements: list[Requirement] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # what is given by URL or path
    constraint_files: list[str] = field(default_factory=list)
    _constraints: list[Requirement] = field(default_factory=list)
    _read: set[tuple[Path, bool]] = field(default_factory=set)

    def add(self, source: str, file: str, lines: Iterable[str]) -> None:
        """Add requirement lines from `file`. `source` describes them, as in "the extra test"."""
        if lines := list(lines):
            self.sources.append(source)
            self._take(self.folder / file, lines, constraining=False)

    def add_file(self, file: str) -> None:
        """Add a requirements file, and the files that it includes with `-r` or `-c`."""
        self.sources.append(file)
        self._include(self.folder / file, constraining=False)

    def constrained(self) -> list[Requirement]:
        """The requirements, followed by the `-c` constraints on the same packages."""
        names = {canonicalize_name(each.name) for each in self.requirements}
        bounds = [each for each in self._constraints if canonicalize_name(each.name) in names]
        return self.requirements + bounds

    def _include(self, path: Path, constraining: bool) -> None:
        if (key := (path.resolve(), constraining)) not in self._read:
            self._read.add(key)
            if len(self._read) > _MAX_FILES:
                raise unusable(path, f"more than {_MAX_FILES} requirements files lead to it")
            self._take(path, read_text(path).splitlines(), constraining)

    def _take(self, path: Path, lines: Iterable[str], constraining: bool) -> None:
        # A line may hold a URL with a password, so notes and errors never quote a URL.
        name = path.name
        for _, line in logical_lines(lines):
            if (include := include_in(line)) and "://" not in line:
                included = path.parent / include.file
                if not included.is_file():
                    raise unusable(path, f"it includes {include.file}, which is not a file")
                if include.is_constraints and not constraining:
                    self.constraint_files.append(os.path.relpath(included, self.folder))
                self._include(included, constraining or include.is_constraints)
            elif found := _ITSELF.fullmatch(line):
                self.extras += re.findall(r"[\w.-]+", found[1] or "")
            elif _MIRROR.match(line):
                self.notes.append(f"{name} names an index. samerun uses those in pip's settings.")
            elif include or is_location(line):
                egg = re.search(r"#egg=([\w.-]+)", line)
                self._leave_out(egg[1] if egg else "a line", name)
            elif line and not line.startswith("-"):
                self._require(path, without_options(line), constraining)

    def _require(self, path: Path, text: str, constraining: bool) -> None:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            shown = re.split(r"[@:]", text)[0][:80]
            raise unusable(path, f"{shown!r} is not a requirement") from None
        if requirement.url:
            self._leave_out(requirement.name, path.name)
        else:
            # Some releases of packaging lose doubled parentheses when they write a marker.
            requirement = Requirement(standard_spelling(text))
            (self._constraints if constraining else self.requirements).append(requirement)

    def _leave_out(self, what: str, file: str) -> None:
        self.left_out.append(what)
        self.notes.append(f"Left out: {what} of {file}, which is given by URL or path.")
