"""Read the file that a plan names in `pins`, as data. The tools that wrote it are never run.

It is a lock of uv, Poetry or PDM, a `pylock.toml`, or a requirements or constraints file of pip.
"""

import hashlib
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import canonical
from samerun.core.plan.requirements import standard_spelling, without_extras
from samerun.errors import BadFile, SamerunError
from samerun.host.paths import off_shares
from samerun.project.places import Place, folder_place, git_place, name_in, place_at
from samerun.project.plan import Project
from samerun.project.requirement_files import (
    Line,
    Unusable,
    bare_location,
    is_location,
    lines_of,
    text_of,
    without_options,
)

LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")

Table = dict[str, Any]

_GIT, _FOLDER, _URL = "a Git repository", "a local path", "a URL"
# The keys, and Poetry's types, that stand for something other than an index.
_SOURCES = {
    **dict.fromkeys(["git", "vcs"], _GIT),
    **dict.fromkeys(["directory", "editable", "virtual", "path", "file"], _FOLDER),
    **dict.fromkeys(["url", "archive"], _URL),
}
_HASH = re.compile(r"--hash[\s=]+(\S+)")


@dataclass(frozen=True)
class Pin:
    """One entry of a lock or constraints file: the versions and hashes that it asks for."""

    name: str  # normalised
    bounds: str = ""  # such as "==1.2"
    marker: str = ""
    hashes: tuple[str, ...] = ()  # as "sha256:...". If there are any, a file must have one of them
    source: str = ""  # such as "a Git repository", if it is no release on an index
    place: Place | None = None  # where that source is
    # Where a lock found the release: the address of its index, if it gives one, or at a plain URL.
    index: str = field(default="", compare=False)
    is_from_url: bool = field(default=False, compare=False)

    def allows(self, version: Version) -> bool:
        return SpecifierSet(self.bounds).contains(version, prereleases=True)


@dataclass(frozen=True)
class Pins:
    """The entries of the file that a plan names in `pins`."""

    file: str
    entries: tuple[Pin, ...]
    is_lock: bool  # a lock's entries for one project are alternatives, and constraints all hold

    def digest(self) -> str:
        """A hash of all the entries, as image locks of formats 1 and 2 record it."""
        rows = {(pin.name, pin.bounds, pin.marker, pin.hashes, pin.source) for pin in self.entries}
        return digest_of(canonical(sorted(rows)))

    def of(self, name: str, holds: Callable[[Marker], bool]) -> list[Pin]:
        """The entries that decide the project `name`, where `holds` evaluates their markers."""
        entries = self._by_name.get(name, [])
        applying = [pin for pin in entries if not pin.marker or holds(Marker(pin.marker))]
        # A lock's marker also says when a package is installed. If we need it, its version stands.
        return applying or (entries if self.is_lock else [])

    def hashes_for(self, entries: Iterable[Pin], version: Version) -> set[str] | None:
        """The hashes that these entries give for `version`, or None if they do not allow it."""
        entries = list(entries)
        allowing = [pin for pin in entries if pin.allows(version)]
        if not allowing or (not self.is_lock and allowing != entries):
            return None
        return {digest for pin in allowing for digest in pin.hashes}

    @cached_property
    def _by_name(self) -> dict[str, list[Pin]]:
        found: dict[str, list[Pin]] = {}
        for entry in self.entries:
            found.setdefault(entry.name, []).append(entry)
        return found


def read_pins(project: Project) -> dict[str, Pins]:
    """Each file that decides versions for a snapshot of the plan, by its name in the plan."""
    plan = project.plan
    files = filter(None, (plan.resolving(name).pins for name in plan.snapshots))
    return {file: read_pins_file(project.folder, file) for file in dict.fromkeys(files)}


def read_pins_file(folder: Path, file: str) -> Pins:
    """The entries of `file`, whose path starts at `folder`."""
    path = off_shares(folder, file)
    if is_lock_file(path):
        entries = lock_entries(path, text_of(path, _unusable), _unusable)
        return Pins(file, tuple(entries), is_lock=True)
    return Pins(file, tuple(_requirement_entries(path, folder)), is_lock=False)


def is_lock_file(path: Path) -> bool:
    """Whether its name is that of a lock in TOML. Rye's requirements.lock is in pip's format."""
    suffix = path.suffix.lower()
    return suffix == ".toml" or (suffix == ".lock" and "requirements" not in path.stem.lower())


def _unusable(path: Path, cause: str) -> SamerunError:
    return BadFile(
        path,
        f" cannot be used as `pins`: {cause}.",
        "Fix it, or name a uv.lock, pylock.toml, poetry.lock, pdm.lock or requirements file.",
    )


def lock_entries(path: Path, text: str, unusable: Unusable) -> Iterator[Pin]:
    """The entries of the lock at `path`, whose text is given."""
    try:
        lock = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise unusable(path, f"it is not valid TOML ({error})") from None
    if lock.keys().isdisjoint(("package", "packages")) or "project" in lock:
        raise unusable(path, "it lists no locked packages")
    for key, known in (("version", "1"), ("lock-version", "1")):  # uv's, and pylock.toml's
        if str(lock.get(key, known)).partition(".")[0] != known:
            raise unusable(path, f"samerun does not know its {key} {lock[key]}")
    try:
        old_files = lock.get("metadata", {}).get("files", {})  # where Poetry 1.2 had the hashes
        files = {canonicalize_name(name): listed for name, listed in old_files.items()}
        for package in lock["package" if "package" in lock else "packages"]:
            yield _lock_entry(path, package, files)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise unusable(
            path, "a package has no valid name, version, source, marker or hash"
        ) from None


