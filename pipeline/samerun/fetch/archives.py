"""Get a locked archive or a plan's download from the cache, or else from a supplier or a server.

A supplier is a function that produces one archive, such as by reading a bundle or cloning a
repository.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.core.formats.locks import Package, SdistDependency, Source
from samerun.core.plan.model import Download, Plan, Snapshot
from samerun.errors import SamerunError
from samerun.fetch.repacking import LockedFiles, tree_key
from samerun.sources import git
from samerun.sources.archives import unpack_package
from samerun.sources.cargo_workspaces import Crate
from samerun.store.cache import Cache
from samerun.store.layers import cached_layer, tar_chunks
from samerun.store.threads import Memo, in_parallel, lazily
from samerun.store.tree import File, Tree, placed_in

if TYPE_CHECKING:
    from samerun.fetch.mirrors import Mirrors

DOWNLOADS_AT_ONCE = 8
_NEXT_STEP = "Check its `url` and `sha256`, and the network."


class Archives:
    """The source of every archive that one command needs. Each is fetched at most once."""

    def __init__(self, cache: Cache, note: Callable[[str], None] = lambda _: None) -> None:
        self.cache = cache
        self._note = note
        self.locked_files = LockedFiles(cache)
        self.mirrors = lazily(self._open_mirrors)
        # By SHA-256: how to get archives that no mirror has, or that a bundle brings along.
        self.suppliers: dict[str, Callable[[], File]] = {}
        # By snapshot or Git dependency: how to get the clone of the repository named for it.
        self.clones: dict[str, Callable[[], Path]] = {}
        self.downloaded: set[Download] = set()  # those that this command fetched from their URLs
        self._files = Memo[File]()

    def file(self, package: Package) -> File:
        """The package's bytes, checked against its hash."""

        def obtain() -> File:
            with self.cache.lock(package.sha256):
                supplier = self.suppliers.get(package.sha256, lambda: self.mirrors().fetch(package))
                return self.cache.find(package.sha256) or supplier()

        return self._files.get(package.sha256, obtain)

    def files(self, packages: Sequence[Package]) -> list[File]:
        """Like `file` for each package, with several downloads at once."""
        crates = [Crate.of(package) for package in packages if package.origin == "cargo"]
        self.crates([crate for crate in crates if crate.sha256 not in self.suppliers], crates)
        return in_parallel(self.file, packages, DOWNLOADS_AT_ONCE)

    def crates(self, wanted: Sequence[Crate], beside: Sequence[Crate] = ()) -> list[File]:
        """The crates' bytes. cargo fetches all that the cache lacks in one go.

        `beside` has the crates that they depend on, since cargo fetches none without those.
        """
        found = {crate: self.cache.find(crate.sha256) for crate in wanted}
        if missing := [crate for crate, file in found.items() if file is None]:
            found |= self.mirrors().cargo().fetch(missing, [*wanted, *beside])
        return [file for crate in wanted if (file := found[crate])]

    def tree(self, package: Package) -> Tree:
        """The files inside a wheel, an sdist or a commit's archive."""
        return cached_layer(
            self.cache,
            tree_key(package),
            lambda: unpack_package(package, self.file(package), self.cache.scratch),
        ).tree

    def _open_mirrors(self) -> "Mirrors":
        # The HTTP client is slow to import, and a run with a warm cache never needs it.
        from samerun.fetch.mirrors import Mirrors  # noqa: PLC0415

        return Mirrors(self.cache, self.locked_files, self._note)


def fetch_downloads(
    archives: Archives, wanted: Mapping[str, Download], approve: Callable[[Sequence[str]], None]
) -> dict[str, File]:
    """Fetch the data files that a plan lists under `downloads`, each once, and return them by path.

    `approve` gets the plan's addresses that must be used, if any, and may raise.
    """
    found = {}
    missing = {}  # the paths, by hash
    for path, download in wanted.items():
        supplier = archives.suppliers.get(download.sha256)
        if file := archives.cache.find(download.sha256) or (supplier and supplier()):
            found[download.sha256] = file
        else:
            missing[download.sha256] = path
    if paths := list(missing.values()):
        if urls := [url for path in paths if (url := wanted[path].url)]:
            approve(urls)
        fetched = in_parallel(
            lambda path: _download(archives, path, wanted[path]), paths, DOWNLOADS_AT_ONCE
        )
        found |= zip(missing, fetched, strict=True)
        archives.downloaded.update(wanted[path] for path in paths)
    return {path: found[download.sha256] for path, download in wanted.items()}


def _download(archives: Archives, path: str, download: Download) -> File:
    if package := download.package(path):
        try:
            return archives.file(package)
        except SamerunError as error:
            next_step = "Check its file name and `sha256`, and that pip's index has that file."
            raise SamerunError(f"The download {path} failed. {error.problem}", next_step) from None
    assert download.url
    mirrors = archives.mirrors()
    try:
        file = mirrors.download(mirrors.web(), download.url, download.sha256)
    except SamerunError as error:
        raise SamerunError(f"The download {path} failed. {error.problem}", _NEXT_STEP) from None
    if file is None:
        raise SamerunError(
            f"The download {path} failed. {download.url} does not exist.", _NEXT_STEP
        )
    return file


def commit_archive(
    cache: Cache, repository: Path, commit: str, name: str, snapshot: Snapshot
) -> File:
    """Store a commit's files in the cache as a reproducible tar, less the snapshot's `exclude`."""
    origin = f"The snapshot {name!r}"
    tree = git.read_commit(repository, commit, snapshot.exclude or [], origin, cache.scratch)
    return cache.add(tar_chunks(placed_in("source", tree)))


def dependency_archive(cache: Cache, repository: Path, commit: str, name: str) -> File:
    """Like `commit_archive`, for the package `name` that a project takes from Git."""
    origin = f"The repository of {name}"
    next_step = "Check it out yourself, and name that folder in the snapshot's `members`."
    tree = git.read_commit(repository, commit, [], origin, cache.scratch, next_step)
    return cache.add(tar_chunks(placed_in("source", tree)))


def supply_dependency(
    archives: Archives, dependency: SdistDependency, clone_with: Callable[[str], Path]
) -> None:
    """Tell `archives` how to get a Git dependency. `clone_with` gives a clone with that commit."""
    package, locked = dependency.sdist, dependency.git
    assert locked

    def fetch() -> File:
        repository = clone_with(locked.commit)
        made = dependency_archive(archives.cache, repository, locked.commit, package.name)
        if made.sha256 != package.sha256:
            raise SamerunError(
                f"The files of commit {locked.commit} are not those locked for {package.name}.",
                "Do not trust this copy of the repository. To accept it: `samerun lock --update`.",
            )
        return made

    archives.suppliers.setdefault(package.sha256, fetch)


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
