"""Hold a published wheel against what its sdist builds."""

from datetime import UTC, datetime, timedelta
from functools import partial

from samerun.advice.repositories import repository_in
from samerun.audit.claims import read_claims
from samerun.audit.clues import Suspect, gather_clues
from samerun.audit.comparison.archives import Archive, read_archive
from samerun.audit.comparison.foreign import NOT_BUILT_HERE, compare_foreign_wheel
from samerun.audit.comparison.layout import read_wheel
from samerun.audit.comparison.outcome import Comparison
from samerun.audit.comparison.wheels import compare_wheels, wheel_faults
from samerun.audit.diffs import differences
from samerun.audit.environments import Environment, plan_time
from samerun.audit.faults import FAULTS
from samerun.audit.files import Faulty, FileAuditor
from samerun.audit.proofs import Found, Proof, unknown
from samerun.audit.published import Published, PublishedWheel, upload_time
from samerun.audit.rebuilds import LockedTable, Rebuild
from samerun.audit.results import Difference, FileAudit
from samerun.audit.search import Search
from samerun.image.wheels import sdist_metadata
from samerun.project.derived_plans import Table
from samerun.store.threads import lazily

_AS_A_REBUILD = f"{NOT_BUILT_HERE}, and a rebuild for this one differs only as platforms may"
_IS_FOREIGN = "The wheel is for another platform or Python than its rebuild."


class WheelAuditor:
    """The auditor of the wheels of one release, which has an sdist."""

    def __init__(self, files: FileAuditor, published: Published) -> None:
        assert published.sdist
        self._files, self._published, self._sdist_link = files, published, published.sdist
        self._sdist = lazily(partial(published.download, published.sdist))
        self._source = lazily(lambda: read_archive(files.read(self._sdist())).members)

    def is_foreign(self, wheel: PublishedWheel) -> bool:
        """Whether no Python that samerun has for this platform could install the wheel."""
        return not (wheel.is_pure or self._files.pythons.installing(wheel))

    def archive(self, wheel: PublishedWheel) -> Archive:
        return self._files.archive(self._published.download(wheel.link))

    def is_readable(self, wheel: PublishedWheel) -> bool:
        try:
            read_wheel(self.archive(wheel))
        except FAULTS:
            return False
        return True

    def audit(self, wheel: PublishedWheel) -> Found:
        """Search for the environment in which the sdist builds this wheel."""
        uploaded = upload_time(wheel.link, self._sdist_link)
        requires_python = self._sdist_link.requires_python
        facts = [self._sdist().data(), str(uploaded), requires_python, self.is_foreign(wheel)]
        find = partial(self._search, wheel, uploaded)
        return self._files.found(self._published, self._published.download(wheel.link), facts, find)

    def rebuilt(self, locked: LockedTable) -> Rebuild:
        """The rebuild that one of this release's proofs has locked. Raises if it is unreadable."""
        archive = self._files.rebuilder.build(self._sdist().file, locked)
        read_wheel(archive)
        return Rebuild(locked, archive)

    def beside(self, rebuild: Rebuild, wheel: PublishedWheel) -> Found | None:
        """A foreign wheel's result, if it does not differ from another wheel's rebuild."""
        package = self._published.download(wheel.link)
        comparison = compare_foreign_wheel(self.archive(wheel), rebuild.archive, self._source())
        if comparison.result == "differs":
            return None
        unconfirmed = []
        for change in comparison.changes:
            if change.result == "unknown" and change.kind != "missing":
                unconfirmed.append(Difference.of(change))
        audit = FileAudit(
            file=package.file,
            result="unknown",
            sha256=package.sha256,
            reason=_AS_A_REBUILD,
            differences=[found for found in unconfirmed if found.path != package.file],
        )
        return Found(Proof(audit=audit))

    def differing_from(self, rebuild: Rebuild, wheel: PublishedWheel) -> Found:
        """The proof for a foreign wheel that differs from another's rebuild, and got no other."""
        package, archive = self._published.download(wheel.link), self.archive(wheel)
        comparison = compare_foreign_wheel(archive, rebuild.archive, self._source())
        audit = FileAudit(
            file=package.file,
            result=comparison.result,
            sha256=package.sha256,
            environment=rebuild.locked.environment,
            differences=differences(comparison, archive, rebuild.archive),
            notes=[_IS_FOREIGN, "Its own rebuild failed, so that of another wheel was used."],
        )
        return Found(Proof(audit=audit, locked=rebuild.locked, is_foreign=True))

    def _search(self, wheel: PublishedWheel, uploaded: datetime | None) -> Proof:
        files, published, sdist = self._files, self._published, self._sdist()
        package, is_foreign = published.download(wheel.link), self.is_foreign(wheel)
        archive, members = files.read(package), self._source()
        source, claims = files.rebuilder.archives.tree(sdist), read_claims(archive.path)

        if wheel.is_pure or is_foreign:
            pythons = files.pythons.as_of(uploaded, self._sdist_link.requires_python)
        else:
            pythons = files.pythons.installing(wheel)
        if is_foreign:
            pythons.sort(key=lambda python: not wheel.names_python(python))
        pythons.sort(key=lambda python: python != claims.python)
        suspect = Suspect(
            "pure" if wheel.is_pure else "compiled", uploaded, pythons, claims.generator
        )
        clues, notes = gather_clues(published, suspect, sdist.file, source)

        table: Table = {"pypi": published.pin, "sdist": True, "sha256": sdist.sha256}
        table["build_only"] = "wheel"
        # Most back ends give all files the time that they are told. A ZIP's times have no zone.
        if claims.time and claims.time <= (uploaded or datetime.now(UTC)) + timedelta(days=1):
            table["source_date"] = plan_time(claims.time)

        def rebuild(environment: Environment) -> Rebuild:
            return files.rebuilder.rebuild(sdist.file, table | environment.table(published.pin))

        def compare(rebuilt: Rebuild) -> Comparison:
            if is_foreign:
                return compare_foreign_wheel(archive, rebuilt.archive, members)
            return compare_wheels(archive, rebuilt.archive, {m.sha256 for m in members.values()})

        search = Search(rebuild, compare, files.cache.scratch)
        if closest := search.closest(clues, published.releases):
            proof = files.proof(package, archive, search, closest)
        elif faults := wheel_faults(archive):
            raise Faulty(package, faults)
        else:
            reason = f"the sdist does not build: {search.failures[0]}"
            proof = unknown(package.file, reason, package.sha256)
        facts: Table = {"generator": claims.generator, "is_foreign": is_foreign}
        facts["repository"] = repository_in(sdist_metadata(source))
        if notes and proof.audit.result == "differs":  # an index may yet get that generator
            facts["is_doubtful"] = True
        if is_foreign and proof.audit.result == "differs":
            notes.append(_IS_FOREIGN)
        return proof.with_notes(notes).model_copy(update=facts)
