"""Decide whether two METADATA or PKG-INFO files say the same."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from typing import NamedTuple

from samerun.audit.comparison import harmless
from samerun.audit.comparison.outcome import Result
from samerun.audit.comparison.spelling import canonical_name, canonical_version, requirement_meaning
from samerun.errors import Malformed

Fields = dict[str, list[str]]

_FIELD = re.compile(r"([A-Za-z][A-Za-z0-9_-]*):(.*)")
# The order of these fields' values means nothing. That of any other field counts.
_REPEATABLE = (
    "classifier", "obsoletes", "obsoletes-dist", "platform", "project-url", "provides",
    "provides-dist", "provides-extra", "requires", "requires-dist", "requires-external",
    "supported-platform",
)  # fmt: skip
_FREE_TEXT = (
    "author", "author-email", "description", "download-url", "home-page", "keywords", "license",
    "maintainer", "maintainer-email", "platform", "summary",
)  # fmt: skip
_SPELLINGS: dict[str, Callable[[str], Hashable]] = {
    "name": canonical_name,
    "version": canonical_version,
    "provides-extra": canonical_name,
    "requires-dist": requirement_meaning,
    "keywords": lambda text: frozenset(re.findall("[^, \n]+", text)),
}
# A value that does not match counts like that of any other field.
_BOOKKEEPING = {
    "metadata-version": re.compile(r"1\.[0-2]|2\.[0-9]"),
    "dynamic": re.compile("[A-Za-z-]{1,40}"),
    "license-file": re.compile(r"(?!.*\.\.)[\w.][\w ./\\+@()-]{0,200}"),
}


class Finding(NamedTuple):
    """What the difference between two files amounts to."""

    result: Result
    note: str = ""


def compare_metadata(published: bytes, rebuilt: bytes) -> Finding:
    """Compare two METADATA or PKG-INFO files whose bytes differ."""
    if has_same_lines(published, rebuilt):
        return Finding("equivalent", harmless.LAYOUT)
    try:
        ours, theirs = _read_metadata(published), _read_metadata(rebuilt)
    except Malformed as fault:
        return Finding("differs", str(fault))

    reasons, changed = set(), []
    for name in sorted({*ours, *theirs}):
        values = ours.get(name, []), theirs.get(name, [])
        if _meaning(name, values[0]) != _meaning(name, values[1]):
            changed.append(name.title())
        elif _without_layout(name, values[0]) == _without_layout(name, values[1]):
            continue
        elif name in _SPELLINGS:
            reasons.add(harmless.SPELLING)
        else:
            reasons.add(harmless.BOOKKEEPING)
    if changed:
        return Finding("differs", f"it differs in {', '.join(changed[:10])}")
    return Finding("equivalent", "; ".join(sorted(reasons)) or harmless.LAYOUT)


def agree_but_for_encoding(published: bytes, rebuilt: bytes) -> bool:
    """Whether two METADATA files say the same, but for the free text that is not ASCII."""
    try:
        ours, theirs = _read_metadata(published), _read_metadata(rebuilt)
    except Malformed:
        return False
    for name in {*ours, *theirs}:
        meanings = []
        for values in (ours.get(name, []), theirs.get(name, [])):
            in_ascii = [value.encode("ascii", errors="ignore").decode() for value in values]
            meanings.append(_meaning(name, in_ascii if name in _FREE_TEXT else values))
        if meanings[0] != meanings[1]:
            return False
    return True


def has_same_lines(published: bytes, rebuilt: bytes) -> bool:
    """Whether two files differ at most in CRLF against LF."""
    return published.replace(b"\r\n", b"\n") == rebuilt.replace(b"\r\n", b"\n")


def read_fields(data: bytes) -> tuple[Fields, str]:
    """The values of each header, by its name in lower case, and the body.

    Raises:
        Malformed: Parsers could disagree on where a header or the body starts.
    """
    text = data.decode(errors="surrogateescape").replace("\r\n", "\n")
    head, _, body = text.partition("\n\n")
    if "\r" in head:
        raise Malformed("a header holds a lone carriage return, which only some parsers end it at")
    fields: Fields = {}
    for header in re.split("\n(?![ \t])", head.removesuffix("\n")):
        first, line_end, continuation = header.partition("\n")
        match = _FIELD.fullmatch(first)
        if match is None:
            raise Malformed(f"parsers disagree on whether {first[:60]!r} is a header")
        value = match[2].lstrip(" \t") + line_end + continuation
        fields.setdefault(match[1].lower(), []).append(value)
    return fields, body


def _read_metadata(data: bytes) -> Fields:
    fields, body = read_fields(data)
    if _trimmed(body):
        fields.setdefault("description", []).append(body)
    if len(fields.get("metadata-version", [])) != 1:
        raise Malformed("it does not have exactly one Metadata-Version")
    return fields


def _trimmed(text: str) -> str:
    return "\n".join(line.strip(" \t\r") for line in text.split("\n")).strip("\n")


def _without_layout(name: str, values: list[str]) -> list[str]:
    if name in _FREE_TEXT:
        values = [_trimmed(value) for value in values]
    return sorted(values) if name in _REPEATABLE or name in _BOOKKEEPING else values


def _meaning(name: str, values: list[str]) -> Hashable:
    values = _without_layout(name, values)
    if name in _BOOKKEEPING:
        values = [value for value in values if not _BOOKKEEPING[name].fullmatch(value)]
    if name in _FREE_TEXT and values in ([""], ["UNKNOWN"]):  # as old setuptools writes it
        values = []
    meanings = map(_SPELLINGS.get(name, str), values)
    return frozenset(meanings) if name in _REPEATABLE else tuple(meanings)
