"""Decide which of a plan's snapshots are packages that may be published."""

import re
import tomllib

from samerun.project.inputs import RunInputs
from samerun.sources.build_system import build_system
from samerun.sources.snapshots import project_files
from samerun.store.tree import Tree, files_of

_PRIVATE = "Private ::"  # PyPI refuses any package with a classifier that starts so


def published_snapshots(inputs: RunInputs) -> list[str]:
    """The `path` snapshots that are built, unless they are patched, private or have no `sdist`."""
    found = []
    for name, tree in inputs.local_trees.items():
        snapshot = inputs.experiment.plan.snapshots[name]
        if snapshot.path is None or snapshot.sdist is False:
            continue
        own_files = project_files(name, snapshot, tree)
        if build_system(f"The snapshot {name!r}", own_files) and not _is_private(own_files):
            found.append(name)
    return found


def _is_private(tree: Tree) -> bool:
    files = files_of(tree)
    if file := files.get("pyproject.toml"):
        match tomllib.loads(file.read().decode("utf-8-sig")):
            case {"project": {"classifiers": [*lines]}} | {
                "tool": {"poetry": {"classifiers": [*lines]}}
            }:
                return any(str(line).startswith(_PRIVATE) for line in lines)
    settings = [files[name].read() for name in ("setup.cfg", "setup.py") if name in files]
    return any(re.search(f"(?m)^[^#;\n]*{_PRIVATE}".encode(), text) for text in settings)
