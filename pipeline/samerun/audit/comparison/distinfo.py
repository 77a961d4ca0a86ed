"""Judge the differences in the .dist-info folders of two wheels, and in their tags."""

from __future__ import annotations

import re

from samerun.audit.comparison import harmless, limits
from samerun.audit.comparison.layout import INFO, MAX_TAGS, Wheel, WheelName, expand_tag
from samerun.audit.comparison.members import Member
from samerun.audit.comparison.metadata import Finding, compare_metadata, has_same_lines, read_fields
from samerun.audit.comparison.sboms import SBOM_KEY, list_same_contents
from samerun.errors import Malformed

OTHER_PLATFORM = "its tags are not those of the rebuild"
LINE_LISTS = ("top_level.txt", "namespace_packages.txt", "dependency_links.txt", "zip-safe")

_GENERATOR = re.compile("[ -~]{1,200}")
_PURE_TAG = re.compile("py[0-9]+-none-any")
_LICENCE_FOLDER = re.compile(f"{INFO}(licenses|license_files)/")
_LICENCE_NAME = re.compile(r".*(licen[cs]e|copying|copyright|notice|authors).*", re.I)
_CODE = re.compile(r".*\.(py[cdow]?|pth|so|dll|dylib|exe)", re.I)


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
    ours, theirs = _read(published, key), _read(rebuilt, key)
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
        if not key.startswith(INFO) or _CODE.fullmatch(name) or member.is_binary:
            continue
        if _LICENCE_FOLDER.match(key) or _LICENCE_NAME.fullmatch(name):
            licences[key] = name, member
    return licences


def _read(wheel: Wheel, key: str) -> bytes | None:
    path = wheel.paths[key]
    return wheel.contents.read([path], limits.MAX_METADATA_BYTES).get(path)


def _compare_wheel_files(
    published: bytes, rebuilt: bytes, published_name: WheelName, rebuilt_name: WheelName
) -> Finding:
    try:
        (ours, our_body), (theirs, their_body) = read_fields(published), read_fields(rebuilt)
    except Malformed as fault:
        return Finding("differs", str(fault))
    if our_body.strip("\n") or their_body.strip("\n"):
        return Finding("differs", "only some installers read on after its empty line")

    generators = ours.pop("generator", []), theirs.pop("generator", [])
    our_tags, their_tags = _tags(ours.pop("tag", [])), _tags(theirs.pop("tag", []))
    changed = [name.title() for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)]
    if not all(map(_GENERATOR.fullmatch, generators[0])):
        changed.append("Generator")
    if our_tags not in (their_tags, published_name.tags):
        changed.append("Tag")
    if changed:
        return Finding("differs", f"it differs in {', '.join(sorted(changed)[:10])}")
    if our_tags != their_tags:
        by_name = compare_names(published_name, rebuilt_name._replace(tags=their_tags))
        if by_name is not None:
            return by_name
    has_same_generator = generators[0] == generators[1]
    return Finding("equivalent", harmless.LAYOUT if has_same_generator else harmless.GENERATOR)


def _tags(values: list[str]) -> frozenset[str]:
    if len(values) > MAX_TAGS:
        return frozenset(values)
    return frozenset().union(*map(expand_tag, values))
