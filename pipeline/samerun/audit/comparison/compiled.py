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
_BINARY_NAME = re.compile(r"[^.]+|.+\.(so(\.[0-9]+)*|pyd|dll|dylib|exe)")
_GRAFTED_PATH = re.compile(r"[^/]+\.libs/[^/]+-[0-9a-f]{8}[.0-9]*\.so[.0-9]*")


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
        if not is_binary or not _BINARY_NAME.fullmatch(key.rpartition("/")[2]):
            continue
        if ours.sha256 != theirs.sha256 and theirs.sha256 not in source_hashes:
            findings[key] = _NOT_REPEATED
    if findings:
        findings.update(dict.fromkeys(filter(SBOM_KEY.fullmatch, in_both), _SBOM))
    for key in filter(_GRAFTED_PATH.fullmatch, published.paths.keys() - in_both):
        findings[key] = _GRAFTED
    return findings
