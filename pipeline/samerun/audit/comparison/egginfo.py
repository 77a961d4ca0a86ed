"""Judge the differences in the metadata that a build writes into an sdist."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable

from samerun.audit.comparison import harmless
from samerun.audit.comparison.distinfo import LINE_LISTS
from samerun.audit.comparison.metadata import Finding, compare_metadata, has_same_lines
from samerun.audit.comparison.spelling import canonical_name, requirement_meaning

_EGG_INFO = re.compile(r"(?<![^/])([^/]+)(?=\.egg-info(/[^/]+)?$)")
_JUDGED = ("PKG-INFO", "SOURCES.txt", "requires.txt", *LINE_LISTS)


def key_of(path: str) -> str:
    """A path without the spelling of the name of its .egg-info folder."""
    return _EGG_INFO.sub(lambda match: canonical_name(match[1]), path)


def is_metadata(path: str) -> bool:
    """Whether `compare_sdist_metadata` can judge the file."""
    folder, _, name = path.rpartition("/")
    return path == "PKG-INFO" or (folder.endswith(".egg-info") and name in _JUDGED)


def compare_sdist_metadata(
    path: str, published: bytes, rebuilt: bytes, only_from_tag: Collection[str]
) -> Finding:
    """Compare two versions of a file of metadata.

    `only_from_tag` has the files that the published sdist has as in the tag, and the rebuild lacks.
    """
    name = path.rpartition("/")[2]
    if has_same_lines(published, rebuilt):
        return Finding("equivalent", harmless.LAYOUT)
    if name == "PKG-INFO":
        return compare_metadata(published, rebuilt)
    if name == "requires.txt" and _requirements(published) == _requirements(rebuilt):
        return Finding("equivalent", harmless.SPELLING)
    if name == "SOURCES.txt":
        # setuptools reads this list, and puts data files that it names into the wheel.
        ours = {key_of(line) for line in _lines(published) if line not in only_from_tag}
        theirs = {key_of(line) for line in _lines(rebuilt) if line not in only_from_tag}
        if ours == theirs:
            return Finding("equivalent", harmless.LAYOUT)
    return Finding("differs")


def _lines(data: bytes) -> list[str]:
    text = data.decode(errors="surrogateescape").replace("\r\n", "\n")
    return [line for line in text.split("\n") if line]


def _requirements(data: bytes) -> set[Hashable]:
    """The sections of a requires.txt, and each requirement with its section."""
    found: set[Hashable] = set()
    section: Hashable = None
    for line in _lines(data):
        if not line.isprintable() or line != line.strip() or line.endswith("\\"):
            return {data}  # Its readers may find other lines or sections than these.
        if line.startswith("[") and line.endswith("]"):
            extra, colon, marker = line[1:-1].partition(":")
            section = canonical_name(extra), colon and requirement_meaning(f"any;{marker}")
            found.add((section,))
        else:
            found.add((section, requirement_meaning(line)))
    return found
