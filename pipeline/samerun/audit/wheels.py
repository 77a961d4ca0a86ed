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
from samerun.audit.environments import Environment, plan_time
from samerun.audit.faults import FAULTS
from samerun.audit.files import Faulty, FileAuditor
from samerun.audit.proofs import Found, Proof, unknown
from samerun.audit.published import Published, PublishedWheel, upload_time
from samerun.audit.rebuilds import LockedTable, Rebuild
from samerun.audit.search import Search
from samerun.image.wheels import sdist_metadata
from samerun.project.derived_plans import Table
from samerun.store.threads import lazily

IS_FOREIGN = "The wheel is for another platform or Python than its rebuild."


class WheelAuditor:
    """The auditor of the wheels of one release, which has an sdist."""

    def __init__(self, files: FileAuditor, published: Published) -> None:
        assert published.sdist
        self._files, self._published, self._sdist_link = files, published, published.sdist
        self._sdist = lazily(partial(published.download, published.sdist))
        self.source = lazily(lambda: read_archive(files.read(self._sdist())).members)

    def is_foreign(self, wheel: PublishedWheel) -> bool:
        """Whether no Python that samerun has for this platform could install the wheel."""
        return not (wheel.is_pure or self._files.pythons.installing(wheel))

    def archive(self, wheel: PublishedWheel) -> Archive:
        return self._files.archive(self._published.download(wheel.link))

    def sha256(self, wheel: PublishedWheel) -> str:
        return self._published.download(wheel.link).sha256

    def readable(self, wheel: PublishedWheel) -> Archive | None:
        """The wheel once it has been read, or None if it is missing, damaged or too large."""
        try:
            archive = self.archive(wheel)
            read_wheel(archive)
        except FAULTS:
            return None
        return archive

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

    def _search(self, wheel: PublishedWheel, uploaded: datetime | None) -> Proof:
        files, published, sdist = self._files, self._published, self._sdist()
        package, is_foreign = published.download(wheel.link), self.is_foreign(wheel)
        archive, members = files.read(package), self.source()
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
            return compare_wheels(archive, rebuilt.archive, members)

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
            notes.append(IS_FOREIGN)
        elif is_foreign and proof.locked:  # one reason stands for those of all its files
            facts["audit"] = proof.audit.model_copy(update={"reason": NOT_BUILT_HERE})
        return proof.model_copy(update=facts).with_notes(notes)
