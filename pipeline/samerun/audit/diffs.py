"""Turn a comparison's changes into diffs for a reader, with what runs unasked first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from samerun.audit.comparison.archives import Archive, Contents, PastLimits, read_archive
from samerun.audit.comparison.outcome import BEST_FIRST, GOOD, Change, Comparison
from samerun.audit.results import Difference
from samerun.audit.roles import Role, role_of
from samerun.audit.unified import unified_diff, visible
from samerun.core.text import plural
from samerun.errors import Malformed
from samerun.store.tree import File, Tree

MOST_DIFFS = 100
MOST_FILE_BYTES = 4 * 2**20
_MOST_FILE_LINES = 100_000
_MOST_BYTES = 16 * 2**20  # of all files that are read for one archive's diffs
_SNIFFED_BYTES = 8000  # as in Git

# A field of core metadata that decides what is installed, with its continuation lines.
_REQUIREMENT = re.compile(rb"(?im)(?:^|\r)((?:requires|provides)-[\w-]+:.*(?:\n[ \t].*)*)")


def differences(
    comparison: Comparison, published: Archive, rebuilt: Archive | None, tag: Tree | None = None
) -> list[Difference]:
    """Describe each change, with the most important first.

    `tag` has the project's files in a commit. They stand in for those that `rebuilt` lacks.
    """
    if not comparison.changes:
        return []
    ours, theirs = _Side(_contents(published)), _Side(_contents(rebuilt), tag or {})
    ranked = []
    for change in comparison.changes:
        member = ours.contents.members.get(change.path) if ours.contents else None
        is_binary = member is not None and member.is_binary
        role = role_of(change.path, in_wheel=published.is_wheel, is_binary=is_binary)
        ranked.append(_Ranked(change, role, adds_nothing=change.kind in ("missing", "mode")))
    ranked.sort(key=_Ranked.order)

    readable = _within_limits([entry.change for entry in ranked], ours, theirs)
    ours.load([change.path for change in readable if change.kind != "missing"])
    theirs.load([_rebuilt_path(change) for change in readable if change.kind != "added"])
    versions = {change: _versions(change, ours, theirs) for change in readable}
    ranked = [_reranked(entry, versions.get(entry.change)) for entry in ranked]
    ranked.sort(key=_Ranked.order)

    found, diffs = [], 0
    for entry in ranked:
        note, diff = "", None
        if entry.change in versions and diffs < MOST_DIFFS:
            note, diff = _shown(entry.change, *versions[entry.change])
            diffs += diff is not None
        elif sizes := _sizes(entry.change, ours, theirs):
            note = f"no diff is shown: it has {_in_bytes(entry.change, *sizes)}"
        found.append(_difference(entry, note, diff))
    return found


class _Ranked(NamedTuple):
    change: Change
    role: Role
    adds_nothing: bool  # it is missing or empty, or has only other line ends or permissions

    def order(self) -> tuple[int, bool, bool, int, str]:
        change = self.change
        worst_first = -BEST_FIRST.index(change.result), change.kind != "ambiguous"
        return *worst_first, self.adds_nothing, self.role.rank, change.path


@dataclass
class _Side:
    """The files on one side of the diffs."""

    contents: Contents | None
    tag: Tree = field(default_factory=dict)
    data: dict[str, bytes] = field(default_factory=dict)

    def size(self, path: str) -> int | None:
        """None if there is no such regular file, as for a folder or a whole archive."""
        if self.contents and path in self.contents.entry_names:
            return self.contents.members[path].size
        node = self.tag.get(path)
        return node.size if isinstance(node, File) else None

    def load(self, paths: Sequence[str]) -> None:
        if self.contents:
            self.data = self.contents.read(paths, MOST_FILE_BYTES)
        for path in paths:
            if path not in self.data and isinstance(node := self.tag.get(path), File):
                self.data[path] = node.read()


def _contents(archive: Archive | None) -> Contents | None:
    try:
        return read_archive(archive) if archive else None
    except (Malformed, PastLimits):  # the comparison has said so
        return None


def _rebuilt_path(change: Change) -> str:
    return change.rebuilt_path or change.path


def _sizes(change: Change, ours: _Side, theirs: _Side) -> tuple[int, int] | None:
    """The sizes of the rebuilt and the published file, or None if the change is not in bytes."""
    if change.kind in ("mode", "ambiguous"):
        return None
    old = 0 if change.kind == "added" else theirs.size(_rebuilt_path(change))
    new = 0 if change.kind == "missing" else ours.size(change.path)
    return None if old is None or new is None else (old, new)


def _within_limits(changes: Sequence[Change], ours: _Side, theirs: _Side) -> set[Change]:
    """The first changes whose files there is room to read."""
    chosen: set[Change] = set()
    room = _MOST_BYTES
    for change in changes:
        sizes = _sizes(change, ours, theirs)
        if sizes and max(sizes) <= MOST_FILE_BYTES and sum(sizes) <= room:
            chosen.add(change)
            room -= sum(sizes)
    return chosen


def _versions(change: Change, ours: _Side, theirs: _Side) -> tuple[bytes, bytes]:
    """The bytes of the rebuilt and the published file."""
    old = b"" if change.kind == "added" else theirs.data[_rebuilt_path(change)]
    new = b"" if change.kind == "missing" else ours.data[change.path]
    return old, new


def _reranked(entry: _Ranked, versions: tuple[bytes, bytes] | None) -> _Ranked:
    """The entry, with what its files' bytes say about its rank."""
    if versions is None:
        return entry
    old, new = versions
    if entry.role is Role.REQUIREMENTS and _requirements(old) == _requirements(new):
        entry = entry._replace(role=Role.METADATA)
    if _with_unix_ends(old) == _with_unix_ends(new) and b"\0" not in new:
        entry = entry._replace(adds_nothing=True)
    return entry


