"""Judge the differences that only compiled wheels have."""

from __future__ import annotations

import re
from collections.abc import Collection

from samerun.audit.comparison.layout import INFO, Wheel
from samerun.audit.comparison.metadata import Finding
from samerun.audit.comparison.sboms import SBOM_KEY

_NOT_REPEATED = Finding("unknown", "the binary does not repeat")
_SBOM = Finding("unknown", "it describes the build of a binary that does not repeat")
_GRAFTED = Finding("differs", "it is named like a system library that auditwheel copies in")

# A program has no suffix. Any other file stays what its suffix says, whatever its first bytes are.
BINARY_NAME = re.compile(r"[^.]+|.+\.(so(\.[0-9]+)*|pyd|dll|dylib|exe)")
_GRAFTED_PATH = re.compile(r"([^/]+\.libs/[^/]+)-[0-9a-f]{8}[.0-9]*\.so[.0-9]*")
_SBOM_OF_GRAFTS = f"{INFO}sboms/auditwheel.cdx.json"


def judge_compiled(
    published: Wheel, rebuilt: Wheel, source_hashes: Collection[str]
) -> dict[str, Finding]:
    """What a difference in each binary or SBOM amounts to, by its key."""
    if published.name.is_pure or rebuilt.name.is_pure:
        return {}
    findings = {}
    in_both = published.paths.keys() & rebuilt.paths.keys()
    for key in in_both:
        ours = published.contents.members[published.paths[key]]
        theirs = rebuilt.contents.members[rebuilt.paths[key]]
        is_binary = ours.is_binary and theirs.is_binary and not key.startswith(INFO)
        if not is_binary or not BINARY_NAME.fullmatch(key.rpartition("/")[2]):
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


def _libraries(wheel: Wheel, in_both: Collection[str]) -> dict[str, str]:
    """The key of one copied library for each name without the hash. The other wheel lacks it."""
    found = {}
    for key, path in sorted(wheel.paths.items()):
        match = _GRAFTED_PATH.fullmatch(key)
        if match and key not in in_both and wheel.contents.members[path].is_binary:
            found[match[1]] = key
    return found
