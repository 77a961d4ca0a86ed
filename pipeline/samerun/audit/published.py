"""Find the files that the user's indexes have of a release."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from packaging.tags import Tag
from packaging.version import Version
from unearth import Link

from samerun.audit.subjects import Subject
from samerun.core.formats.locks import Package
from samerun.core.text import short_list
from samerun.errors import SamerunError
from samerun.lock.releases import IndexRelease, Releases
from samerun.lock.resolver import missing_release_advice

_SECOND_SDIST = "only one sdist of a release is held against its repository"


class PublishedWheel(NamedTuple):
    """A wheel as an index lists it."""

    link: Link
    tags: frozenset[Tag]

    @property
    def is_pure(self) -> bool:
        return all(tag.platform == "any" for tag in self.tags)

    def names_python(self, python: str) -> bool:
        """Whether a tag has this version, as `cp312` and `pp312` have "3.12"."""
        return any(tag.interpreter[2:] == python.replace(".", "") for tag in self.tags)


@dataclass(frozen=True)
class Published:
    """A release's sdist, and those of its wheels that count."""

    releases: Releases
    release: IndexRelease
    wheels: list[PublishedWheel]
    sdist: Link | None
    rivals: dict[str, str]  # other files that an installer may take, each with the reason

    @property
    def other_sdists(self) -> dict[str, str]:
        """The release's further sdists, such as a ZIP or another index's, each with the reason."""
        assert self.sdist
        audited, others = self.download(self.sdist).sha256, {}
        for link in self.release.sdists:
            if _sha256(self.releases, self.release, link) != audited:
                others[link.filename] = _SECOND_SDIST
        return others

    @property
    def pin(self) -> str:
        return f"{self.release.name}=={self.release.version}"

    def download(self, link: Link) -> Package:
        return self.releases.package(self.release, link)


def find_published(releases: Releases, subject: Subject) -> Published:
    """The subject's files. Raises if no index has the release, or the wheels that it names."""
    every, version = releases.of(subject.name), Version(subject.version)
    release = next((release for release in every if release.version == version), None)
    if release is None:
        raise SamerunError(
            f"No index has {subject.name}=={subject.version}.", missing_release_advice(every)
        )
    listed = [PublishedWheel(wheel.link, wheel.tags) for wheel in release.wheels]
    if absent := subject.wheels - {wheel.link.filename for wheel in listed}:
        raise SamerunError(
            f"No index has {min(absent)}.",
            f"That release has: {short_list(wheel.link.filename for wheel in listed) or 'none'}.",
        )
    wheels: dict[tuple[str, object], PublishedWheel] = {}
    for wheel in listed:
        is_named = not subject.wheels or wheel.link.filename in subject.wheels
        if is_named and _is_allowed(releases, release, wheel.link, subject):
            # Two indexes may list the same file.
            wheels.setdefault((wheel.link.filename, _stated_hash(wheel.link) or wheel.link), wheel)
    if other := subject.wheels - {file for file, _ in wheels}:
        raise SamerunError(
            f"Your {min(other)} is not the file of that name on the index: its hash differs.",
            "Do not trust your copy. If it is from another index, add that to pip's settings.",
        )
    if listed and not wheels:
        if any(_is_allowed(releases, release, link, subject) for link in release.sdists):
            raise SamerunError(
                f"Only the sdist of {subject.name}=={subject.version} is pinned.",
                "Audit that with --git.",
            )
        raise SamerunError(
            f"No wheel of {subject.name}=={subject.version} on the index has a pinned hash.",
            "If it was pinned against another index, add that index to pip's settings.",
        )
    # As pip does, and as the lock of the audit's plan will.
    sdists = sorted(release.sdists, key=lambda link: not link.filename.endswith(".tar.gz"))
    rivals = {}
    if not subject.wheels:
        rivals = _local_versions(releases, every, version, subject)
        rivals |= _hashes_elsewhere(releases, every, version, subject)
    return Published(releases, release, [*wheels.values()], sdists[0] if sdists else None, rivals)


def is_on_index(releases: Releases, package: Package) -> bool:
    """Whether an index has this very file."""
    for release in releases.of(package.name):
        for link in _links(release) if str(release.version) == package.version else ():
            if link.filename == package.file and _sha256(releases, release, link) == package.sha256:
                return True
    return False


def _local_versions(
    releases: Releases, every: list[IndexRelease], version: Version, subject: Subject
) -> dict[str, str]:
    """The files of releases like 1.0+cpu, which installers prefer when asked for 1.0."""
    found = {}
    for release in every:
        if release.version.local and Version(release.version.public) == version:
            for link in _links(release):
                if _is_allowed(releases, release, link, subject):
                    pin = f"{release.name}=={release.version}"
                    found[link.filename] = f"an installer would prefer it, so audit {pin}"
    return found


def _hashes_elsewhere(
    releases: Releases, every: list[IndexRelease], version: Version, subject: Subject
) -> dict[str, str]:
    """The pinned hashes of no file on the index. A lock may give an address for such a file."""
    left = set(subject.hashes)
    for release in every if left else ():
        if version in (release.version, Version(release.version.public)):
            left -= {f"sha256:{_sha256(releases, release, link)}" for link in _links(release)}
    return dict.fromkeys(sorted(left), "no wheel or sdist on the index has this pinned hash")


def _links(release: IndexRelease) -> list[Link]:
    return [*(wheel.link for wheel in release.wheels), *release.sdists]


def _sha256(releases: Releases, release: IndexRelease, link: Link) -> str:
    return _stated_hash(link) or releases.package(release, link).sha256


def upload_time(*links: Link) -> datetime | None:
    """When the last of these files was uploaded, if their index says so."""
    times = []
    for link in links:
        if link.upload_time is None:
            return None
        times.append(link.upload_time.replace(tzinfo=link.upload_time.tzinfo or UTC))
    return max(times).astimezone(UTC)


def _stated_hash(link: Link) -> str | None:
    stated = (link.hash_option or {}).get("sha256")
    return stated[0].lower() if stated else None


def _is_allowed(releases: Releases, release: IndexRelease, link: Link, subject: Subject) -> bool:
    """Whether an installer that obeys the subject's hashes may take this file."""
    return not subject.hashes or f"sha256:{_sha256(releases, release, link)}" in subject.hashes


def first_upload(release: IndexRelease) -> datetime | None:
    """When the release came out, if its index says so."""
    return min(filter(None, map(upload_time, _links(release))), default=None)