def _shown(change: Change, old: bytes, new: bytes) -> tuple[str, str | None]:
    """A note and a diff for two versions of a file. Either may be empty."""
    if old == new:
        return ("" if change.kind == "changed" else "it is empty"), None
    sizes = _in_bytes(change, len(old), len(new))
    # Python runs the imports of a .pth file, whatever its other lines hold.
    has_import = change.path.lower().endswith(".pth") and b"import" in new
    if b"\0" in old[:_SNIFFED_BYTES] + new[:_SNIFFED_BYTES] and not has_import:
        return f"binary, {sizes}", None
    if max(old.count(b"\n"), new.count(b"\n")) > _MOST_FILE_LINES:
        return f"no diff is shown: it has {sizes}", None
    note, has_mixed_ends = "", 0 < (old + new).count(b"\r\n") < (old + new).count(b"\n")
    if change.kind == "changed" or not has_mixed_ends:
        old, new = _with_unix_ends(old), _with_unix_ends(new)
        if old == new:
            return "only its line ends differ", None
        if has_mixed_ends:
            note = "the diff leaves out any change of line ends"
    head = [f"--- source/{visible(_rebuilt_path(change))}", f"+++ published/{visible(change.path)}"]
    return note, "\n".join([*head, *unified_diff(_lines(old), _lines(new)), ""])


def _with_unix_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n")


def _lines(data: bytes) -> list[str]:
    # Not `splitlines`, which would hide a form feed or a lone carriage return.
    return re.findall(r".*\n|.+", data.decode(errors="surrogateescape"))


def _in_bytes(change: Change, old: int, new: int) -> str:
    if change.kind == "changed":
        return f"{plural(new, 'byte')}, against {old:,} from the source"
    return plural(old + new, "byte")


def _requirements(metadata: bytes) -> list[bytes]:
    return sorted(field.strip() for field in _REQUIREMENT.findall(metadata))


def _difference(entry: _Ranked, note: str, diff: str | None) -> Difference:
    change = entry.change
    is_harmless = change.result in GOOD
    notes = [change.note] if is_harmless else [change.note, note]
    takes_effect = not is_harmless and not entry.adds_nothing
    return Difference(
        path=_storable(change.path),
        kind=change.kind,
        result=change.result,
        note=_storable("; ".join(filter(None, notes))) or None,
        runs=entry.role.runs if takes_effect else None,
        diff=diff,
    )


def _storable(text: str) -> str:
    """`text` without the lone surrogates of a name that is not UTF-8, which JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode()
