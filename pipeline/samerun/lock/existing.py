"""Look up what the existing locks chose, so that new locks can keep those choices."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from packaging.utils import canonicalize_name

from samerun.core.formats.cells import Variant
from samerun.core.formats.document import Platform
from samerun.core.formats.locks import LockedImage, Package, SdistDependency, Source
from samerun.core.plan.locks import Locks, recorded_resolving
from samerun.core.plan.model import Resolving
from samerun.errors import SamerunError
from samerun.fetch.repacking import ACCEPT_REPACKED, SAME_FILES

_FIND_OUT = "Find out why its bytes changed. `samerun lock --update` accepts the new ones."


class ExistingLocks:
    """The choices in a plan's existing locks. Given None, it is empty and constrains nothing."""

    def __init__(self, earlier: Locks | None) -> None:
        self._lock = earlier.images if earlier else None
        self._images = earlier.images.images if earlier else []
        self._snapshots = earlier.snapshots.snapshots if earlier else {}
        self.sources = [source for locked in self._snapshots.values() for source in locked.sources]
        archives = [source.archive for source in self.sources]
        archives += _packages(self._images)
        self._files = {(archive.subdir, archive.file): archive for archive in archives if archive}

    def packages(
        self, purpose: str, variant: Variant, check: str | None, like: Resolving | None = None
    ) -> list[Package]:
        """The packages locked earlier, starting with those of the image most like this one.

        With `like`, only from images that were resolved in that way. Otherwise a new snapshot for
        the latest Django would get the release that another snapshot has asked for.
        """

        def is_comparable(image: LockedImage) -> bool:
            if not (like and self._lock):
                return True
            if image.checks and check not in image.checks:
                return False
            if variant.snapshot in image.snapshots:  # its requirements may have been edited
                before = recorded_resolving(self._lock, variant.snapshot)
                return before.is_like(like)
            return any(recorded_resolving(self._lock, name) == like for name in image.snapshots)

        ranked = sorted(
            filter(is_comparable, self._images),
            key=lambda image: (
                image.spec.platform != variant.platform,
                image.spec.python != variant.python,
                image.purpose != purpose,
                variant.snapshot not in image.snapshots,
                bool(check) != bool(image.checks),
            ),
        )
        edited = set()
        if like and self._lock and variant.snapshot in self._snapshots:
            before = recorded_resolving(self._lock, variant.snapshot).requirements
            edited = {_project_name(line) for line in {*before} ^ {*like.requirements}}
        return [package for package in _packages(ranked) if package.name not in edited]

    def only_elsewhere(self, platform: Platform) -> set[str]:
        """The packages that are locked for another platform, and not for this one."""
        if all(image.spec.platform == platform for image in self._images):
            return set()
        pending = (self._lock.pending if self._lock else None) or {}
        own = []
        for image in self._images:
            variants = {str(Variant(name, *image.target)) for name in image.snapshots}
            if image.spec.platform == platform and not variants <= pending.keys():
                own.append(image)
        names = {package.name for package in _packages(self._images)}
        return names - {package.name for package in _packages(own)}

    def had_own_build(self, variant: Variant) -> bool:
        """Whether the variant's wheel was built with its own Python, and not with an older one."""
        for image in self._images:
            is_of_snapshot = variant.snapshot in image.snapshots and not image.member
            if image.purpose == "build" and is_of_snapshot and image.target == variant[1:]:
                return not image.python
        return False

    def git_dependency(self, request: str, commit: str = "") -> SdistDependency | None:
        """A dependency that was locked for this repository and revision, and `commit` if given."""
        for image in self._images:
            for dependency in image.spec.sdists:
                git = dependency.git
                if git and git.request == request and commit in ("", git.commit):
                    return dependency
        return None

    def release(self, snapshot: str, pypi: str, cutoff: str | None, target: str) -> str | None:
        """The version that a snapshot was locked to, if its range and date are still the same."""
        locked = self._snapshots.get(snapshot)
        if not (locked and self._lock) or locked.request.get("pypi") != pypi:
            return None
        if recorded_resolving(self._lock, snapshot).exclude_newer != cutoff:
            return None
        ranked = sorted(locked.sources, key=lambda source: target not in source.targets)
        return next((source.archive.version for source in ranked if source.archive), None)

    def source(self, snapshot: str, request: Mapping[str, object]) -> Source | None:
        """What the snapshot was locked to, if it still names the same repository and rev."""
        locked = self._snapshots.get(snapshot)
        if locked and all(locked.request.get(key) == request[key] for key in ("git", "rev")):
            return next(iter(locked.sources), None)
        return None

    def file(self, name: str) -> Package | None:
        """The wheel or sdist with this file name, if it was locked earlier."""
        return self._files.get((None, name))

    def check(self, package: Package, compare: Callable[[Package], str] = lambda _: "") -> Package:
        """Return `package`, or raise `SamerunError` if its file was locked with another hash.

        `compare` gets the locked package, and says how the files in the two archives compare.
        """
        locked = self._files.get((package.subdir, package.file), package)
        if locked.sha256 != package.sha256:
            finding = compare(locked)
            raise SamerunError(
                f"{package.file} is locked with the SHA-256 {locked.sha256}, but the mirror's has "
                f"{package.sha256}. {finding}".rstrip(),
                ACCEPT_REPACKED if finding == SAME_FILES else _FIND_OUT,
            )
        return package


def _project_name(requirement: object) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", str(requirement))[0])


def _packages(images: Iterable[LockedImage]) -> Iterator[Package]:
    for image in images:
        for spec in image.spec.with_builders():
            yield from spec.packages()
