"""Audit one release: hold each of its wheels against its sdist, and the sdist against a commit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from samerun.audit.faults import FAULTS, blame_package
from samerun.audit.files import FileAuditor
from samerun.audit.proofs import Found, unknown
from samerun.audit.published import find_published
from samerun.audit.release_wheels import audit_wheels
from samerun.audit.repositories import Repository
from samerun.audit.results import PackageAudit
from samerun.audit.sdists import audit_sdist
from samerun.audit.subjects import Subject
from samerun.audit.tags import Tagged, find_release
from samerun.errors import SamerunError
from samerun.lock.releases import Releases


@dataclass(frozen=True)
class ReleaseProofs:
    """What was found for each of a release's files."""

    subject: Subject
    pin: str = ""  # with the version as the index spells it
    wheels: Sequence[Found] = ()
    sdist: Found | None = None
    others: Sequence[Found] = ()
    tagged: Tagged | None = None
    reason: str | None = None

    @property
    def files(self) -> list[Found]:
        return [*self.wheels, *filter(None, [self.sdist]), *self.others]

    def result(self) -> PackageAudit:
        addresses = [found.proof.repository for found in self.files]
        return PackageAudit(
            self.subject.name,
            self.pin.partition("==")[2] or self.subject.version,
            [found.proof.audit for found in self.wheels],
            self.sdist.proof.audit if self.sdist else None,
            self.reason,
            others=[found.proof.audit for found in self.others],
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
        except FAULTS as error:
            if isinstance(error, SamerunError) and not subject.is_listed:
                raise
            return ReleaseProofs(subject, reason=blame_package(error, self.files.cache.scratch))
        if not published.sdist:
            return ReleaseProofs(subject, published.pin, reason="the release has no sdist")
        tagged, sdist = None, None
        if repository:
            scratch, version = self.files.cache.scratch, str(published.release.version)
            tagged = find_release(
                repository.clone, repository.url, subject.name, version, repository.rev, scratch
            )
        wheels, unchecked = audit_wheels(self.files, published), published.rivals
        if repository and tagged:
            generator = wheels[0].proof.generator if wheels else None
            hold = partial(audit_sdist, self.files, published, repository, tagged, generator)
            sdist = self.files.explained(published.sdist.filename, hold)
            unchecked = unchecked | published.other_sdists
        others = [Found(unknown(file, reason)) for file, reason in unchecked.items()]
        reason = None if wheels or sdist else "the release has no wheel"
        return ReleaseProofs(subject, published.pin, wheels, sdist, others, tagged, reason)
