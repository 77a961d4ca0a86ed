"""Judge the differences in the .dist-info folders of two wheels, and in their tags."""

from __future__ import annotations

import re
from typing import NamedTuple

from samerun.audit.comparison import harmless
from samerun.audit.comparison.layout import INFO, MAX_TAGS, Wheel, WheelName, expand_tag
from samerun.audit.comparison.members import Member
from samerun.audit.comparison.metadata import Finding, compare_metadata, has_same_lines
from samerun.audit.comparison.sboms import SBOM_KEY, list_same_contents

OTHER_PLATFORM = "its tags are not those of the rebuild"
LINE_LISTS = ("top_level.txt", "namespace_packages.txt", "dependency_links.txt", "zip-safe")

_GENERATOR_LINE = re.compile("Generator: [ -~]{1,200}")
_TAG_LINE = re.compile("Tag: [!-~]{1,200}")
_PURE_TAG = re.compile("py[0-9]+-none-any")
_LICENCE_KEY = re.compile(
    rf"{INFO}((licenses|license_files)/.+"
    r"|[^/]*(?i:licen[cs]e|copying|copyright|notice|authors)[^/]*)"
)
_CODE = re.compile(r".*\.(py[cdow]?|pth|so|dll|dylib|exe)", re.I)


class _WheelFile(NamedTuple):
    """The lines of a WHEEL file."""

    generators: list[str]
    tags: set[str]
    other_lines: list[str]


def compare_names(published: WheelName, rebuilt: WheelName) -> Finding | None:
    """Compare the meanings of two file names. None if they are the same."""
    if published == rebuilt:
        return None
    if (published.release, published.build) != (rebuilt.release, rebuilt.build):
        return Finding("differs", "the rebuild has another name, version or build number")
    if all(map(_PURE_TAG.fullmatch, published.tags | rebuilt.tags)):
        return Finding("equivalent", harmless.PYTHON_TAG)
    return Finding("differs" if published.is_pure else "unknown", OTHER_PLATFORM)


def compare_info_file(key: str, published: Wheel, rebuilt: Wheel) -> Finding:
    """Judge a file of .dist-info that the two wheels have with different bytes."""
    name = key.removeprefix(INFO)
    is_sbom = SBOM_KEY.fullmatch(key)
    if name not in ("METADATA", "WHEEL", *LINE_LISTS) and not is_sbom:
        return Finding("differs")
    ours, theirs = published.read(key), rebuilt.read(key)
    if ours is None or theirs is None:
        return Finding("differs")
    if has_same_lines(ours, theirs):
        return Finding("equivalent", harmless.LAYOUT)
    if is_sbom and list_same_contents(ours, theirs):
        return Finding("equivalent", harmless.SBOM_BUILD)
    if name == "METADATA":
        return compare_metadata(ours, theirs)
    if name == "WHEEL":
        return _compare_wheel_files(ours, theirs, published.name, rebuilt.name)
    return Finding("differs")


def moved_licences(published: Wheel, rebuilt: Wheel) -> set[str]:
    """The keys of licence files in one wheel alone, which the other has in another place."""
    ours, theirs = _licences(published), _licences(rebuilt)
    in_both = set(ours.values()) & set(theirs.values())
    keys = {key for key, licence in [*ours.items(), *theirs.items()] if licence in in_both}
    return keys - (published.paths.keys() & rebuilt.paths.keys())


def _licences(wheel: Wheel) -> dict[str, tuple[str, Member]]:
    """Each licence file and its name without folders, by its key."""
    licences = {}
    for key, path in wheel.paths.items():
        name = key.rpartition("/")[2]
        member = wheel.contents.members[path]
        if _LICENCE_KEY.fullmatch(key) and not _CODE.fullmatch(name) and not member.is_binary:
            licences[key] = name, member
    return licences


def _compare_wheel_files(
    published: bytes, rebuilt: bytes, published_name: WheelName, rebuilt_name: WheelName
) -> Finding:
    ours, theirs = _read_wheel_file(published), _read_wheel_file(rebuilt)
    if ours.other_lines != theirs.other_lines:
        return Finding("differs")
    if ours.tags != theirs.tags:
        if ours.tags != published_name.tags:
            return Finding("differs", OTHER_PLATFORM)
        as_built = rebuilt_name._replace(tags=frozenset(theirs.tags))
        if by_name := compare_names(published_name, as_built):
            return by_name
    has_same_generator = ours.generators == theirs.generators
    return Finding("equivalent", harmless.LAYOUT if has_same_generator else harmless.GENERATOR)


def _read_wheel_file(data: bytes) -> _WheelFile:
    # Installers differ on letter case, spaces and empty lines here, so only exact lines are read.
    found = _WheelFile([], set(), [])
    for line in data.decode("latin-1").replace("\r\n", "\n").rstrip("\n").split("\n"):
        if _GENERATOR_LINE.fullmatch(line):
            found.generators.append(line)
        elif _TAG_LINE.fullmatch(line) and len(found.tags) < MAX_TAGS:
            found.tags.update(expand_tag(line.removeprefix("Tag: ")))
        else:
            found.other_lines.append(line)
    return found
