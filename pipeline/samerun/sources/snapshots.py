"""Apply a snapshot's patches, and compute and check the hashes that its lock records."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from samerun.core.formats.digests import git_object_id
from samerun.core.formats.locks import Blob, Source
from samerun.core.patterns import select_paths
from samerun.core.plan.model import Plan, Snapshot
from samerun.errors import SamerunError
from samerun.sources.patch import apply_patch
from samerun.store.tree import File, Link, Tree, files_of, folders_of, found_in, manifest_of

_LICENSE = re.compile(
    r"([^/]+\.dist-info/)?(licenses/.+|(licen[cs]e|copying|notice)[^/]*)", re.IGNORECASE
)


def patched(plan: Plan, name: str, tree: Tree, patches: Mapping[str, bytes], scratch: Path) -> Tree:
    """Apply the patches that lead from the original source `tree` to the snapshot `name`."""
    for step in plan.lineage(name)[1:]:
        tree = apply_patch(plan.snapshots[step].patch or step, patches[step], tree, scratch)
    return tree


def project_files(name: str, snapshot: Snapshot, tree: Tree) -> Tree:
    """The files in the folder of the snapshot that is built."""
    files = found_in(snapshot.project, tree) if snapshot.project else tree
    if snapshot.project and files.keys().isdisjoint(["pyproject.toml", "setup.py"]):
        raise SamerunError(
            f"The snapshot {name!r} has no pyproject.toml or setup.py in {snapshot.project}.",
            "Correct its `project`, which starts at the top of the snapshot.",
        )
    return files


def named_blobs(name: str, snapshot: Snapshot, tree: Tree, unpatched: Tree) -> dict[str, Blob]:
    """Return the hashes of the files that the snapshot's `blobs` names or that a patch changed.

    Raises if a named file is missing, or has another Git blob id than the plan states.
    """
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
            git=_blob_id(files[path]),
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
                "Do not trust this source, unless the id in the plan is wrong. If so, correct it.",
            )
    return blobs


def licenses(tree: Tree) -> dict[str, str]:
    """Return the SHA-256 of each licence or notice file, by path."""
    return {path: file.sha256 for path, file in files_of(tree).items() if _LICENSE.fullmatch(path)}


class HashCheck(NamedTuple):
    """A comparison of one hash in the lock with the hash of the actual source."""

    what: str  # a file's path, "Git tree" or "tree digest"
    locked: str
    observed: str
    asserted: bool  # whether the plan itself states this hash

    @property
    def holds(self) -> bool:
        """Whether the two hashes are equal."""
        return self.locked == self.observed


def hash_checks(source: Source, tree: Tree) -> Iterator[HashCheck]:
    """Compare the hashes that the lock records for `source` with those of `tree`.

    A file's SHA-256 is yielded only if it differs. Git ids and the tree's digest always are.
    """
    files = files_of(tree)
    for path, blob in source.blobs.items():
        yield HashCheck(
            path, blob.git, _blob_id(files[path]) if path in files else "missing", blob.asserted
        )
    hashed = source.licenses | {path: blob.sha256 for path, blob in source.blobs.items()}
    for path, sha256 in hashed.items():
        if (observed := files[path].sha256 if path in files else "missing") != sha256:
            yield HashCheck(path, sha256, observed, False)
    yield HashCheck("Git tree", source.git_tree or "missing", tree_id(tree), False)
    yield HashCheck("tree digest", source.tree or "missing", manifest_of(tree).digest(), False)


def _blob_id(node: File | Link) -> str:
    """Return Git's id for a file's content or a link's target, as `git hash-object` does."""
    if isinstance(node, Link):
        target = node.target.encode(errors="surrogateescape")
        return git_object_id("blob", len(target), [target])
    return git_object_id("blob", node.size, node.chunks())


def tree_id(tree: Tree) -> str:
    """Return Git's id for the whole tree, as `git write-tree` does."""
    # Git sorts a folder as if its name ended in a slash.
    listings: defaultdict[str, list[tuple[bytes, bytes]]] = defaultdict(list)

    def enter(path: str, mode: str, object_id: str, suffix: str = "") -> None:
        folder, _, name = path.rpartition("/")
        entry = f"{mode} {name}\0".encode() + bytes.fromhex(object_id)
        listings[folder].append(((name + suffix).encode(), entry))

    def close(folder: str) -> str:
        entries = b"".join(entry for _, entry in sorted(listings[folder]))
        return git_object_id("tree", len(entries), [entries])

    for path, node in tree.items():
        if isinstance(node, Link):
            enter(path, "120000", _blob_id(node))
        else:
            enter(path, "100755" if node.executable else "100644", _blob_id(node))
    for folder in sorted(folders_of(tree), key=len, reverse=True):
        enter(folder, "40000", close(folder), "/")
    return close("")
