"""Judge the differences in the metadata that a build writes into an sdist."""

from __future__ import annotations

import re
from collections.abc import Hashable

from samerun.audit.comparison import harmless
from samerun.audit.comparison.distinfo import LINE_LISTS
from samerun.audit.comparison.metadata import Finding, compare_metadata, has_same_lines, read_fields
from samerun.audit.comparison.spelling import canonical_name, requirement_meaning

_JUDGED = ("PKG-INFO", "SOURCES.txt", "requires.txt", *LINE_LISTS)
_FOR_RESOLVERS = re.compile("requires|provides|version", re.I)


def is_metadata(path: str) -> bool:
    """Whether `compare_sdist_metadata` can judge the file."""
    folder, _, name = path.rpartition("/")
    return path == "PKG-INFO" or (folder.endswith(".egg-info") and name in _JUDGED)


def compare_sdist_metadata(
    path: str, published: bytes, rebuilt: bytes, only_from_tag: set[str]
) -> Finding:
    """Compare two versions of a file of metadata.

    `only_from_tag` has the files that the published sdist has as in the tag, and the rebuild lacks.
    """
    name = path.rpartition("/")[2]
    if has_same_lines(published, rebuilt):
        return Finding("equivalent", harmless.LAYOUT)
    if name == "PKG-INFO":
        finding = compare_metadata(published, rebuilt)
        if path == name and finding.result == "equivalent" and _promises_more(published, rebuilt):
            return Finding("differs", "it calls requirements final that the build leaves open")
        return finding
    if name == "requires.txt" and _requirements(published) == _requirements(rebuilt):
        return Finding("equivalent", harmless.SPELLING)
    # setuptools reads this list, and puts data files that it names into the wheel.
    if name == "SOURCES.txt" and set(_lines(published)) ^ set(_lines(rebuilt)) <= only_from_tag:
        return Finding("equivalent", harmless.LAYOUT)
    return Finding("differs")


def _promises_more(published: bytes, rebuilt: bytes) -> bool:
    """Whether a resolver would trust requirements in one PKG-INFO that it builds for the other.

    From Metadata-Version 2.2 on, uv takes each field that is not `Dynamic` without a build.
    """
    (ours, _), (theirs, _) = read_fields(published), read_fields(rebuilt)
    if ours["metadata-version"] < ["2.2"]:
        return False
    made_final = set(theirs.get("dynamic", [])) - set(ours.get("dynamic", []))
    return theirs["metadata-version"] < ["2.2"] or any(map(_FOR_RESOLVERS.match, made_final))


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
