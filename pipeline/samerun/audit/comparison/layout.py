"""Read a wheel's name and folders, and refuse a wheel that installers could lay out in two ways."""

from __future__ import annotations

import itertools
import math
import re
from typing import NamedTuple

from samerun.audit.comparison import limits, paths
from samerun.audit.comparison.archives import Archive, Contents, read_archive
from samerun.audit.comparison.members import Member
from samerun.audit.comparison.spelling import canonical_release
from samerun.errors import Malformed

# No path in an archive starts with a slash, so these stand for a wheel's own two folders.
INFO, DATA = "/dist-info/", "/data/"
MAX_TAGS = 32  # More are compared as they are written.

_FILE_NAME = re.compile(r"([^-]+-[^-]+)(?:-([0-9][^-]*))?-([^-]+-[^-]+-[^-]+)\.whl")
_SCHEMES = ("purelib", "platlib", "scripts", "headers", "data")
_SITE_PACKAGES = re.compile(r"(?:purelib|platlib|data/lib(?:64)?(?:/[^/]+)?/site-packages)/", re.I)
_SCRIPTS = re.compile(r"(?:scripts|data/bin|data/scripts)/", re.I)


class WheelName(NamedTuple):
    """What a wheel's file name means."""

    release: tuple[str, str]
    build: str | None
    tags: frozenset[str]

    @property
    def is_pure(self) -> bool:
        return any(tag.endswith(("-any", ".any")) for tag in self.tags)


class Wheel(NamedTuple):
    """A wheel that has been read."""

    name: WheelName
    contents: Contents
    info_folder: str
    paths: dict[str, str]  # each member's path, by a key that starts with INFO or DATA if it can

    def member(self, key: str) -> Member:
        return self.contents.members[self.paths[key]]

    def read(self, key: str) -> bytes | None:
        """A file's bytes, or None if it is too large for metadata."""
        path = self.paths[key]
        return self.contents.read([path], limits.MAX_METADATA_BYTES).get(path)

    def key_of(self, path: str) -> str:
        """A path without the spelling of the wheel's own folders."""
        top, _, rest = path.partition("/")
        if top == self.info_folder:
            return INFO + rest
        if top == self.info_folder.removesuffix("dist-info") + "data":
            return DATA + rest
        return path


def read_wheel(archive: Archive) -> Wheel:
    """Read a wheel. It raises what `read_archive` does."""
    contents = read_archive(archive)
    name = _read_name(archive.name)
    wheel = Wheel(name, contents, _find_info_folder(contents, name), {})
    for path in contents.members:
        wheel.paths[wheel.key_of(path)] = path
    for required in ("METADATA", "WHEEL", "RECORD"):
        if INFO + required not in wheel.paths:
            raise Malformed(f"it has no {required} file")
    _check_data_folder(wheel)
    _check_destinations(wheel)
    return wheel


def expand_tag(tag: str) -> frozenset[str]:
    """The single tags in one such as `py2.py3-none-any`."""
    choices = [part.split(".") for part in tag.split("-")]
    if len(choices) != 3 or math.prod(map(len, choices)) > MAX_TAGS:
        return frozenset([tag])
    return frozenset(map("-".join, itertools.product(*choices)))


def _read_name(file_name: str) -> WheelName:
    match = _FILE_NAME.fullmatch(file_name)
    if match is None:
        raise Malformed("its file name is not that of a wheel")
    return WheelName(canonical_release(match[1]), match[2], expand_tag(match[3]))


def _find_info_folder(contents: Contents, name: WheelName) -> str:
    tops = {path.partition("/")[0] for path in [*contents.members, *contents.folders]}
    found = [top for top in tops if paths.folded(top).endswith(".dist-info")]
    if len(found) != 1:
        raise Malformed(f"it has {len(found)} .dist-info folders, and not one")
    # importlib.metadata takes all before the first hyphen for the project's name.
    stem = found[0].removesuffix(".dist-info")
    if stem.count("-") != 1 or canonical_release(stem) != name.release:
        raise Malformed(f"its folder {found[0]!r} names another release than its file name")
    return found[0]


def _check_data_folder(wheel: Wheel) -> None:
    """Refuse a .data folder that only some installers spread.

    pip takes any, uv the one that is named like .dist-info, and `installer` goes by the file name.
    """
    by_file_name = "-".join(wheel.contents.archive.name.split("-")[:2]) + ".data"
    for key, path in wheel.paths.items():
        top, slash, _ = path.partition("/")
        is_known_to_all = top == by_file_name and key.startswith(DATA)
        if slash and top.endswith(".data") and not is_known_to_all:
            raise Malformed(f"installers disagree on whether {top!r} is its .data folder")


def _check_destinations(wheel: Wheel) -> None:
    """Refuse files of the .data folder that land on other files, or among the metadata."""
    taken: dict[str, str] = {}
    for key, path in sorted(wheel.paths.items()):
        destination = _destination(key, path)
        top = paths.folded(destination).partition("/")[0]
        if key.startswith(DATA) and top.endswith(".dist-info"):
            raise Malformed(f"{path!r} is installed into a .dist-info folder")
        other = taken.setdefault(paths.folded(destination), path)
        # Names that collide within the archive are judged against the rebuild.
        if paths.folded(other) != paths.folded(path):
            raise Malformed(f"{other!r} and {path!r} are installed over each other")


def _destination(key: str, path: str) -> str:
    """Where a file is installed: relative to site-packages, or else in a folder with a slash."""
    if not key.startswith(DATA):
        return path
    below = key.removeprefix(DATA)
    if below.partition("/")[0] not in _SCHEMES or "/" not in below:
        raise Malformed(f"{path!r} is in no folder that installers know")
    if match := _SITE_PACKAGES.match(below):
        return below[match.end() :]
    if match := _SCRIPTS.match(below):
        return f"/scripts/{below[match.end() :]}"
    return f"/{below}"
