"""Turn a Git commit into an archive in the cache, cloning its repository only when needed."""

from pathlib import Path

from samerun.core.formats.locks import Source
from samerun.core.plan.model import Plan, Snapshot
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.sources import git
from samerun.store.cache import Cache
from samerun.store.tars import tar_chunks
from samerun.store.threads import lazily
from samerun.store.tree import File, placed_in


def commit_archive(
    cache: Cache, repository: Path, commit: str, name: str, snapshot: Snapshot
) -> File:
    """Store a commit's files in the cache as a reproducible tar, less the snapshot's `exclude`."""
    origin = f"The snapshot {name!r}"
    tree = git.read_commit(repository, commit, snapshot.exclude or [], origin, cache.scratch)
    return cache.add(tar_chunks(placed_in("source", tree)))


def supply_from_git(
    archives: Archives, plan: Plan, name: str, source: Source, url: str, folder: Path
) -> None:
    """Tell `archives` to clone `url` if the cache lacks the snapshot's commit."""
    archive = source.archive
    assert archive and source.commit
    commit = source.commit
    clone = archives.clones.setdefault(
        name, lazily(lambda: git.clone(url, folder, archives.cache.scratch))
    )

    def fetch() -> File:
        repository = clone()
        found = git.find_commit(repository, commit, url)
        made = commit_archive(archives.cache, repository, found, name, plan.origin(name))
        if made.sha256 != archive.sha256:
            raise SamerunError(
                f"The files of commit {commit} are not those locked for the snapshot {name!r}.",
                "Do not trust this copy of the repository. To accept it: `samerun lock --update`.",
            )
        return made

    archives.suppliers.setdefault(archive.sha256, fetch)
