"""Audit one release: hold each of its wheels against its sdist, and the sdist against a commit."""

from collections.abc import Sequence
from dataclasses import dataclass

from samerun.audit.comparison.outcome import GOOD
from samerun.audit.files import FileAuditor
from samerun.audit.proofs import Found, unknown
from samerun.audit.published import Published, PublishedWheel, find_published
from samerun.audit.pythons import OWN_PYTHON
from samerun.audit.repositories import Repository
from samerun.audit.results import PackageAudit
from samerun.audit.sdists import audit_sdist
from samerun.audit.subjects import Subject
from samerun.audit.tags import Tagged, find_release
from samerun.audit.wheels import audit_wheel
from samerun.errors import SamerunError
from samerun.fetch.client import MirrorFailed
from samerun.lock.releases import Releases


@dataclass(frozen=True)
class ReleaseProofs:
    """What was found for each of a release's files."""

    subject: Subject
    pin: str = ""  # with the version as the index spells it
    wheels: Sequence[Found] = ()
    sdist: Found | None = None
    tagged: Tagged | None = None
    reason: str | None = None

    @property
    def files(self) -> list[Found]:
        return [*self.wheels, *filter(None, [self.sdist])]

    def result(self) -> PackageAudit:
        addresses = [found.proof.repository for found in self.files]
        return PackageAudit(
            self.subject.name,
            self.pin.partition("==")[2] or self.subject.version,
            [found.proof.audit for found in self.wheels],
            self.sdist.proof.audit if self.sdist else None,
            self.reason,
            commit=self.tagged.commit if self.tagged else None,
            rev=self.tagged.rev if self.tagged else None,
            repository=next(filter(None, addresses), None),
            is_cached=bool(self.files) and all(found.is_cached for found in self.files),
        )


@dataclass(frozen=True)
class Auditor:
    """The auditor of releases. Several threads may use it."""

    releases: Releases
    files: FileAuditor

    def audit(self, subject: Subject, repository: Repository | None = None) -> ReleaseProofs:
        if subject.obstacle:
            return ReleaseProofs(subject, reason=subject.obstacle)
        try:
            published = find_published(self.releases, subject)
        except SamerunError as error:
            if isinstance(error, MirrorFailed) or not subject.is_listed:
                raise
            return ReleaseProofs(subject, reason=error.problem.rstrip("."))
        if not published.sdist:
            return ReleaseProofs(subject, published.pin, reason="the release has no sdist")
        tagged, sdist = None, None
        if repository:
            scratch, version = self.files.cache.scratch, str(published.release.version)
            tagged = find_release(
                repository.clone, repository.url, subject.name, version, repository.rev, scratch
            )
        wheels = self._wheels(published)
        if repository and tagged:
            generator = wheels[0].proof.generator if wheels else None
            sdist = audit_sdist(self.files, published, repository, tagged, generator)
        reason = None if wheels or sdist else "the release has no wheel"
        return ReleaseProofs(subject, published.pin, wheels, sdist, tagged, reason)

    def _wheels(self, published: Published) -> list[Found]:
        """Rebuild the pure wheels, and the compiled ones for as long as they repeat."""
        found, compiled = [], []
        for wheel in published.wheels:
            if wheel.is_pure:
                found.append(audit_wheel(self.files, published, wheel))
            else:
                compiled.append(wheel)
        pythons = self.files.pythons
        unrepeated = None
        for wheel in sorted(compiled, key=self._rank):
            file = wheel.link.filename
            if not pythons.installing(wheel):
                reason = f"it is not for a Python that images have on {pythons.platform}"
                found.append(Found(unknown(file, reason)))
            elif unrepeated:
                found.append(
                    Found(unknown(file, f"it was not rebuilt, since {unrepeated} does not repeat"))
                )
            else:
                found.append(audit_wheel(self.files, published, wheel))
                if found[-1].proof.audit.result not in GOOD:
                    unrepeated = file
        return found

    def _rank(self, wheel: PublishedWheel) -> tuple[bool, bool]:
        """The wheel that the user's own Python would install comes first."""
        pythons = self.files.pythons.installing(wheel)
        return OWN_PYTHON not in pythons, not pythons
