"""Read a wheel or an sdist without unpacking it to disk, and refuse one that is ambiguous."""

from __future__ import annotations

import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from samerun.audit.comparison import limits, paths
from samerun.audit.comparison.limits import PastLimits as PastLimits
from samerun.audit.comparison.members import (
    Item,
    Member as Member,
    file_member,
    link_member,
    member_on_disk,
)
from samerun.audit.comparison.outcome import Change, ambiguous
from samerun.audit.comparison.tars import tar_items
from samerun.audit.comparison.zips import zip_items
from samerun.errors import Malformed

SDIST_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")


@dataclass
class Archive:
    """A wheel or an sdist. Its file must not change, since it is read only once."""

    name: str  # its file name on the index, which says what kind it is
    path: Path
    contents: Contents | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def is_wheel(self) -> bool:
        return self.name.lower().endswith(".whl")

    def has_bytes_of(self, other: Archive) -> bool:
        return member_on_disk(self.path).has_content_of(member_on_disk(other.path))


class Contents(NamedTuple):
    """What an archive holds. An sdist's paths start below its top folder."""

    archive: Archive
    members: dict[str, Member]
    folders: set[str]  # all of them, whether or not they have an entry
    entry_names: dict[str, str]  # for each member that has bytes, the entry that holds them

    def read(self, wanted: Iterable[str], max_bytes: int = 2**20) -> dict[str, bytes]:
        """The bytes of the members `wanted`, read in one pass.

        A member is left out if it is absent, or larger than `max_bytes`.
        """
        entry_names = {}
        for path in wanted:
            if path in self.entry_names and self.members[path].size <= max_bytes:
                entry_names[path] = self.entry_names[path]
        data = {item.name: b"".join(item.chunks) for item in self.items(set(entry_names.values()))}
        return {path: data[name] for path, name in entry_names.items()}

    def items(self, entry_names: Collection[str]) -> Iterator[Item]:
        """Yield the entries of these names, to be read piece by piece."""
        left = len(entry_names)
        if not left:
            return
        for item in _items(self.archive):
            if item.name in entry_names:
                yield item
                left -= 1
                if not left:
                    return

    def empty_folders(self) -> set[str]:
        """The folders that hold nothing at all."""
        return self.folders - paths.folders_of([*self.members, *self.folders])

    def collisions_beyond(self, expected: Collection[str]) -> list[Change]:
        """A change for each two names that macOS or Windows confuses, unless both are expected."""
        changes = []
        for first, second in paths.collisions([*self.members, *self.folders]):
            if first not in expected or second not in expected:
                changes.append(ambiguous(second, f"some systems take it for {first!r}"))
        return changes


def read_archive(archive: Archive) -> Contents:
    """Read and hash every entry of `archive`, unless that has been done.

    Raises:
        Malformed: It is damaged, or tools could unpack it in different ways.
        PastLimits: It is too large to audit.
    """
    if archive.contents is None:
        # With a copy, no reference cycle keeps the contents in memory.
        archive.contents = _read_entries(Archive(archive.name, archive.path))
    return archive.contents


def _read_entries(archive: Archive) -> Contents:
    files: dict[str, Member] = {}
    links: dict[str, str] = {}
    folders: set[str] = set()
    for item in _items(archive):
        paths.check_name(item.name)
        if item.name in files or item.name in links:
            raise Malformed(f"it holds {item.name!r} twice")
        member = file_member(item.chunks, executable=bool(item.mode & 0o111))
        if item.kind == "folder":
            folders.add(item.name)
        elif item.kind == "link":
            paths.check_text(item.target)
            links[item.name] = item.target
        elif item.mode & stat.S_ISUID:
            raise Malformed(f"{item.name!r} has the set-user-ID bit")
        else:
            files[item.name] = member

    folders |= paths.folders_of([*files, *links, *folders])
    limits.check_totals(len(files) + len(links) + len(folders))
    if both := folders.intersection([*files, *links]):
        raise Malformed(f"{min(both)!r} is a folder, and also a file or a link")
    if archive.is_wheel:
        return Contents(archive, files, folders, {name: name for name in files})
    return _below_top_folder(archive, files, links, folders)


def _items(archive: Archive) -> Iterator[Item]:
    name = archive.name.lower()
    if not name.endswith((".whl", *SDIST_SUFFIXES)):
        raise PastLimits(f"its name does not end in .whl, {', '.join(SDIST_SUFFIXES)}")
    with open(archive.path, "rb") as stream:
        if name.endswith((".whl", ".zip")):
            yield from zip_items(stream)
        else:
            yield from tar_items(stream, name)


def _below_top_folder(
    archive: Archive, files: Mapping[str, Member], links: Mapping[str, str], folders: set[str]
) -> Contents:
    tops = {name.partition("/")[0] for name in [*files, *links, *folders]}
    if len(tops) != 1 or not tops <= folders:
        raise Malformed("its files are not all in one top folder")
    top = tops.pop()
    start = len(top) + 1
    members = {name[start:]: member for name, member in files.items()}
    entry_names = {name[start:]: name for name in files}
    targets = {name[start:]: target for name, target in links.items()}
    subfolders = {name[start:] for name in folders - {top}}
    for link, end in paths.follow_links(targets, subfolders).items():
        if end is None:
            raise Malformed(f"the link {link!r} leads out of the archive, or in a circle")
        if end in entry_names:
            members[link], entry_names[link] = members[end], entry_names[end]
        else:
            members[link] = link_member(targets[link])
    return Contents(archive, members, subfolders, entry_names)
