"""Undo what a host's Git does to the files of a checkout, so that one commit gives one tree.

The measure is a checkout on Linux with Git's default settings.
"""

import io
import os
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from samerun.core.formats.digests import git_object_id
from samerun.core.formats.sealing import nfc
from samerun.host.git_defaults import native_line_end_is_crlf
from samerun.host.paths import decode_names
from samerun.host.permissions import has_executable_bits, looks_executable
from samerun.sources.git import git, repository_top
from samerun.sources.line_ends import ATTRIBUTES, Attributes, looks_binary, with_crlf, with_lf
from samerun.store.tree import CHUNK, File, Spool, folders_of

_SETTINGS = r"^core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode)$"
_FALSE = re.compile(r"false|no|off|0*")
_AS_ON_LINUX = ("-c", "core.autocrlf=false", "-c", "core.eol=lf")
LONGEST_LINK = 4095


class Staged(NamedTuple):
    """A file in the index."""

    mode: str
    blob: str


class WorkTree:
    """The checkout in the folder `top`, without its submodules.

    A `name` is a file's path from `top`, as the index spells it. With default settings on Linux,
    Git is asked only for the settings.
    """

    def __init__(self, top: Path) -> None:
        self.top = top
        listed = git(top, "config", "-z", "--show-origin", "--get-regexp", _SETTINGS, allowed=1)
        words = decode_names(listed).split("\0")[:-1]
        self._origins = set(words[::2])
        self._settings = {}
        for setting in words[1::2]:
            key, has_value, value = setting.removeprefix("core.").partition("\n")
            self._settings[key] = value.lower() if has_value else "true"
        self.has_links = self._is_on("symlinks", default=True)
        self.ignores_case = self._is_on("ignorecase")
        self.composes_names = self._is_on("precomposeunicode")
        self._converts_all = self._is_on("autocrlf")  # also files that no attribute calls text
        eol = self._settings.get("eol")
        if self._converts_all:
            self._writes_crlf = self._settings["autocrlf"] != "input"
        else:
            self._writes_crlf = eol == "crlf" or (eol != "lf" and native_line_end_is_crlf())
        self.converts_line_ends = self._converts_all or self._writes_crlf

    def _is_on(self, key: str, default: bool = False) -> bool:
        return not _FALSE.fullmatch(self._settings[key]) if key in self._settings else default

    @cached_property
    def has_modes(self) -> bool:
        """Whether the disk says which files are executable. Settings may come from another disk."""
        if not self._is_on("filemode", default=True):
            return False
        for plain in (self.top / ".git", self.top / ".git/HEAD"):
            if plain.is_file():
                return has_executable_bits(self.top, looks_executable(plain.stat()))
        return True

    @cached_property
    def index(self) -> dict[str, Staged]:
        entries: dict[str, Staged] = {}
        for row in decode_names(git(self.top, "ls-files", "-z", "--stage")).split("\0")[:-1]:
            facts, _, name = row.partition("\t")
            mode, blob, stage = facts.split()
            if name not in entries or stage == "2":  # in a conflict, Git goes by our side
                entries[name] = Staged(mode, blob)
        return entries

    def mode_of(self, name: str) -> str | None:
        return self.index[name].mode if name in self.index else None

    def deciding_files(self) -> list[str]:
        """The whole paths of the settings, and of what else decides how files are read."""
        files = [origin[5:] for origin in self._origins if origin.startswith("file:")]
        if self.converts_line_ends or not (self.has_modes and self.has_links):
            asked = ("--git-path", "index", "--git-path", "info", "--git-path", "info/attributes")
            files += decode_names(git(self.top, "rev-parse", *asked)).splitlines()
            files += [name for name in self.index if f"/{name}".endswith("/.gitattributes")]
        return [str(self.top / file) for file in files if os.path.exists(self.top / file)]

    def key(self, name: str) -> str:
        """What the names have in common that Git takes for one."""
        name = nfc(name) if self.composes_names else name
        return name.lower() if self.ignores_case else name

    @cached_property
    def _spellings(self) -> dict[str, str]:
        names = [*sorted(folders_of(self.index), reverse=True), *self.index]
        return {self.key(name): name for name in names}

    def spelled(self, path: str) -> str:
        """The name that a path on disk has in the index, or would get from `git add`."""
        if not (self.ignores_case or self.composes_names) or not path or path in self.index:
            return path
        if known := self._spellings.get(self.key(path)):
            return known
        folder, slash, last = path.rpartition("/")
        return self.spelled(folder) + slash + (nfc(last) if self.composes_names else last)

    def link_in_file(self, name: str, place: str | Path) -> str | None:
        """The target of a link that Git has checked out as the regular file `place`."""
        if self.has_links or self.mode_of(name) != "120000":
            return None
        with open(place, "rb") as stream:
            return stream.read(LONGEST_LINK).decode(errors="surrogateescape")

    @cached_property
    def links_in_files(self) -> dict[str, str]:
        """The target of each such link, by name."""
        links = {}
        for name, staged in self.index.items():
            place = f"{self.top}/{name}"
            if staged.mode == "120000" and os.path.isfile(place) and not os.path.islink(place):
                links[name] = self.link_in_file(name, place) or ""
        return links

    def undo_line_ends(self, files: Mapping[str, File], scratch: Path) -> dict[str, File]:
        """Those of the files that have other line ends on Linux, as they are there, by name."""
        if not self.converts_line_ends:
            return {}
        attributes, undone, edited = self._attributes(files), {}, {}
        with Spool(scratch) as spool:
            for name, file in files.items():
                if not self._may_convert(attributes[name]) or _is_data(file, attributes[name]):
                    continue
                if (content := self._undone(name, file.read(), attributes[name])) is None:
                    edited[name] = file
                elif len(content) != file.size:
                    undone[name] = spool.add(content, file.executable)
            for name, blob in self._blobs(edited).items():
                content = self._undone_given(blob, name, edited[name].read(), attributes[name])
                undone[name] = spool.add(content, edited[name].executable)
        return undone

    def as_on_linux(self, name: str, content: bytes) -> bytes:
        """Like `undo_line_ends`, for the content of one file."""
        if not (self.converts_line_ends and b"\r" in content):
            return content
        attributes = self._attributes([name])[name]
        if not self._may_convert(attributes):
            return content
        if (undone := self._undone(name, content, attributes)) is not None:
            return undone
        return self._undone_given(self._blobs([name])[name], name, content, attributes)

    def as_on_disk(self, name: str, content: bytes, present: bytes) -> bytes:
        """What to write in place of `present`, so that `as_on_linux` gives `content`.

        A file keeps the line ends that it has. A new one gets those of a checkout.
        """
        if not self.converts_line_ends or b"\r\n" in content:
            return content
        if b"\n" in present:
            wants_crlf = self.as_on_linux(name, present) != present
        else:
            wants_crlf = self._writes_crlf and not self._attributes([name])[name].eol
        if wants_crlf and self.as_on_linux(name, with_crlf(content)) == content:
            return with_crlf(content)
        return content

    def _may_convert(self, attributes: Attributes) -> bool:
        if attributes.text == "unset" or attributes.eol == "crlf" or attributes.filter == "lfs":
            return False
        return self._converts_all or attributes.text is not None

    def _undone(self, name: str, content: bytes, attributes: Attributes) -> bytes | None:
        """The content as on Linux, or None if only the file's blob can tell."""
        staged = self.index.get(name)
        if attributes.has_encoding:
            return (staged and self._checked_out_again(name, content)) or content
        if b"\r\n" not in content:
            return content
        plain = with_lf(content)
        for form in (plain, content):
            if staged and git_object_id("blob", len(form), [form]) == staged.blob:
                return form
        # Line ends are converted before a filter runs, so its own may be anything.
        if attributes.filter or (attributes.text != "set" and looks_binary(content)):
            return content
        return None if staged else plain

    def _undone_given(
        self, blob: bytes, name: str, content: bytes, attributes: Attributes
    ) -> bytes:
        """The content as on Linux, for a file that is edited or has mixed line ends in Git."""
        if b"\r\n" not in blob:
            return with_lf(content)
        if attributes.text == "set":
            return self._checked_out_again(name, content) or content
        if looks_binary(blob):
            return self._checked_out_again(name, content) or with_lf(content)
        return content  # Git leaves a text that it stores with CRLF

    def _checked_out_again(self, name: str, content: bytes) -> bytes | None:
        """What Git checks out on Linux, or None if `content` is not what it checks out here."""
        asked = ("cat-file", "--filters", f"--path={name}", self.index[name].blob)
        if git(self.top, *asked, offline=True) != content:
            return None
        return git(self.top, *_AS_ON_LINUX, *asked, offline=True)

    def _attributes(self, names: Collection[str]) -> dict[str, Attributes]:
        asked = os.fsencode("".join(f"{name}\0" for name in names))
        listed = git(self.top, "check-attr", "-z", "--stdin", *ATTRIBUTES, stdin=asked)
        values, count = decode_names(listed).split("\0")[2::3], len(ATTRIBUTES)
        attributes = {}
        for number, name in enumerate(names):
            own = values[number * count : (number + 1) * count]
            attributes[name] = Attributes.of(dict(zip(ATTRIBUTES, own, strict=True)))
        return attributes

    def _blobs(self, names: Collection[str]) -> dict[str, bytes]:
        """The staged content of each file. It is empty if a partial clone lacks it."""
        if not names:
            return {}
        asked = "".join(f"{self.index[name].blob}\n" for name in names).encode()
        stream = io.BytesIO(git(self.top, "cat-file", "--batch", stdin=asked, offline=True))
        blobs = dict.fromkeys(names, b"")
        for name in names:
            if (size := stream.readline().split()[-1]).isdigit():
                blobs[name] = stream.read(int(size) + 1)[:-1]
        return blobs


def _is_data(file: File, attributes: Attributes) -> bool:
    """Whether a large file's start shows that Git does not convert it, so it need not be read."""
    is_guessed = attributes.text != "set" and not attributes.has_encoding
    return is_guessed and file.size > CHUNK and b"\0" in next(file.chunks())


def work_tree(folder: str | Path) -> tuple[Path, str] | None:
    """The top of the work tree that `folder` lies in, and the start of its files' paths there."""
    real = Path(folder).resolve()
    top = repository_top(real)
    if top is None:
        return None
    return top, "".join(f"{part}/" for part in real.relative_to(top).parts)


def tracked_folder(top: Path, start: str) -> str:
    """The `start` that `work_tree` gives, as the index spells it."""
    return f"{WorkTree(top).spelled(start[:-1])}/" if start else ""
