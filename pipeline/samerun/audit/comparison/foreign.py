"""Compare a wheel for another platform with the one that its sdist builds on this platform.

The two builds are not the same, so the result is `unknown` at best. It is `differs` if the wheel
has something that no change of platform explains.
"""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from samerun.audit.comparison import limits
from samerun.audit.comparison.archives import Archive
from samerun.audit.comparison.compiled import CODE_TO_COMPILE, has_compiled, is_program
from samerun.audit.comparison.distinfo import OTHER_PLATFORM
from samerun.audit.comparison.layout import INFO, Wheel, read_wheel
from samerun.audit.comparison.members import Member
from samerun.audit.comparison.metadata import agree_but_for_encoding
from samerun.audit.comparison.outcome import Change, Comparison, conclude
from samerun.audit.comparison.sboms import SBOM_KEY
from samerun.audit.comparison.wheels import compare_wheels
from samerun.errors import Malformed

NOT_BUILT_HERE = "no build here is for its platform and Python, so its binaries are unchecked"

_BINARY = "a build for that platform may make this binary"
_GENERATED = "the build writes this file, and may write it otherwise on that platform"
_CHOSEN = "a build for that platform may choose other files of the sdist"
_LEFT_OUT = "a build for that platform may leave it out"
_WINDOWS_TEXT = "a build on Windows may change line ends and the encoding of metadata"
_NO_MODES = "a build for that platform may set other permissions"
_DESCRIBES_BUILD = "it describes a build for that platform"
_OTHER_PYTHON = "setuptools names this file after the Python of the build"
_DELVEWHEEL = "delvewheel adds such lines, to load the DLLs that it copies in"

_FOR_LINKERS = (".a", ".lib", ".exp", ".pdb")
_RUNS_AT_START = (".pth", ".start")
_ABOUT_THE_BUILD = {f"{INFO}{name}" for name in ("WHEEL", "top_level.txt", "DELVEWHEEL")}
_METADATA, _ENTRY_POINTS = f"{INFO}METADATA", f"{INFO}entry_points.txt"
_NAMESPACE_HOOK = re.compile(r"[^/]+-py[23]\.[0-9]+-nspkg\.pth")
_EMPTY = hashlib.sha256().hexdigest()
_PATCH_START, _PATCH_END = b"# start delvewheel patch", b"# end delvewheel patch"
_DLL_LIST = re.compile(r"(.*/)?\.load-order-[^/]*[0-9]")


def compare_foreign_wheel(
    published: Archive, rebuilt: Archive, source: Mapping[str, Member]
) -> Comparison:
    """Compare like `compare_wheels`. `source` has the files of the sdist."""
    strict = compare_wheels(published, rebuilt, source)
    try:
        builds = _TwoBuilds(read_wheel(published), read_wheel(rebuilt), source, strict.changes)
    except Malformed:  # the comparison has said so
        return strict
    changes = [Change(published.name, "changed", "unknown", NOT_BUILT_HERE)]
    for change in strict.changes:
        if change.result == "differs" and (excuse := builds.excuse(change)):
            changes.append(change._replace(result="unknown", note=excuse))
        elif change.note != OTHER_PLATFORM or change.result == "differs":
            changes.append(change)
    return conclude(changes)


class _Text(NamedTuple):
    """The hashes of a file without what a build on Windows does to it."""

    with_unix_ends: str
    without_patch: str  # also without empty lines, which delvewheel adds and removes


