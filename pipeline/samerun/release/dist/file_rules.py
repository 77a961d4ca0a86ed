"""PyPI's rules for a file's name and contents, after Warehouse's `forklift/legacy.py`."""

import configparser
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.metadata import RawMetadata
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from samerun.release.dist.archive import Archive
from samerun.release.dist.faults import Fault
from samerun.release.dist.metadata_rules import MEND, read_metadata, version_of

_DEFAULT_SIZE_LIMIT = 100 * 2**20
_MOST_COMPRESSION = 50  # times, for a wheel that unpacks to more than the next
_ANY_COMPRESSION_UP_TO = 64 * 2**20
# PyPI also lists each family's machines and releases. Those lists grow, so they are left to it.
_PLATFORM = re.compile(
    r"any|win32|win_\w+|linux_armv[67]l|(manylinux|musllinux_|ios_|android_|pyemscripten_)\w+"
    r"|macosx_(10_\d+|\d+_0)_\w+"
)
_SCRIPT_NAME = re.compile(r"[\w.-]+")
_NEWER_BACK_END = (
    "Build it again with a newer back end. For what samerun builds, `samerun lock --update` locks "
    "the newest."
)


@dataclass(frozen=True)
class Review:
    """What PyPI would say of one file. The project and version are None if it names none."""

    project: str | None
    version: Version | None
    faults: list[Fault]
    warnings: list[str]


def review(archive: Archive, repair_step: str) -> Review:
    """Hold a file to the rules. `repair_step` says how a `linux_*` wheel gets a better tag."""
    faults = list(_wheel(archive, repair_step) if archive.is_wheel else _sdist(archive))
    if archive.metadata_path not in archive.texts:
        faults.append(Fault(f"it lacks {archive.metadata_path}", _NEWER_BACK_END))
        return Review(None, None, faults, [])
    fields, metadata_faults = read_metadata(archive.texts[archive.metadata_path])
    faults += [*metadata_faults, *_license_files(archive, fields)]
    project, version = canonicalize_name(fields.get("name", "")), version_of(fields)
    if project and version:
        faults += _file_name(archive, project, version)
    warnings = []
    if archive.size > _DEFAULT_SIZE_LIMIT:
        warnings.append(
            f"{archive.name} has {archive.size / 2**20:,.1f} MiB. PyPI takes at most "
            f"{_DEFAULT_SIZE_LIMIT >> 20} MiB, unless you have asked it for a higher limit."
        )
    return Review(project or None, version, faults, warnings)


def _file_name(archive: Archive, project: str, version: Version) -> Iterator[Fault]:
    start = f"{project.replace('-', '_')}-{version}"
    if not archive.is_wheel:
        if archive.name != f"{start}.tar.gz":
            yield Fault(f"by its metadata, its name must be {start}.tar.gz", _NEWER_BACK_END)
        return
    try:
        named_version = parse_wheel_filename(archive.name)[1]
    except InvalidWheelFilename:
        return  # reported with its tags
    if named_version != version or archive.name.partition("-")[0] != start.partition("-")[0]:
        yield Fault(f"by its metadata, its name must start with {start}-", _NEWER_BACK_END)


def _license_files(archive: Archive, fields: RawMetadata) -> Iterator[Fault]:
    folder = f"{archive.metadata_folder}/licenses" if archive.is_wheel else archive.metadata_folder
    for path in fields.get("license_files", []):
        if f"{folder}/{path}" not in archive.hashes:
            yield Fault(
                f"its metadata names the licence file {path}, but it lacks {folder}/{path}",
                "Make the back end pack that file, or remove it from `license-files`.",
            )


def _sdist(archive: Archive) -> Iterator[Fault]:
    if any(not path.startswith(f"{archive.metadata_folder}/") for path in archive.hashes):
        yield Fault("its files do not all lie in one top folder", _NEWER_BACK_END)


def _wheel(archive: Archive, repair_step: str) -> Iterator[Fault]:
    yield from _platforms(archive.name, repair_step)
    for name in ("WHEEL", "RECORD"):
        if f"{archive.metadata_folder}/{name}" not in archive.hashes:
            yield Fault(f"it lacks {archive.metadata_folder}/{name}", _NEWER_BACK_END)
    if archive.compressions - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        yield Fault("it uses a compression other than deflate", "Pack it with deflate.")
    if archive.unpacked_size > max(_ANY_COMPRESSION_UP_TO, _MOST_COMPRESSION * archive.size):
        cause = f"it unpacks to more than {_MOST_COMPRESSION} times its size, like a ZIP bomb"
        yield Fault(cause, "Compress the large files themselves, or leave them out.")
    if entry_points := archive.texts.get(f"{archive.metadata_folder}/entry_points.txt"):
        yield from _entry_points(entry_points)


def _platforms(name: str, repair_step: str) -> Iterator[Fault]:
    try:
        tags = parse_wheel_filename(name)[3]
    except InvalidWheelFilename:
        yield Fault("that is not a wheel's name", "Give it the name that its build gave it.")
        return
    for platform in sorted({tag.platform for tag in tags}):
        if _PLATFORM.fullmatch(platform):
            continue
        step = "Leave that wheel out, since PyPI takes none for its platform."
        if platform.startswith("linux_"):
            step = repair_step
        elif platform.startswith("macosx_"):
            step = "From macOS 11 on, set MACOSX_DEPLOYMENT_TARGET to a version that ends in .0."
        yield Fault(f"it has the platform tag {platform}", step)


def _entry_points(content: bytes) -> Iterator[Fault]:
    parser = configparser.ConfigParser(delimiters=("=",))
    parser.optionxform = str  # type: ignore[assignment,method-assign]  # names keep their case
    try:
        parser.read_string(content.decode(), "entry_points.txt")
    except (configparser.Error, UnicodeError) as error:
        yield Fault(f"its entry points are malformed: {' '.join(str(error).split())}", MEND)
        return
    for section in filter(parser.has_section, ("console_scripts", "gui_scripts")):
        for name in parser[section]:
            if not _SCRIPT_NAME.fullmatch(name):
                step = "Name scripts with letters, digits, `_`, `.` and `-` only."
                yield Fault(f"it has a script named {name!r}", step)
