"""Read the packages that a lock or a requirements file lists, for `audit --pins`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, is_normalized_name
from packaging.version import InvalidVersion, Version

from samerun.core.formats import bundle_paths
from samerun.core.formats.document import Malformed, NewerFormat, parse, parse_json
from samerun.core.formats.locks import ImageLock, Package, SnapshotLock
from samerun.errors import BadFile, SamerunError
from samerun.fetch.pip_settings import pip_mirror
from samerun.lock.indexes import is_public_index
from samerun.project.asked import INDEX_OPTION
from samerun.project.pins import Pin, is_lock_file, lock_entries, pin_of
from samerun.project.places import index_place, place_at, plain_address
from samerun.project.requirement_files import (
    Line,
    bare_location,
    is_location,
    lines_of,
    text_of,
    without_options,
)

# pip's options that neither add a package nor say where packages come from.
_OTHER_OPTION = re.compile(
    r"--(pre|all-releases|only-final|(no|only|prefer)-binary|no-index|(no-)?require-hashes"
    r"|trusted-host|use-feature)([\s=].*)?"
)


class Entry(NamedTuple):
    """One package as a file lists it."""

    name: str  # normalised
    version: Version | None = None
    hashes: tuple[str, ...] = ()
    obstacle: str | None = None  # why it cannot be audited
    other_index: str | None = None  # where it may come from, if samerun does not look there


def read_entries(path: Path) -> list[Entry]:
    """The packages of a lock, a requirements file or a folder of samerun's locks.

    Local projects are left out, since they are not published files.
    """
    if os.path.isdir(path):
        return _in_own_folder(path)
    if path.suffix.lower() == ".json":
        return _in_own_lock(path)
    if is_lock_file(path):
        return _in_lock(path)
    return _in_requirements(path)


def unusable(path: Path, cause: str) -> SamerunError:
    return BadFile(
        path,
        f" cannot be used with --pins: {cause}.",
        "Fix it, or name a requirements file, a uv.lock, pylock.toml, poetry.lock or pdm.lock, "
        "or the folder samerun.lock.",
    )


def only_version(bounds: SpecifierSet) -> Version | None:
    """The one version that `bounds` pins, if it pins one."""
    for bound in bounds:
        if bound.operator in ("==", "==="):
            with suppress(InvalidVersion):  # a wildcard
                version = Version(bound.version)
                return version if bounds.contains(version, prereleases=True) else None
    return None


def _in_lock(path: Path) -> list[Entry]:
    pins = list(lock_entries(path, text_of(path, unusable), unusable))
    others = set()
    for index in {pin.index for pin in pins if pin.index}:
        try:
            if not _is_searched(index, path, is_only=True):
                others.add(index)
        except ValueError:
            raise unusable(path, "a package's index has no valid address") from None
    entries = []
    for pin in pins:
        if not _is_local_project(pin):
            entries.append(_entry(pin, pin.index if pin.index in others else None))
    return entries


def _in_requirements(path: Path) -> list[Entry]:
    pins, other_index = [], None
    for line in lines_of(path, unusable):
        try:
            if line.text.startswith("-") and not line.text.startswith(("-e", "--editable")):
                # pip applies an index to every line of every file.
                other_index = _other_index(line) or other_index
                continue
            pin = _pin_in(line)
        except (ValueError, RecursionError):
            raise unusable(line.file, f"line {line.number} is not a valid requirement") from None
        # A constraint installs nothing. One that pins a version is likely to be in use.
        if pin and not _is_local_project(pin) and not (line.is_constraint and _is_loose(pin)):
            pins.append(pin)
    settled = {(pin.name, pin.marker) for pin in pins if not _is_loose(pin)}
    entries = []
    for pin in pins:
        if not _is_loose(pin) or settled.isdisjoint([(pin.name, ""), (pin.name, pin.marker)]):
            entries.append(_entry(pin, other_index))
    return entries


def _other_index(line: Line) -> str | None:
    """An index in a line of options where an audit does not look."""
    found = None
    for text in map(str.strip, re.split(r"\s(?=-)", line.text)):
        if option := INDEX_OPTION.fullmatch(text):
            address, is_only = option[2].strip("\"'"), option[1] in ("-i", "--index-url")
            if not _is_searched(address, line.file, is_only):
                found = address
        elif not _OTHER_OPTION.fullmatch(text):  # pip may take packages from it
            raise unusable(
                line.file,
                f"line {line.number} has an option that is unknown or abbreviated, or a -r, -c or "
                "-e that needs a line of its own",
            )
    return found


def _pin_in(line: Line) -> Pin | None:
    """The line's pin. An address that shows no package's name is called by its line."""
    pin, text = pin_of(line, Path.cwd()), without_options(line.text)
    if is_location(text) and not (pin and is_normalized_name(pin.name)):
        place = place_at(bare_location(text)[0], Path.cwd(), line.file)
        return Pin(f"{line.file.name}:{line.number}", source="an address", place=place)
    return pin


def _is_local_project(pin: Pin) -> bool:
    return pin.place is not None and pin.place.kind == "folder" and not _has_variable(pin)


def _has_variable(pin: Pin) -> bool:
    """Whether pip would fill in a variable, which can turn a seeming path into any address."""
    return pin.place is not None and pin.place.kind == "folder" and "${" in pin.place.address


def _is_loose(pin: Pin) -> bool:
    return not pin.source and only_version(SpecifierSet(pin.bounds)) is None


def _entry(pin: Pin, other_index: str | None) -> Entry:
    version = only_version(SpecifierSet(pin.bounds))
    if _has_variable(pin):
        return Entry(pin.name, obstacle="a variable says where it comes from")
    if pin.source or pin.is_from_url:
        source = pin.source or "a URL"
        return Entry(pin.name, version, obstacle=f"it comes from {source}, not from an index")
    if version is None:
        return Entry(pin.name, obstacle="the file pins no single version of it")
    return Entry(pin.name, version, pin.hashes, other_index=other_index)


def _is_searched(address: str, file: Path, is_only: bool) -> bool:
    """Whether an audit finds packages where `file` does. Raises ValueError for a bad address.

    `is_only` says that the file takes them from no other index.
    """
    address = plain_address(index_place(address, file).address)
    if is_public_index(address):  # the user's mirrors stand in for it
        return True
    mirror = pip_mirror()
    searched = {plain_address(url) for url in (*mirror.urls, *mirror.find_links)}
    return searched == {address} if is_only else address in searched


def _in_own_folder(folder: Path) -> list[Entry]:
    files = []
    for pattern in bundle_paths.locks("*"):
        files += sorted(folder.glob(pattern))
    if not files:
        raise unusable(folder, "it is a folder without locks of samerun")
    entries = []
    for file in files:
        entries += _in_own_lock(file)
    return entries


def _in_own_lock(path: Path) -> list[Entry]:
    entries = []
    try:
        for package in _locked_packages(text_of(path, unusable).encode()):
            if package.origin == "pypi":
                name, hashes = canonicalize_name(package.name), (f"sha256:{package.sha256}",)
                entries.append(Entry(name, Version(package.version), hashes))
    except NewerFormat as error:
        raise BadFile(path, f" cannot be read: {error}.", "Upgrade samerun.") from None
    except Malformed as error:
        raise unusable(path, str(error)) from None
    except InvalidVersion:
        raise unusable(path, "a package has no valid version") from None
    return entries


def _locked_packages(data: bytes) -> Iterator[Package]:
    """Every archive of an image lock or a snapshot lock."""
    match parse_json(data):
        case {"images": _}:
            for image in parse(ImageLock, data).images:
                for spec in image.spec.with_builders():
                    yield from spec.packages()
        case {"snapshots": _}:
            for snapshot in parse(SnapshotLock, data).snapshots.values():
                for source in snapshot.sources:
                    if source.archive:
                        yield source.archive
        case _:
            raise Malformed("it is not one of samerun's locks")