class _TwoBuilds:
    """A published wheel and a rebuild of its sdist, which are for different platforms."""

    def __init__(
        self,
        published: Wheel,
        rebuilt: Wheel,
        source: Mapping[str, Member],
        changes: Iterable[Change],
    ) -> None:
        self._published, self._rebuilt = published, rebuilt
        self._source_hashes = {member.sha256 for member in source.values()}
        self._source_files = {(posixpath.basename(path), m.sha256) for path, m in source.items()}
        has_code = any(path.lower().endswith(CODE_TO_COMPILE) for path in source)
        self._compiles = has_code or has_compiled(rebuilt, self._source_hashes)
        hooks = filter(_NAMESPACE_HOOK.fullmatch, rebuilt.paths)
        self._hook_hashes = {rebuilt.member(key).sha256 for key in hooks}

        is_for_windows = all("-win" in tag for tag in published.name.tags)
        self._has_delvewheel = self._compiles and f"{INFO}DELVEWHEEL" in published.paths
        keys = {published.key_of(change.path) for change in changes if is_for_windows}
        self._our_texts, self._their_texts = _texts(published, keys), _texts(rebuilt, keys)

    def excuse(self, change: Change) -> str | None:
        """How the other platform may explain a change, if it can."""
        if change.kind == "missing":
            return None if self._rebuilt.key_of(change.path) == _ENTRY_POINTS else _LEFT_OUT
        if change.kind == "mode":
            return _NO_MODES
        key = self._published.key_of(change.path)
        if change.kind == "ambiguous" or key not in self._published.paths:
            return None
        if key in _ABOUT_THE_BUILD or SBOM_KEY.fullmatch(key):
            return _DESCRIBES_BUILD
        return self._excuse_by_origin(key) or self._excuse_by_windows(key)

    def _excuse_by_origin(self, key: str) -> str | None:
        name, ours = posixpath.basename(key), self._published.member(key)
        as_on_unix = self._our_texts[key].with_unix_ends if key in self._our_texts else ours.sha256
        if _NAMESPACE_HOOK.fullmatch(key) and as_on_unix in self._hook_hashes:
            return _OTHER_PYTHON
        if key.startswith(INFO) or name.lower().endswith(_RUNS_AT_START):
            return None
        if key in self._rebuilt.paths:
            is_copied = self._rebuilt.member(key).sha256 in self._source_hashes
            return None if is_copied else _GENERATED
        if self._compiles and (is_program(key, ours) or name.endswith(_FOR_LINKERS)):
            return _BINARY
        is_in_sdist = self._source_files & {(name, ours.sha256), (name, as_on_unix)}
        return _CHOSEN if is_in_sdist else None

    def _excuse_by_windows(self, key: str) -> str | None:
        if not (ours := self._our_texts.get(key)):  # only a wheel for Windows has texts
            return None
        theirs = self._their_texts.get(key)
        if theirs and ours.with_unix_ends == theirs.with_unix_ends:
            return _WINDOWS_TEXT
        if theirs and key == _METADATA:
            published, rebuilt = self._published.read(key), self._rebuilt.read(key)
            is_same = published and rebuilt and agree_but_for_encoding(published, rebuilt)
            return _WINDOWS_TEXT if is_same else None
        if not self._has_delvewheel:
            return None
        is_patched = ours.without_patch == (theirs.without_patch if theirs else _EMPTY)
        is_module = key.endswith(".py" if theirs else "/__init__.py")  # it adds no other
        if (is_patched and is_module) or _DLL_LIST.fullmatch(key):
            return _DELVEWHEEL
        return None


def _texts(wheel: Wheel, keys: Iterable[str]) -> dict[str, _Text]:
    """Read the files of these keys in one pass, but for those that are absent or large."""
    paths = set()
    for key in keys:
        if key in wheel.paths and wheel.member(key).size <= limits.MAX_METADATA_BYTES:
            paths.add(wheel.paths[key])
    texts = {}
    for item in wheel.contents.items(paths):
        data = b"".join(item.chunks).replace(b"\r\n", b"\n")
        hashes = hashlib.sha256(data), hashlib.sha256(_without_patch(data))
        texts[wheel.key_of(item.name)] = _Text(*(found.hexdigest() for found in hashes))
    return texts


def _without_patch(code: bytes) -> bytes:
    """The filled lines around one block of delvewheel's, whatever that block holds."""
    before, _, rest = code.partition(_PATCH_START)
    _, end, after = rest.partition(_PATCH_END)
    if end:
        code = before.rstrip(b" ").removesuffix(b'""""""') + after
    return b"\n".join(filter(None, map(bytes.rstrip, code.split(b"\n"))))
