"""Hold a published wheel against what its sdist builds."""

from datetime import UTC, datetime, timedelta
from functools import partial

from samerun.advice.repositories import repository_in
from samerun.audit.claims import read_claims
from samerun.audit.clues import Suspect, gather_clues
from samerun.audit.comparison.outcome import Comparison
from samerun.audit.comparison.wheels import compare_wheels, wheel_faults
from samerun.audit.environments import Environment, plan_time
from samerun.audit.files import Faulty, FileAuditor
from samerun.audit.proofs import Found, Proof, unknown
from samerun.audit.published import Published, PublishedWheel, upload_time
from samerun.audit.rebuilds import Rebuild
from samerun.audit.search import Search
from samerun.image.wheels import sdist_metadata
from samerun.project.derived_plans import Table
from samerun.store.tree import files_of


def audit_wheel(files: FileAuditor, published: Published, wheel: PublishedWheel) -> Found:
    assert published.sdist
    uploaded = upload_time(wheel.link, published.sdist)
    sdist = published.download(published.sdist)
    facts = [sdist.data(), str(uploaded), published.sdist.requires_python]
    find = partial(_search, files, published, wheel)
    return files.found(published, published.download(wheel.link), facts, find)


def _search(files: FileAuditor, published: Published, wheel: PublishedWheel) -> Proof:
    assert published.sdist
    package, sdist = published.download(wheel.link), published.download(published.sdist)
    archive = files.read(package)
    files.read(sdist)
    source, claims = files.rebuilder.archives.tree(sdist), read_claims(archive.path)
    hashes = {file.sha256 for file in files_of(source).values()}

    uploaded = upload_time(wheel.link, published.sdist)
    if wheel.is_pure:
        pythons = files.pythons.as_of(uploaded, published.sdist.requires_python)
    else:
        pythons = files.pythons.installing(wheel)
    pythons.sort(key=lambda python: python != claims.python)
    suspect = Suspect("pure" if wheel.is_pure else "compiled", uploaded, pythons, claims.generator)
    clues, notes = gather_clues(published, suspect, sdist.file, source)

    table: Table = {"pypi": published.pin, "sdist": True, "sha256": sdist.sha256}
    table["build_only"] = "wheel"
    # Most back ends give all files the time that they are told. A ZIP's times have no zone.
    if claims.time and claims.time <= (uploaded or datetime.now(UTC)) + timedelta(days=1):
        table["source_date"] = plan_time(claims.time)

    def rebuild(environment: Environment) -> Rebuild:
        return files.rebuilder.rebuild(sdist.file, table | environment.table(published.pin))

    def compare(rebuilt: Rebuild) -> Comparison:
        return compare_wheels(archive, rebuilt.archive, hashes)

    search = Search(rebuild, compare, files.cache.scratch)
    if closest := search.closest(clues, published.releases):
        proof = files.proof(package, search, closest)
    elif faults := wheel_faults(archive):
        raise Faulty(package, faults)
    else:
        reason = f"the sdist does not build: {search.failures[0]}"
        proof = unknown(package.file, reason, package.sha256)
    facts: Table = {"generator": claims.generator}
    facts["repository"] = repository_in(sdist_metadata(source))
    if notes and proof.audit.result == "differs":  # an index may yet get that generator
        facts["is_doubtful"] = True
    return proof.with_notes(notes).model_copy(update=facts)
