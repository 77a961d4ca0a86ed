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
        ranked.append(_Ranked(change, role))
    ranked.sort(key=_Ranked.order)

    readable = _within_limits([entry.change for entry in ranked], ours, theirs)
    ours.load([change.path for change in readable if change.kind != "missing"])
    theirs.load([_rebuilt_path(change) for change in readable if change.kind != "added"])
    described = []
    for entry in ranked:
        described.append(_described(entry, ours, theirs, is_read=entry.change in readable))
    described.sort(key=lambda pair: pair[0].order())
    return [difference for _, difference in described]


class _Ranked(NamedTuple):
    change: Change
    role: Role

    def order(self) -> tuple[int, bool, int, str]:
        result, kind = self.change.result, self.change.kind
        return -BEST_FIRST.index(result), kind != "ambiguous", self.role.rank, self.change.path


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
        if len(chosen) == MOST_DIFFS:
            break
    return chosen


def _described(
    entry: _Ranked, ours: _Side, theirs: _Side, is_read: bool
) -> tuple[_Ranked, Difference]:
    """The difference for a change, and its rank now that its files are known."""
    change, role = entry
    note, diff = "", None
    if is_read:
        old = b"" if change.kind == "added" else theirs.data[_rebuilt_path(change)]
        new = b"" if change.kind == "missing" else ours.data[change.path]
        note, diff = _shown(change, old, new)
        if role is Role.REQUIREMENTS and _requirements(old) == _requirements(new):
            role = Role.METADATA
    elif sizes := _sizes(change, ours, theirs):
        note = f"no diff is shown: it has {_in_bytes(change, *sizes)}"
    return _Ranked(change, role), _difference(change, role, note, diff)


def _shown(change: Change, old: bytes, new: bytes) -> tuple[str, str | None]:
    """A note and a diff for two versions of a file. Either may be empty."""
    if old == new:
        return ("" if change.kind == "changed" else "it is empty"), None
    sizes = _in_bytes(change, len(old), len(new))
    if b"\0" in old[:_SNIFFED_BYTES] or b"\0" in new[:_SNIFFED_BYTES]:
        return f"binary, {sizes}", None
    if max(old.count(b"\n"), new.count(b"\n")) > _MOST_FILE_LINES:
        return f"no diff is shown: it has {sizes}", None
    note = ""
    if change.kind == "changed":
        unix_old, unix_new = old.replace(b"\r\n", b"\n"), new.replace(b"\r\n", b"\n")
        if unix_old == unix_new:
            return "only its line ends differ", None
        if (unix_old == old) != (unix_new == new):
            note = "its line ends differ too, which the diff leaves out"
        old, new = unix_old, unix_new
    elif old.count(b"\r\n") + new.count(b"\r\n") == old.count(b"\n") + new.count(b"\n"):
        old, new = old.replace(b"\r\n", b"\n"), new.replace(b"\r\n", b"\n")
    head = [f"--- source/{visible(_rebuilt_path(change))}", f"+++ published/{visible(change.path)}"]
    return note, "\n".join([*head, *unified_diff(_lines(old), _lines(new)), ""])


def _lines(data: bytes) -> list[str]:
    # Not `splitlines`, which would hide a form feed or a lone carriage return.
    return re.findall(r".*\n|.+", data.decode(errors="surrogateescape"))


def _in_bytes(change: Change, old: int, new: int) -> str:
    if change.kind == "changed":
        return f"{plural(new, 'byte')}, against {old:,} from the source"
    return plural(old + new, "byte")


def _requirements(metadata: bytes) -> list[bytes]:
    return sorted(field.strip() for field in _REQUIREMENT.findall(metadata))


def _difference(change: Change, role: Role, note: str, diff: str | None) -> Difference:
    is_harmless = change.result in GOOD
    notes = [change.note] if is_harmless else [change.note, note]
    takes_effect = not is_harmless and change.kind != "missing"
    return Difference(
        path=_storable(change.path),
        kind=change.kind,
        result=change.result,
        note=_storable("; ".join(filter(None, notes))) or None,
        runs=role.runs if takes_effect else None,
        diff=diff,
    )


def _storable(text: str) -> str:
    """`text` without the lone surrogates of a name that is not UTF-8, which JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode()
