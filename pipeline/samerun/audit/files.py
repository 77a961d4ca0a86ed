"""The steps that the audit of a wheel and of an sdist have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from samerun.audit.comparison.archives import Archive, read_archive
from samerun.audit.comparison.outcome import Change, ambiguous, conclude
from samerun.audit.diffs import differences
from samerun.audit.faults import FAULTS, blame_package
from samerun.audit.proofs import Found, Proof, cached_proof, unknown
from samerun.audit.published import Published, is_on_index
from samerun.audit.pythons import OWN_PYTHON, Pythons
from samerun.audit.rebuilds import Rebuilder
from samerun.audit.results import FileAudit
from samerun.audit.search import Attempt, Search
from samerun.core.formats.locks import Package
from samerun.errors import Malformed
from samerun.store.cache import Cache
from samerun.store.tree import Tree

T = TypeVar("T")


class Faulty(Exception):
    """A published file is damaged, or can be read in two ways."""

    def __init__(self, package: Package, faults: Sequence[Change]) -> None:
        self.package, self.faults = package, faults


@dataclass(frozen=True)
class FileAuditor:
    """The reader and judge of published files. Several threads may use it."""

    rebuilder: Rebuilder
    pythons: Pythons

    @property
    def cache(self) -> Cache:
        return self.rebuilder.archives.cache

    def explained(self, file: str, work: Callable[[], T]) -> T | Found:
        """What `work` finds for `file`, or else the fault of the package that stopped it."""
        try:
            return work()
        except FAULTS as error:
            return Found(unknown(file, blame_package(error, self.cache.scratch)))

    def found(
        self, published: Published, package: Package, facts: object, find: Callable[[], Proof]
    ) -> Found:
        """The proof from the cache or from `find`. `facts` are all else that decides it."""

        def find_even_if_faulty() -> Proof:
            try:
                return find()
            except Faulty as faulty:
                return self._of_faulty(package, faulty)

        def still_holds(proof: Proof) -> bool:
            """A rebuild counts only while the user's own indexes have the tools that made it."""
            builder = proof.locked and proof.locked.builder
            specs = builder.with_builders() if builder else ()
            tools = [tool for spec in specs for tool in spec.python_packages()]
            return all(is_on_index(published.releases, tool) for tool in tools)

        key = [self.pythons.platform, package.data(), facts]
        return cached_proof(self.cache, key, find_even_if_faulty, still_holds)

    def read(self, package: Package) -> Archive:
        """The file, once it has passed the strict reading and the limits."""
        archive = self.archive(package)
        try:
            read_archive(archive)
        except Malformed as fault:
            raise Faulty(package, [ambiguous(package.file, fault)]) from None
        return archive

    def proof(
        self,
        package: Package,
        archive: Archive,
        search: Search,
        closest: Attempt,
        commit: Tree | None = None,
    ) -> Proof:
        """The proof for the closest attempt of a search. `commit` has an sdist's source."""
        comparison, rebuild = closest.comparison, closest.rebuild
        reasons = [change.note for change in comparison.changes if change.result == "unknown"]
        notes = []
        if comparison.result == "differs" and (tries := len(search.attempts)) > 1:
            notes.append(f"This is the closest of {tries} rebuilds, which all differ.")
        if search.failures and closest.environment.cutoff != search.first_environment.cutoff:
            notes.append("The build tools of its day failed here, so later ones were used.")
        audit = FileAudit(
            file=package.file,
            result=comparison.result,
            sha256=package.sha256,
            reason="; ".join(dict.fromkeys(reasons)) if comparison.result == "unknown" else None,
            environment=rebuild.locked.environment,
            differences=differences(comparison, archive, rebuild.archive, commit),
            notes=notes,
        )
        return Proof(audit=audit, locked=rebuild.locked, is_doubtful=search.was_disturbed)

    def archive(self, package: Package) -> Archive:
        return Archive(package.file, self.rebuilder.archives.file(package).holder)

    def _of_faulty(self, audited: Package, faulty: Faulty) -> Proof:
        """The proof for a file that differs from any source, or whose sdist is such a file."""
        package = faulty.package
        found = differences(conclude(faulty.faults), self.archive(package), None)
        audit = FileAudit(
            file=audited.file, result="differs", sha256=audited.sha256, differences=found
        )
        locked = self.rebuilder.lock("none", {"python": OWN_PYTHON})
        return Proof(audit=audit, locked=locked, ambiguous=(package.file, package.sha256))
