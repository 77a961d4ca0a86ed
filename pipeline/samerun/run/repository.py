"""Give a cell with `git = true` what its harness needs to make the stand-in repository."""

import json

from samerun.build.tools import HARNESS_FOLDER
from samerun.core.formats.verdict import Identity
from samerun.harness import CHECKOUT, REPOSITORY, Harness
from samerun.run.workdir import Workdir
from samerun.store.tree import File, Spool, Tree, placed_in

_FOLDER = f"{HARNESS_FOLDER}/repository"
# What follows Python's name in the command that makes the repository.
MAKE_REPOSITORY = ["-S", "-B", f"/{_FOLDER}/{REPOSITORY}", f"/{_FOLDER}"]


def repository_files(
    identity: Identity, workdir: Workdir, source: Tree, harness: Harness, spool: Spool
) -> Tree:
    """The files that `MAKE_REPOSITORY` reads, by path from the cell's root.

    It commits the `source` and the inputs, and ignores downloads and what a build made.
    """
    tracked = workdir.given - (identity.downloads or {}).keys()
    replaced: Tree = {}
    for path, node in source.items():
        if isinstance(node, File) and path in tracked and workdir.tree[path] != node:
            replaced[path] = node
    listing = {
        "tracked": sorted(tracked),
        "replaced": sorted(replaced),
        "ignored": sorted(workdir.tree.keys() - tracked),
    }
    files = placed_in("replaced", replaced)
    files["files.json"] = spool.add(json.dumps(listing).encode())
    for name in (REPOSITORY, CHECKOUT):
        files[name] = harness.files[name]
    return placed_in(_FOLDER, files)
