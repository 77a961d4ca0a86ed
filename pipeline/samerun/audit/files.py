"""Audit one published file: a wheel against its sdist, or an sdist against its commit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from samerun.advice.repositories import repository_in
from samerun.audit.claims import read_claims
from samerun.audit.comparison.archives import Archive, PastLimits, read_archive
from samerun.audit.comparison.folders import project_members
from samerun.audit.comparison.members import Member, file_member
from samerun.audit.comparison.outcome import Change, Comparison, ambiguous, conclude
from samerun.audit.comparison.sdists import compare_sdists
from samerun.audit.comparison.wheels import compare_wheels, wheel_faults
from samerun.audit.diffs import differences
from samerun.audit.environments import Clues, Environment, plan_time
from samerun.audit.generators import objection, parse_generator
from samerun.audit.proofs import Found, Proof, cached_proof, unknown
from samerun.audit.published import Published, PublishedWheel, upload_time
from samerun.audit.pythons import OWN_PYTHON, Pythons
from samerun.audit.rebuilds import Rebuild, Rebuilder
from samerun.audit.repositories import Repository
from samerun.audit.results import FileAudit
from samerun.audit.search import Attempt, Search
from samerun.audit.tags import Tagged
from samerun.core.formats.locks import Package
from samerun.core.text import short_list
from samerun.errors import Malformed, SamerunError
from samerun.fetch.client import MirrorFailed
from samerun.image.wheels import sdist_metadata
from samerun.project.derived_plans import Table
from samerun.runtime.protocol import RuntimeUnavailable
from samerun.sources import git
from samerun.sources.build_system import build_system, compilers
from samerun.store.cache import Cache
from samerun.store.tree import Link, Tree, files_of, found_in

# In place of the address of a repository on this machine. A rerun asks its user for one anyway.
_LOCAL_REPOSITORY = "repository"


class _Faulty(Exception):
    """A published file is damaged, or can be read in two ways."""

    def __init__(self, package: Package, faults: Sequence[Change]) -> None:
        self.package, self.faults = package, faults


@dataclass(frozen=True)
class FileAuditor:
    """The auditor of single files. Several threads may use it."""

    rebuilder: Rebuilder
    pythons: Pythons

    @property
    def cache(self) -> Cache:
        return self.rebuilder.archives.cache

    def wheel(self, published: Published, wheel: PublishedWheel) -> Found:
        """Hold a wheel against what the release's sdist builds."""
        assert published.sdist
        package, sdist = published.download(wheel.link), published.download(published.sdist)
        uploaded = upload_time(wheel.link, published.sdist)
        facts = [sdist.data(), str(uploaded), published.sdist.requires_python]
        find = partial(self._wheel, published, wheel, package, sdist, uploaded)
        return self._found(package, facts, find)

    def sdist(
        self, published: Published, repository: Repository, tagged: Tagged, generator: str | None
    ) -> Found:
        """Hold the sdist against a commit, and what that builds. `generator` is a wheel's."""
        assert published.sdist
        package = published.download(published.sdist)
        table: Table = {"git": repository.address or _LOCAL_REPOSITORY, "rev": tagged.commit}
        if tagged.project:
            table["project"] = tagged.project
        if tagged.exclude:
            table["exclude"] = tagged.exclude
        facts = [table, generator, str(upload_time(published.sdist))]
        find = partial(self._sdist, published, package, repository, table, generator)
        found = self._found(package, facts, find)

        notes = [tagged.warning] if tagged.warning else []
        if tagged.exclude:
            notes.append(f"The commit was read without {short_list(tagged.exclude)}.")
        others = {link.filename for link in published.release.sdists} - {package.file}
        if others:
            notes.append(
                f"The release also has {short_list(sorted(others))}, which was not checked."
            )
        return found._replace(proof=found.proof.with_notes(notes))

    def _found(self, package: Package, facts: object, find: Callable[[], Proof]) -> Found:
        """The proof from the cache or from `find`, or else the reason why there is none."""

        def find_or_explain() -> Proof:
            try:
                return find()
            except _Faulty as faulty:
                return self._faulty(package, faulty)
            except PastLimits as error:
                return unknown(package.file, f"an archive was refused: {error}", package.sha256)
            except (MirrorFailed, RuntimeUnavailable):
                raise
            except SamerunError as error:
                return unknown(package.file, error.problem.rstrip("."), package.sha256)

        key = [self.pythons.platform, package.data(), facts]
        return cached_proof(self.cache, key, find_or_explain)

    def _wheel(
        self,
        published: Published,
        wheel: PublishedWheel,
        package: Package,
        sdist: Package,
        uploaded: datetime | None,
    ) -> Proof:
        assert published.sdist
        archive, _ = self._read(package), self._read(sdist)
        source, claims = self.rebuilder.archives.tree(sdist), read_claims(archive.path)
        pythons = self.pythons.as_of(uploaded, published.sdist.requires_python)
        if not wheel.is_pure:
            pythons = self.pythons.installing(wheel)
        clues, notes = self._clues(
            published, sdist.file, source, pythons, uploaded, claims.generator
        )
        table: Table = {"pypi": published.pin, "sdist": True, "sha256": sdist.sha256}
        table["build_only"] = "wheel"
        if claims.time:  # most back ends give all files the time that they are told
            table["source_date"] = plan_time(claims.time)
        hashes = {file.sha256 for file in files_of(source).values()}

        def compare(rebuild: Rebuild) -> Comparison:
            return compare_wheels(archive, _archive_of(rebuild), hashes)

        search = Search(partial(self._rebuild, published, sdist.file, table), compare)
        closest = search.closest(replace(clues, is_compiled=not wheel.is_pure), published.releases)
        if closest:
            proof = _proof(package, archive, search, closest)
        elif faults := wheel_faults(archive):
            raise _Faulty(package, faults)
        else:
            proof = unknown(
                package.file, f"the sdist does not build: {search.why_unbuilt}", package.sha256
            )
        facts = {"repository": repository_in(sdist_metadata(source)), "generator": claims.generator}
        return proof.with_notes(notes).model_copy(update=facts)

    def _sdist(
        self,
        published: Published,
        package: Package,
        repository: Repository,
        table: Table,
        generator: str | None,
    ) -> Proof:
        assert published.sdist
        archive, name = self._read(package), f"commit {table['rev'][:12]}"
        folder, exclude = table.get("project", ""), table.get("exclude", ())
        commit = git.read_commit(repository.clone, table["rev"], exclude, name, self.cache.scratch)
        source, members = found_in(folder, commit), _members(commit, folder)
        uploaded = upload_time(published.sdist)
        pythons = self.pythons.as_of(uploaded, published.sdist.requires_python)
        clues, _ = self._clues(published, name, source, pythons, uploaded, generator)
        self.rebuilder.archives.clones[name] = lambda: repository.clone

        def compare(rebuild: Rebuild) -> Comparison:
            return compare_sdists(archive, _archive_of(rebuild), members)

        search = Search(
            partial(self._rebuild, published, name, table | {"build_only": "sdist"}), compare
        )
        if closest := search.closest(clues, published.releases):
            return _proof(package, archive, search, closest, source)
        comparison = compare_sdists(archive, None, members)
        audit = FileAudit(
            file=package.file,
            result=comparison.result,
            sha256=package.sha256,
            reason=f"the commit does not build: {search.why_unbuilt}",
            differences=differences(comparison, archive, None, source),
        )
        return Proof(audit=audit, is_doubtful=True)

    def _read(self, package: Package) -> Archive:
        """The file, once it has passed the strict reading and the limits."""
        archive = Archive(package.file, self.rebuilder.archives.file(package).holder)
        try:
            read_archive(archive)
        except Malformed as fault:
            raise _Faulty(package, [ambiguous(package.file, fault)]) from None
        return archive

    def _faulty(self, audited: Package, faulty: _Faulty) -> Proof:
        """The proof for a file that differs from any source, or that is built from such a file."""
        package = faulty.package
        archive = Archive(package.file, self.rebuilder.archives.file(package).holder)
        found = differences(conclude(faulty.faults), archive, None)
        audit = FileAudit(
            file=audited.file, result="differs", sha256=audited.sha256, differences=found
        )
        locked = self.rebuilder.lock("none", {"python": OWN_PYTHON})
        return Proof(audit=audit, locked=locked, ambiguous=(package.file, package.sha256))

    def _clues(
        self,
        published: Published,
        name: str,
        source: Tree,
        pythons: Sequence[str],
        uploaded: datetime | None,
        claimed: str | None,
    ) -> tuple[Clues, list[str]]:
        """How `source` was probably built, and a note if the `claimed` generator cannot be true."""
        if not pythons:
            raise SamerunError("it supports none of the Pythons that images have", "")
        if not (system := build_system(name, source)):
            raise SamerunError(f"{name} has no setup.py, and no pyproject.toml for a package", "")
        generator, notes = parse_generator(claimed or ""), []
        if generator and generator.pin == published.pin:  # a back end that has built itself
            generator = None
        if generator and (why := objection(generator, system, published.releases, uploaded)):
            notes.append(f"The wheel says that {generator} built it, but {why}. That was not used.")
            generator = None
        uses_setuptools = system.backend.startswith("setuptools.")
        needs_compilers = bool(compilers(source, system))
        return Clues(pythons, uploaded, generator, uses_setuptools, needs_compilers), notes

    def _rebuild(
        self, published: Published, name: str, table: Table, environment: Environment
    ) -> Rebuild:
        return self.rebuilder.rebuild(name, table | environment.table(published.pin))


