"""A snapshot's files, and the hashes by which a lock knows them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from samerun.errors import SamerunError
from samerun.formats.locks import Blob, Package, Source
from samerun.image.layer import stored, tar_chunks
from samerun.patterns import select_paths
from samerun.plan.model import Plan, Snapshot
from samerun.sources import git
from samerun.sources.archives import unpack_source, unpack_wheel
from samerun.sources.gitids import blob_id, tree_id
from samerun.sources.patch import apply_patch
from samerun.tree import File, Tree, files_of, manifest_of, placed_in
from samerun.workbench import Workbench

_LICENSE = re.compile(
    r"([^/]+\.dist-info/)?(licenses/.+|(licen[cs]e|copying|notice)[^/]*)", re.IGNORECASE
)


def archive_tree(bench: Workbench, archive: Package) -> Tree:
    unpack = unpack_wheel if archive.is_wheel else unpack_source
    return stored(
        bench.cache,
        ["archive", archive.sha256, archive.is_wheel],
        lambda: unpack(archive.file, bench.archive(archive), bench.scratch),
    ).tree


def commit_archive(
    bench: Workbench, repository: Path, commit: str, name: str, snapshot: Snapshot
) -> File:
    origin = f"The snapshot {name!r}"
    tree = git.read_commit(repository, commit, snapshot.exclude or [], origin, bench.scratch)
    return bench.cache.add(tar_chunks(placed_in("source", tree)))


def supply_from_git(
    bench: Workbench, plan: Plan, name: str, source: Source, url: str, folder: Path
) -> None:
    """Have the workbench clone `url` if its cache lacks the snapshot's commit."""
    archive = source.archive
    assert archive and source.commit
    commit = source.commit

    def fetch() -> File:
        repository = git.clone(url, folder, bench.scratch)
        found = git.find_commit(repository, commit, url)
        made = commit_archive(bench, repository, found, name, plan.origin(name))
        if made.sha256 != archive.sha256:
            raise SamerunError(
                f"The files of commit {commit} are not those locked for the snapshot {name!r}.",
                "Do not trust this copy of the repository, or else run `samerun lock --update`.",
            )
        return made

    bench.suppliers.setdefault(archive.sha256, fetch)


def patched(plan: Plan, name: str, tree: Tree, patches: Mapping[str, bytes], scratch: Path) -> Tree:
    for step in plan.lineage(name)[1:]:
        tree = apply_patch(plan.snapshots[step].patch or step, patches[step], tree, scratch)
    return tree


def named_blobs(name: str, snapshot: Snapshot, tree: Tree, unpatched: Tree) -> dict[str, Blob]:
    """The files that the plan names, and those that a patch changed."""
    files, before = files_of(tree), files_of(unpatched)
    paths = {
        path
        for path, file in files.items()
        if path not in before or before[path].sha256 != file.sha256
    }
    for pattern in snapshot.blobs or []:
        literal = isinstance(snapshot.blobs, dict)
        found = files.keys() & {pattern} if literal else select_paths(pattern, files)
        if not found:
            raise SamerunError(
                f"The snapshot {name!r} has no file {pattern}, which its `blobs` names.",
                "Paths start at the top of the wheel or source tree.",
            )
        paths.update(found)
    blobs = {
        path: Blob(
            git=blob_id(files[path]),
            sha256=files[path].sha256,
            asserted=path in snapshot.asserted_blobs,
        )
        for path in sorted(paths)
    }
    for path, stated in snapshot.asserted_blobs.items():
        if blobs[path].git != stated:
            raise SamerunError(
                f"{path} of the snapshot {name!r} has the blob id {blobs[path].git}, but the "
                f"plan states {stated}.",
                "Do not trust this source, or else correct the plan.",
            )
    return blobs


def licenses(tree: Tree) -> dict[str, str]:
    return {path: file.sha256 for path, file in files_of(tree).items() if _LICENSE.fullmatch(path)}


class HashCheck(NamedTuple):
    what: str
    locked: str
    observed: str
    asserted: bool


def hash_checks(source: Source, tree: Tree) -> Iterator[HashCheck]:
    """Each hash that the lock holds of the tree, beside what the tree really hashes to."""
    files = files_of(tree)
    for path, blob in source.blobs.items():
        yield HashCheck(
            path, blob.git, blob_id(files[path]) if path in files else "missing", blob.asserted
        )
    hashed = source.licenses | {path: blob.sha256 for path, blob in source.blobs.items()}
    for path, sha256 in hashed.items():
        if (observed := files[path].sha256 if path in files else "missing") != sha256:
            yield HashCheck(path, sha256, observed, False)
    yield HashCheck("Git tree", source.git_tree or "missing", tree_id(tree), False)
    yield HashCheck("tree digest", source.tree or "missing", manifest_of(tree).digest(), False)
