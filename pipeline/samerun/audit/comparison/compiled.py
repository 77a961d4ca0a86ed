"""Judge the differences that only compiled wheels have."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from samerun.audit.comparison.layout import INFO, Wheel
from samerun.audit.comparison.members import Member
from samerun.audit.comparison.metadata import Finding
from samerun.audit.comparison.sboms import SBOM_KEY

CODE_TO_COMPILE = (".c", ".cc", ".cpp", ".cxx", ".m", ".pyx", ".rs", ".f", ".f90", ".go", ".zig")
NOT_COMPILED = "the rebuild compiled nothing, perhaps for lack of a system library"

_NOT_REPEATED = Finding("unknown", "the binary does not repeat")
_SBOM = Finding("unknown", "it describes the build of a binary that does not repeat")
_GRAFTED = Finding("differs", "it is named like a system library that auditwheel copies in")

# A program has no suffix. Any other file stays what its suffix says, whatever its first bytes are.
_BINARY_NAME = re.compile(r"[^.]+|.+\.(so(\.[0-9]+)*|pyd|dll|dylib|exe)")
_GRAFTED_PATH = re.compile(r"([^/]+\.libs/[^/]+)-[0-9a-f]{8}[.0-9]*\.so[.0-9]*")
_SBOM_OF_GRAFTS = f"{INFO}sboms/auditwheel.cdx.json"


def is_program(path: str, member: Member) -> bool:
    """Whether a file is a binary by both its name and its first bytes."""
    return member.is_binary and bool(_BINARY_NAME.fullmatch(path.rpartition("/")[2]))


def has_compiled(rebuilt: Wheel, source_hashes: Collection[str]) -> bool:
    """Whether a rebuild has a binary that its sdist does not ship."""
    members = rebuilt.contents.members.values()
    return any(member.is_binary and member.sha256 not in source_hashes for member in members)


def judge_compiled(
    published: Wheel, rebuilt: Wheel, source: Mapping[str, Member]
) -> dict[str, Finding]:
    """What a difference in each binary or SBOM amounts to, by its key."""
    if published.name.is_pure:
        return {}
    source_hashes = {member.sha256 for member in source.values()}
    findings = {}
    if not has_compiled(rebuilt, source_hashes):
        findings = _not_compiled(published, rebuilt, source)
    if findings or rebuilt.name.is_pure:
        return findings
    in_both = published.paths.keys() & rebuilt.paths.keys()
    for key in in_both:
        ours, theirs = published.member(key), rebuilt.member(key)
        if not (is_program(key, ours) and theirs.is_binary) or key.startswith(INFO):
            continue
        if ours.sha256 != theirs.sha256 and theirs.sha256 not in source_hashes:
            findings[key] = _NOT_REPEATED
    if findings:
        findings.update(dict.fromkeys(filter(SBOM_KEY.fullmatch, in_both), _SBOM))
    for key in filter(_GRAFTED_PATH.fullmatch, published.paths.keys() - in_both):
        findings[key] = _GRAFTED
    # auditwheel names a library by its hash, so one that does not repeat has two names.
    our_libraries, their_libraries = _libraries(published, in_both), _libraries(rebuilt, in_both)
    for name in our_libraries.keys() & their_libraries.keys():
        findings[our_libraries[name]] = findings[their_libraries[name]] = _NOT_REPEATED
        findings[_SBOM_OF_GRAFTS] = _SBOM
    return findings


def _not_compiled(published: Wheel, rebuilt: Wheel, source: Collection[str]) -> dict[str, Finding]:
    """Judge the extensions that the sdist has the code of. Many builds go on if a compile fails."""
    stems = {_stem(path) for path in source if path.lower().endswith(CODE_TO_COMPILE)}
    extensions, companions = [], [f"{INFO}WHEEL"]
    for key in published.paths.keys() - rebuilt.paths.keys():
        is_binary = published.member(key).is_binary
        if SBOM_KEY.fullmatch(key) or (is_binary and _GRAFTED_PATH.fullmatch(key)):
            companions.append(key)
        elif is_binary and key.endswith(".so") and not key.startswith(INFO) and _stem(key) in stems:
            extensions.append(key)
    if not extensions:
        return {}
    return dict.fromkeys([*extensions, *companions], Finding("unknown", NOT_COMPILED))


def _stem(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0].lstrip("_")


def _libraries(wheel: Wheel, in_both: Collection[str]) -> dict[str, str]:
    """The key of one copied library for each name without the hash. The other wheel lacks it."""
    found = {}
    for key, path in sorted(wheel.paths.items()):
        match = _GRAFTED_PATH.fullmatch(key)
        if match and key not in in_both and wheel.contents.members[path].is_binary:
            found[match[1]] = key
    return found
