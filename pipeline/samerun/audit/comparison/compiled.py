"""Find the differences between compiled wheels that a rebuild can neither confirm nor refute."""

from __future__ import annotations

import re
from collections.abc import Collection

from samerun.audit.comparison.layout import INFO, Wheel
from samerun.audit.comparison.sboms import SBOM_KEY

NOT_REPEATED = "the binary does not repeat"
GRAFTED = "a system library that auditwheel copied in, and that the source does not build"
SBOM = "it describes the machine and the libraries of the build"

# A program has no suffix. Any other file stays what its suffix says, whatever its first bytes are.
_BINARY_NAME = re.compile(r"[^.]+|.+\.(so(\.[0-9]+)*|pyd|dll|dylib|exe)")
_GRAFTED_PATH = re.compile(r"[^/]+\.libs/[\w+-]+-[0-9a-f]{8}(\.[0-9]+)*\.so(\.[0-9]+)*", re.ASCII)
_MAX_NAME = 255


def unknown_files(
    published: Wheel, rebuilt: Wheel, source_hashes: Collection[str]
) -> dict[str, str]:
    """Why each such file is unknown, by its key."""
    if published.name.is_pure:
        return {}
    notes = {}
    for key in published.paths.keys() & rebuilt.paths.keys():
        ours = published.contents.members[published.paths[key]]
        theirs = rebuilt.contents.members[rebuilt.paths[key]]
        is_binary = ours.is_binary and theirs.is_binary and not key.startswith(INFO)
        if not is_binary or not _BINARY_NAME.fullmatch(key.rpartition("/")[2]):
            continue
        if ours.sha256 != theirs.sha256 and theirs.sha256 not in source_hashes:
            notes[key] = NOT_REPEATED

    binaries = list(notes)
    for wheel in (published, rebuilt):
        for key in _grafted_libraries(wheel, binaries):
            notes.setdefault(key, GRAFTED)
        for key in filter(SBOM_KEY.fullmatch, wheel.paths):
            notes[key] = SBOM
    return notes


def _grafted_libraries(wheel: Wheel, binaries: list[str]) -> set[str]:
    """The libraries with auditwheel's names that `binaries` load, directly or through others."""
    if not all(re.search("-(many|musl)linux", tag) for tag in wheel.name.tags):
        return set()
    waiting = {}
    for path, member in wheel.contents.members.items():
        if member.is_binary and _GRAFTED_PATH.fullmatch(path):
            waiting[path.rpartition("/")[2].encode()] = path
    if not waiting:
        return set()

    loaders = [wheel.paths[key] for key in binaries]
    mentions = _mentions(wheel, {*loaders, *waiting.values()}, waiting.keys())
    found = set()
    while loaders:
        for name in mentions[loaders.pop()] & waiting.keys():
            found.add(waiting[name])
            loaders.append(waiting.pop(name))
    return found


def _mentions(wheel: Wheel, paths: set[str], names: Collection[bytes]) -> dict[str, set[bytes]]:
    """For each of `paths`, those of `names` that it holds as C strings."""
    mentions: dict[str, set[bytes]] = {}
    for item in wheel.contents.items(paths):
        mentions[item.name] = set()
        window = b""
        for chunk in item.chunks:
            window = window[-_MAX_NAME:] + chunk
            if b".so" in window:
                mentions[item.name] |= set(window.split(b"\0")[:-1]).intersection(names)
    return mentions
