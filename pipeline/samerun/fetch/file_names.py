"""Read a package's release from its file name, and check that a lock's entries say the same.

Reports show an entry's `name` and `version`, and an index is asked for its file. If the two could
differ, a report would name a real release while another one was looked up.
"""

import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from samerun.core.formats.locks import ImageSpec, Package, Source
from samerun.core.plan.releases import parse_sdist_name
from samerun.sources.cargo_workspaces import CRATE_NAME, CRATE_VERSION

_CONDA_FILE = re.compile(r"(.+)-([^-]+)-([^-]+)\.(conda|tar\.bz2)")
_CRATE_FILE = re.compile(rf"({CRATE_NAME})-({CRATE_VERSION})\.crate")


class FileIdentity(NamedTuple):
    """What a file name says, without its spelling: `A_b-1.0.zip` equals `a-b-1.0.0.zip`."""

    release: tuple[str, Hashable]  # the project and its version
    form: Hashable  # which file of that release: a wheel's tags, a conda build, an sdist's ending


def identify(origin: str, file: str) -> FileIdentity | None:
    """The identity of a file on a channel, an index or a registry. None if it is no package."""
    if origin == "cargo":
        found = _CRATE_FILE.fullmatch(file)
        # A registry has one file for a version, whatever follows its `+`.
        return FileIdentity((found[1], found[2].partition("+")[0]), found[2]) if found else None
    if origin == "conda":
        found = _CONDA_FILE.fullmatch(file)
        if not found:
            return None
        return FileIdentity((found[1].lower(), _conda_version(found[2])), found.group(3, 4))
    try:
        if file.endswith(".whl"):
            name, version, build, tags = parse_wheel_filename(file)
            return FileIdentity((name, version), (build, tags))
        return FileIdentity(parse_sdist_name(file), file.rpartition(".")[2])
    except ValueError:
        return None


def misnamed_in_image(spec: ImageSpec) -> Iterator[tuple[Package, str]]:
    """Yield each entry of an image that is not what its place or its file says, with the cause."""
    for package in spec.conda:
        if package.origin != "conda" or package.subdir not in (spec.platform, "noarch"):
            yield package, f"it is not locked as a conda package for {spec.platform}"
    for package in (*spec.wheels, *(spec.auditwheel or ())):
        if package.origin != "pypi" or not package.is_wheel:
            yield package, "it is installed as a wheel, but not locked as a wheel from an index"
    for package in spec.crates or ():
        if package.origin != "cargo":
            yield package, "it is used as a crate, but not locked as one"
    for dependency in spec.sdists:
        package, git = dependency.sdist, dependency.git
        if git:
            if (package.origin, package.file) != ("git", commit_file(git.commit, package.sha256)):
                yield package, f"it is not named after the commit {git.commit}"
        elif package.origin != "pypi" or package.is_wheel:
            yield package, "it is built as an sdist, but not locked as an sdist from an index"
    for package in spec.packages():
        if package.origin != "git" and not names_its_release(package):
            yield package, f"the lock calls it {package.name} {package.version}"


def names_its_release(package: Package) -> bool:
    """Whether the entry's `name` and `version` are those in its file name, however spelled."""
    identity = identify(package.origin, package.file)
    if package.origin == "cargo":
        found = _CRATE_FILE.fullmatch(package.file)
        return found is not None and found.groups() == (package.name, package.version)
    try:
        stated = (
            (package.name.lower(), _conda_version(package.version))
            if package.origin == "conda"
            else (canonicalize_name(package.name), Version(package.version))
        )
    except ValueError:
        return False
    return identity is not None and identity.release == stated


def names_its_commit(source: Source) -> bool:
    """Whether a git snapshot's archive is named after its commit, and so after no release."""
    if (archive := source.archive) is None:
        return False
    commit = source.commit or ""
    expected = ("commit", commit, commit_file(commit, archive.sha256))
    return (archive.name, archive.version, archive.file) == expected


def commit_file(commit: str, sha256: str) -> str:
    """The file name that a lock gives the archive of a commit."""
    return f"{commit[:12]}-{sha256[:12]}.tar"


def _conda_version(version: str) -> Hashable:
    """A value that is equal for versions which conda takes as one, such as 1.01 and 1_1.0."""

    def parts(text: str) -> tuple[Hashable, ...]:
        # A part that starts with a letter has a 0 before it, and zeros at the end do not count.
        found: list[Hashable] = []
        for part in re.split(r"[._]", text):
            pieces = re.findall(r"[0-9]+|[^0-9]+", f"0{part}")
            found.append(_trimmed([piece.lstrip("0") for piece in pieces]))
        return _trimmed(found)

    epoch, _, rest = version.lower().rpartition("!")
    public, _, local = rest.partition("+")
    return parts(epoch), parts(public), parts(local)


def _trimmed(parts: list[Hashable]) -> tuple[Hashable, ...]:
    while parts and not parts[-1]:
        parts.pop()
    return tuple(parts)