def _archive_of(rebuild: Rebuild) -> Archive:
    return Archive(rebuild.file_name, rebuild.file.holder)


def _members(commit: Tree, folder: str) -> dict[str, Member]:
    """The project's files, as a cell reads them from its disk."""
    files, links = {}, {}
    for path, node in commit.items():
        if isinstance(node, Link):
            links[path] = node.target
        else:
            files[path] = file_member(node.chunks(), executable=node.executable)
    return project_members(files, links, folder)


def _proof(
    package: Package, archive: Archive, search: Search, closest: Attempt, commit: Tree | None = None
) -> Proof:
    """The proof for the closest attempt of a search."""
    comparison, locked = closest.comparison, closest.rebuild.locked
    reasons = [change.note for change in comparison.changes if change.result == "unknown"]
    notes = []
    if comparison.result == "differs" and len(search.attempts) > 1:
        notes.append(f"This is the closest of {len(search.attempts)} rebuilds, which all differ.")
    audit = FileAudit(
        file=package.file,
        result=comparison.result,
        sha256=package.sha256,
        reason="; ".join(dict.fromkeys(reasons)) if comparison.result == "unknown" else None,
        environment=locked.environment,
        differences=differences(comparison, archive, _archive_of(closest.rebuild), commit),
        notes=notes,
    )
    return Proof(audit=audit, locked=locked, is_doubtful=search.was_disturbed)
