"""Read the file that a plan names in `pins`, as data. The tools that wrote it are never run.

It is a lock of uv, Poetry or PDM, a `pylock.toml`, or a requirements or constraints file of pip.
"""

import hashlib
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import canonical
from samerun.core.plan.requirements import standard_spelling, without_extras
from samerun.errors import BadFile, SamerunError
from samerun.project.plan import Project
from samerun.store.atomic import read_at_most

LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
MAX_PINS_BYTES = 32 * 2**20
MAX_INCLUDED_FILES = 200

Table = dict[str, Any]

_GIT, _FOLDER, _URL = "a Git repository", "a local path", "a URL"
# The keys, and Poetry's types, that stand for something other than an index.
_SOURCES = {
    **dict.fromkeys(["git", "vcs"], _GIT),
    **dict.fromkeys(["directory", "editable", "virtual", "path", "file"], _FOLDER),
    **dict.fromkeys(["url", "archive"], _URL),
}
_HASH = re.compile(r"--hash[\s=]+(\S+)")
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(.+)")
_LOCATION = re.compile(r"-e|--editable|[./~]|[\w+]+:|[^\s;]*(/|\.whl$|\.tar\.gz$|\.zip$)")
_NAME_AT_URL = re.compile(r"[\w.-]+(\[[^]]*\])?@\s*[\w+]+:")


@dataclass(frozen=True)
class Pin:
    """One entry of a lock or constraints file: the versions and hashes that it asks for."""

    name: str  # normalised
    bounds: str = ""  # such as "==1.2"
    marker: str = ""
    hashes: tuple[str, ...] = ()  # as "sha256:...". If there are any, a file must have one of them
    source: str = ""  # such as "a Git repository", if it is no release on an index

    def allows(self, version: Version) -> bool:
        return SpecifierSet(self.bounds).contains(version, prereleases=True)


@dataclass(frozen=True)
class Pins:
    """The entries of the file that a plan names in `pins`."""

    file: str
    entries: tuple[Pin, ...]
    is_lock: bool  # a lock's entries for one project are alternatives, and constraints all hold

    def digest(self) -> str:
        """A hash of what the file asks for. Its comments, layout and addresses do not count."""
        return digest_of(canonical(sorted(map(astuple, set(self.entries)))))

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
    path = folder / file
    if path.suffix.lower() in (".lock", ".toml"):
        text = _text(path)
        # Rye's requirements.lock is in pip's format.
        if path.suffix.lower() == ".toml" or "requirements" not in path.stem.lower():
            return Pins(file, tuple(_lock_entries(path, text)), is_lock=True)
    return Pins(file, tuple(_requirement_entries(path)), is_lock=False)


class Include(NamedTuple):
    """What a line such as `-r base.txt` refers to."""

    file: str
    is_constraints: bool


def logical_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line's number and text, without comments, and joined where it ends in a backslash."""
    parts = []
    for number, line in enumerate([*lines, ""], 1):
        line = re.split(r"(?:^|\s)#", line)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield number - len(parts) + 1, "".join(parts).strip()
            parts = []


def include_in(line: str) -> Include | None:
    found = _INCLUDE.fullmatch(line)
    return Include(found[2].strip("\"'"), found[1] in ("-c", "--constraint")) if found else None


def is_location(line: str) -> bool:
    """Whether the line gives a path or a URL in place of a project's name."""
    return bool(_LOCATION.match(line) and not _NAME_AT_URL.match(line))


def without_options(line: str) -> str:
    """A requirement without what follows it for pip, such as `--hash`."""
    return re.split(r"\s--", line)[0]


def _unusable(path: Path, cause: str) -> SamerunError:
    return BadFile(
        path,
        f" cannot be used as `pins`: {cause}.",
        "Fix it, or name a uv.lock, pylock.toml, poetry.lock, pdm.lock or requirements file.",
    )


def _text(path: Path) -> str:
    if not os.path.isfile(path):
        raise _unusable(path, "there is no such file")
    data = read_at_most(path, MAX_PINS_BYTES + 1)
    if len(data) > MAX_PINS_BYTES:
        raise _unusable(path, "it is larger than 32 MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadFile(path, " is not UTF-8 text.", "Save it as UTF-8.") from None


def _lock_entries(path: Path, text: str) -> Iterator[Pin]:
    try:
        lock = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise _unusable(path, f"it is not valid TOML ({error})") from None
    if lock.keys().isdisjoint(("package", "packages")) or "project" in lock:
        raise _unusable(path, "it lists no locked packages")
    for key, known in (("version", "1"), ("lock-version", "1")):  # uv's, and pylock.toml's
        if str(lock.get(key, known)).partition(".")[0] != known:
            raise _unusable(path, f"samerun does not know its {key} {lock[key]}")
    try:
        old_files = lock.get("metadata", {}).get("files", {})  # where Poetry 1.2 had the hashes
        files = {canonicalize_name(name): listed for name, listed in old_files.items()}
        for package in lock["package" if "package" in lock else "packages"]:
            yield _lock_entry(package, files)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise _unusable(path, "a package has no valid name, version, marker or hash") from None


def _lock_entry(package: Table, old_files: dict[Any, list[Table]]) -> Pin:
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
        return Pin(name, marker=marker, source=kind)
    return Pin(name, f"=={Version(package['version'])}", marker, _hashes(hashes))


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


def _requirement_entries(first: Path) -> Iterator[Pin]:
    paths = [first]
    seen = {first.resolve()}
    for path in paths:  # grows as it goes
        # A line may hold a password, so errors never quote one.
        for number, line in logical_lines(_text(path).splitlines()):
            if found := include_in(line):
                included = path.parent / found.file
                if "://" in line or not os.path.isfile(included):
                    raise _unusable(path, f"line {number} includes something that is not a file")
                if included.resolve() not in seen:
                    seen.add(included.resolve())
                    paths.append(included)
            elif is_location(line):
                if name := _name_in(line):
                    yield Pin(name, source=_source_of(line))
            elif line and not line.startswith("-"):
                try:
                    yield _requirement_entry(line)
                except (InvalidRequirement, ValueError, RecursionError):
                    raise _unusable(path, f"line {number} is not a valid requirement") from None
        if len(paths) > MAX_INCLUDED_FILES:
            raise _unusable(first, f"it includes more than {MAX_INCLUDED_FILES} files")


def _requirement_entry(line: str) -> Pin:
    text = without_options(line)
    requirement = Requirement(text)
    name = canonicalize_name(requirement.name)
    if requirement.url:
        return Pin(name, marker=str(requirement.marker or ""), source=_source_of(requirement.url))
    spelled, _, marker = standard_spelling(text).partition("; ")
    bounds = re.sub(r"^[\w.-]+(\[.*\])?", "", spelled)
    return Pin(name, bounds, without_extras(marker), _hashes(_HASH.findall(line)))


def _name_in(location: str) -> str:
    """The project that a line with only a path or URL seems to be of, or "" for a line like `.`."""
    if found := re.search(r"egg=([\w.-]+)|([\w.]+)-\d[^/]*\.(?:whl|tar\.gz|zip)", location):
        return canonicalize_name(found[1] or found[2])
    location = re.sub(r"^(-e|--editable)[\s=]*|/archive/.*", "", location).split(" ")[0]
    last = re.split(r"[@#\[;]", location.rstrip("/").rpartition("/")[2])[0]
    return canonicalize_name(last.removesuffix(".git").strip("."))


def _source_of(location: str) -> str:
    return _GIT if "git+" in location else _URL if "http" in location else _FOLDER
