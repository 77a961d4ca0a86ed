"""Hold a published sdist against a commit, and against the sdist that the commit builds."""

from functools import partial

from samerun.audit.clues import Suspect, gather_clues
from samerun.audit.comparison.folders import project_members
from samerun.audit.comparison.members import Member, file_member
from samerun.audit.comparison.outcome import Comparison
from samerun.audit.comparison.sdists import compare_sdists
from samerun.audit.comparison.unread import excusing_unread
from samerun.audit.diffs import differences
from samerun.audit.environments import Environment
from samerun.audit.files import FileAuditor
from samerun.audit.proofs import Found, Proof
from samerun.audit.published import Published, upload_time
from samerun.audit.rebuilds import Rebuild
from samerun.audit.repositories import Repository
from samerun.audit.results import FileAudit
from samerun.audit.search import Search
from samerun.audit.tags import Tagged
from samerun.core.formats.locks import Package
from samerun.project.derived_plans import Table
from samerun.sources import git
from samerun.store.tree import Link, Tree, found_in

# In place of the address of a repository on this machine. A rerun asks its user for one anyway.
_LOCAL_REPOSITORY = "a-clone-of-the-project"


def audit_sdist(
    files: FileAuditor,
    published: Published,
    repository: Repository,
    tagged: Tagged,
    generator: str | None,
) -> Found:
    """`generator` is that of one of the release's wheels, since an sdist names none."""
    assert published.sdist
    package, uploaded = published.download(published.sdist), upload_time(published.sdist)
    pythons = files.pythons.as_of(uploaded, published.sdist.requires_python)
    suspect = Suspect("sdist", uploaded, pythons, generator)
    facts = [_table(repository, tagged), tagged.rev, generator, str(uploaded)]
    find = partial(_search, files, published, package, repository, tagged, suspect)
    found = files.found(published, package, facts, find)

    notes = [tagged.warning] if tagged.warning else []
    return found._replace(proof=found.proof.with_notes(notes))


def _table(repository: Repository, tagged: Tagged) -> Table:
    table: Table = {"git": repository.address or _LOCAL_REPOSITORY, "rev": tagged.commit}
    if tagged.project:
        table["project"] = tagged.project
    if tagged.exclude:
        table["exclude"] = tagged.exclude
    return table | {"build_only": "sdist"}


def _search(
    files: FileAuditor,
    published: Published,
    package: Package,
    repository: Repository,
    tagged: Tagged,
    suspect: Suspect,
) -> Proof:
    archive = files.read(package)
    name, folder = f"commit {tagged.commit[:12]}", tagged.project or ""
    scratch = files.cache.scratch
    commit = git.read_commit(repository.clone, tagged.commit, tagged.exclude, name, scratch)
    source, members = found_in(folder, commit), _members(commit, folder)
    clues, _ = gather_clues(published, suspect, name, source)
    files.rebuilder.archives.clones[name] = lambda: repository.clone

    def rebuild(environment: Environment) -> Rebuild:
        table = _table(repository, tagged) | environment.table(published.pin)
        return files.rebuilder.rebuild(name, table)

    def compare(rebuilt: Rebuild) -> Comparison:
        comparison = compare_sdists(archive, rebuilt.archive, members)
        return excusing_unread(comparison, tagged.exclude, folder)

    search = Search(rebuild, compare, files.cache.scratch)
    if closest := search.closest(clues, published.releases):
        return files.proof(package, archive, search, closest, source)
    comparison = compare_sdists(archive, None, members)
    audit = FileAudit(
        file=package.file,
        result=comparison.result,
        sha256=package.sha256,
        reason=f"the commit does not build: {search.failures[0]}",
        differences=differences(comparison, archive, None, source),
    )
    return Proof(audit=audit, is_doubtful=True)


def _members(commit: Tree, folder: str) -> dict[str, Member]:
    """The project's files, as a cell reads them from its disk."""
    files, links = {}, {}
    for path, node in commit.items():
        if isinstance(node, Link):
            links[path] = node.target
        else:
            files[path] = file_member(node.chunks(), executable=node.executable)
    return project_members(files, links, folder)