def _lock_entry(path: Path, package: Table, old_files: dict[Any, list[Table]]) -> Pin:
    name = canonicalize_name(package["name"], validate=True)
    source = package.get("source", {})
    # Poetry gives a `url` for an index too, so its `type` alone decides.
    keys = [source["type"]] if "type" in source else [*source, *package]
    kind = next((_SOURCES[key] for key in keys if key in _SOURCES), "")
    files = [
        *package.get("wheels", ()),
        *(package.get("files") or old_files.get(name, ())),
        *(package[key] for key in ("sdist", "archive") if key in package),
    ]
    hashes = [file["hash"] for file in files if "hash" in file]
    hashes += [f"{how}:{value}" for file in files for how, value in file.get("hashes", {}).items()]
    marker = _either(package.get("resolution-markers") or _markers(package))
    if kind and not (kind == _URL and hashes and "version" in package):
        return Pin(name, marker=marker, source=kind, place=_locked_place(path, package))
    bounds = f"=={Version(package['version'])}"
    # These are the keys of uv, of Poetry and of pylock.toml.
    index = source.get("registry") or source.get("url") or package.get("index") or ""
    return Pin(name, bounds, marker, _hashes(hashes), index=str(index), is_from_url=bool(kind))


def _locked_place(path: Path, package: Table) -> Place:
    """Where a lock takes a package from that is no release on an index."""
    source = package.get("source", package)
    below = source.get("subdirectory", "")
    match source:
        case {"type": "git", "url": url}:  # Poetry
            commit = source.get("resolved_reference", "")
            return git_place(url, path, source.get("reference", ""), commit, below)
        case {"type": "directory", "url": folder} | {"directory": {"path": folder}}:
            return folder_place(folder, path.parent, path)
        case {"vcs": {"type": "git", "url": url} as vcs}:  # pylock.toml
            rev, below = vcs.get("requested-revision", ""), vcs.get("subdirectory", "")
            return git_place(url, path, rev, vcs.get("commit-id", ""), below)
        case {"git": url, "revision": commit}:  # PDM
            return git_place(url, path, source.get("ref", ""), commit, below)
        case {"git": url}:  # uv
            parts = urlsplit(url)
            query = {key: values[0] for key, values in parse_qs(parts.query).items()}
            rev = query.get("rev") or query.get("tag") or query.get("branch", "")
            address = re.split("[?#]", url)[0]
            return git_place(address, path, rev, parts.fragment, query.get("subdirectory", ""))
    for key in ("editable", "directory", "virtual", "path"):
        if isinstance(folder := source.get(key), str):
            return folder_place(folder, path.parent, path)
    return Place("archive", "", path)


def _markers(package: Table) -> list[str]:
    found = package.get("marker") or package.get("markers") or []
    # Poetry may give one for each dependency group.
    return [found] if isinstance(found, str) else list(dict(found).values())


def _either(markers: Iterable[str]) -> str:
    """One marker that holds if any of these does. Raises ValueError if one is invalid."""
    joined = " or ".join(f"({without_extras(marker)})" for marker in markers)
    if joined:
        Marker(joined)
    return joined


def _hashes(given: Iterable[str]) -> tuple[str, ...]:
    hashes = tuple(sorted({digest.lower() for digest in given}))
    for how, _, value in (digest.partition(":") for digest in hashes):
        if how not in hashlib.algorithms_guaranteed or not re.fullmatch("[0-9a-f]+", value):
            raise ValueError("not a hash")
    return hashes


def _requirement_entries(first: Path, folder: Path) -> Iterator[Pin]:
    for line in lines_of(first, _unusable):
        try:
            if pin := pin_of(line, folder):
                yield pin
        except (ValueError, RecursionError):
            raise _unusable(line.file, f"line {line.number} is not a valid requirement") from None


def pin_of(line: Line, folder: Path) -> Pin | None:
    """What a line of a requirements file asks of one package. Raises ValueError if it is invalid.

    As for a pip that runs there, a relative path starts at `folder`.
    """
    text = without_options(line.text)
    if text.startswith("-") and not text.startswith(("-e", "--editable")):
        return None
    if is_location(text):
        location, name = bare_location(text)[0], name_in(text)
        place = place_at(location, folder, line.file)
        return Pin(name, source=_source_of(text), place=place) if name else None
    requirement = Requirement(text)
    name = canonicalize_name(requirement.name)
    if url := requirement.url:
        marker, place = str(requirement.marker or ""), place_at(url, folder, line.file)
        return Pin(name, marker=marker, source=_source_of(url), place=place)
    spelled, _, marker = standard_spelling(text).partition("; ")
    bounds = re.sub(r"^[\w.-]+(\[.*\])?", "", spelled)
    return Pin(name, bounds, without_extras(marker), _hashes(_HASH.findall(line.text)))


def _source_of(location: str) -> str:
    return _GIT if "git+" in location else _URL if "http" in location else _FOLDER
