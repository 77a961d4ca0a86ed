"""What a project's own settings ask of an image: packages, their places and their bounds."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samerun.core.plan.requirements import standard_spelling
from samerun.errors import BadFile, SamerunError
from samerun.project.pins import Pins, pin_of
from samerun.project.places import Place, index_place, name_in, place_at
from samerun.project.requirement_files import bare_location, is_location, lines_of, without_options

# pip's options that name where packages come from.
INDEX_OPTION = re.compile(r"(-i|--index-url|--extra-index-url|-f|--find-links)[\s=]*(\S.*)")


class Index(NamedTuple):
    """An index in which a project looks for all of its packages."""

    place: Place
    is_first: bool  # if it has a package, no later index counts. pip merges them all instead
    is_last: bool  # it stands in place of the public index


class StatedMetadata(NamedTuple):
    """The requirements that a project states for a package, in place of that package's own."""

    name: str
    version: str  # "" for any
    requirements: list[Requirement]


Choice = tuple[str, str]  # a project, and one of its extras or groups


@dataclass
class Asked:
    """The requirements of a project's groups and files, and all that says how to meet them."""

    requirements: list[Requirement] = field(default_factory=list)  # without their URLs
    own_extras: list[str] = field(default_factory=list)  # as in `-e .[test]`
    places: list[tuple[str, Place]] = field(default_factory=list)  # by name; the first one wins
    # These hold only once a wheel's metadata asks for that package by URL.
    urls: list[tuple[str, Place]] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    constraints: list[Pins] = field(default_factory=list)
    build_constraints: list[Pins] = field(default_factory=list)
    overrides: list[Requirement] = field(default_factory=list)
    metadata: list[StatedMetadata] = field(default_factory=list)
    # Each choice, after the one that leads to it. After None, it is made in any case.
    choices: list[tuple[Choice | None, Choice]] = field(default_factory=list)

    def choose(self, requirements: Iterable[Requirement], after: Choice | None = None) -> None:
        """Note the extras that these requirements ask for."""
        for requirement in requirements:
            for extra in requirement.extras:
                name = canonicalize_name(requirement.name)
                self.choices.append((after, (name, canonicalize_name(extra))))

    def chosen(self) -> set[Choice]:
        """The extras and groups that are in use."""
        found: set[Choice] = set()
        while more := {new for old, new in self.choices if not old or old in found} - found:
            found |= more
        return found

    def extend(self, other: "Asked") -> None:
        for part in fields(self):
            getattr(self, part.name).extend(getattr(other, part.name))


@dataclass(frozen=True)
class LineReader:
    """A reader of requirements as pip and PDM spell them, with paths that start at `folder`.

    `name_of` gives the name of the project in a folder, or "" for the one that is under test.
    """

    folder: Path
    name_of: Callable[[Path], str] = lambda folder: folder.name

    def read(self, lines: Iterable[str], file: Path, key: str) -> Asked:
        """Read the lines that the settings in `file` have under `key`."""
        asked = Asked()
        for number, text in enumerate(lines, 1):
            try:
                self._add(asked, text.strip(), file)
            except (ValueError, RecursionError):
                raise _unusable(file, f"entry {number} of {key} is no valid requirement") from None
        return asked

    def read_file(self, name: str, approve: Callable[[Path], None] = lambda _: None) -> Asked:
        """Read a requirements file, and those that it includes. `approve` may refuse each."""
        asked, entries = Asked(), []
        for line in lines_of(self.folder / name, _unusable, approve):
            try:
                if line.text == "--no-index":
                    asked.indexes.append(no_index(line.file))
                if found := INDEX_OPTION.fullmatch(line.text):
                    asked.indexes.append(_index(found[1], found[2].strip("\"'"), line.file))
                    continue
                pin = pin_of(line, self.folder)
                if pin and (line.is_constraint or pin.hashes):
                    entries.append(pin)
                if not line.is_constraint and (pin or is_location(line.text)):
                    self._add(asked, without_options(line.text), line.file)
            except (ValueError, RecursionError):
                cause = f"line {line.number} is not a valid requirement"
                if "${" in line.text:
                    cause += ", since samerun replaces no variable"
                raise _unusable(line.file, cause) from None
        if entries:
            asked.constraints.append(Pins(name, tuple(entries), is_lock=False))
        return asked

    def _add(self, asked: Asked, text: str, file: Path) -> None:
        text = re.sub(r"^-e\s+(?=[\w.-]+(\[.*\])?\s*@\s)", "", text)  # PDM's `-e name @ URL`
        if is_location(text):
            location, extras, marker = bare_location(text)
            place = place_at(location, self.folder, file)
            name = name_in(location)
            if place.kind == "folder":
                own_name = self.name_of(Path(place.address))
                if not own_name:
                    asked.own_extras += re.findall(r"[\w.-]+", extras)
                    return
                name = name if "egg=" in location else own_name
            elif "egg=" not in location:
                place = replace(place, is_named=False)
            text = f"{name}{extras}; {marker}" if marker else f"{name}{extras}"
        else:
            url = Requirement(text).url
            if not url:
                asked.requirements.append(Requirement(standard_spelling(text)))
                return
            place, text = place_at(url, self.folder, file), re.sub(r"\s*@\s*\S+", "", text, count=1)
        requirement = Requirement(standard_spelling(text))
        place = replace(place, marker=str(requirement.marker or ""))
        asked.requirements.append(requirement)
        asked.places.append((canonicalize_name(requirement.name), place))


def no_index(file: Path) -> Index:
    """What stands for `--no-index`, after which only `find-links` count."""
    return Index(Place("index", "", file), is_first=False, is_last=True)


def _index(option: str, address: str, file: Path) -> Index:
    is_only = option in ("-i", "--index-url")
    return Index(index_place(address, file), is_first=False, is_last=is_only)


def _unusable(path: Path, cause: str) -> SamerunError:
    return BadFile(
        path, f" cannot be used: {cause}.", "Fix that, or the plan's `requirement_files`."
    )
