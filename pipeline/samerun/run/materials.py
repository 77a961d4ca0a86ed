"""All that a run takes from the user or from a bundle, copied and hashed before anything runs."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from samerun.errors import SamerunError
from samerun.experiment import Experiment, Locks
from samerun.formats import layout
from samerun.formats.locks import ImageSpec
from samerun.formats.manifest import LocalSource
from samerun.formats.verdict import Cell
from samerun.image.distributions import build_system, compilers
from samerun.image.versions import asks_git
from samerun.project import LockFiles, Project
from samerun.snapshot import named_blobs, patched, supply_from_git
from samerun.tree import Link, Tree, folders_of, manifest_of
from samerun.workbench import Workbench


@dataclass(frozen=True)
class Materials:
    experiment: Experiment
    documents: dict[str, bytes]  # the plan and the locks, by their place in a bundle
    patches: dict[str, bytes]  # by snapshot
    inputs: dict[str, Tree]  # by check
    local_trees: dict[str, Tree]  # by snapshot, for those that rest on a `path`
    stale_lock: Callable[[str], SamerunError]


def gather(
    bench: Workbench, project: Project, lock_files: LockFiles, cells: list[Cell]
) -> Materials:
    plan, locks, scratch = project.plan, lock_files.locks, bench.scratch
    patches = project.read_patches()
    if why := locks.stale(plan) or _changed_patch(project, locks, patches):
        raise project.stale_lock(why)

    inputs = {
        check: _inputs(project, check, scratch)
        for check in dict.fromkeys(cell.check for cell in cells)
    }
    local_trees: dict[str, Tree] = {}
    local_sources: dict[str, LocalSource] = {}
    for name in dict.fromkeys(cell.snapshot for cell in cells):
        origin, sources = plan.origin(name), locks.snapshots.snapshots[name].sources
        if origin.git:
            supply_from_git(bench, plan, name, sources[0], origin.git, project.folder)
        if origin.path is not None:
            unpatched = project.local_tree(name, scratch)
            tree = local_trees[name] = patched(plan, name, unpatched, patches, scratch)
            named_blobs(name, plan.snapshots[name], tree, unpatched)
            builders = [
                builder
                for source in sources
                for target in source.targets
                if (builder := locks.builder(name, target))
            ]
            _require_compilers(project, name, tree, builders)
            versioned = any(asks_git(builder, tree) for builder in builders)
            version = project.local_version(name, scratch) if versioned else None
            local_sources[name] = LocalSource(tree=manifest_of(tree), version=version)

    experiment = Experiment(
        plan=plan,
        locks=locks,
        inputs={check: manifest_of(tree) for check, tree in inputs.items()},
        local_sources=local_sources,
        harness=manifest_of({**bench.harness}),
    )
    documents = {layout.PLAN: project.plan_bytes, **lock_files.contents}
    return Materials(experiment, documents, patches, inputs, local_trees, project.stale_lock)


def _require_compilers(project: Project, name: str, tree: Tree, builders: list[ImageSpec]) -> None:
    system = build_system(f"The snapshot {name!r}", tree)
    if system and project.plan.settings(name).build_programs is None:
        wanted = set(compilers(tree, system))
        if any(wanted - {package.name for package in builder.conda} for builder in builders):
            raise project.stale_lock(f"the snapshot {name!r} now has code to compile")


def _inputs(project: Project, check: str, scratch: Path) -> Tree:
    patterns, origin = project.plan.checks[check].inputs, f"The check {check!r}"
    if not patterns:
        return {}
    folder = project.files(".", scratch)
    tree = folder.copy(patterns, origin)
    links = [path for path, node in tree.items() if isinstance(node, Link)]
    present = {".", *tree, *folders_of(tree)} if links else set()
    for path in links:
        target = os.path.relpath(os.path.realpath(folder.root / path), folder.root)
        if target not in present and (folder.root / path).exists():
            raise SamerunError(
                f"{origin}: the link {path} leads to {target}, which is not among its inputs.",
                "Add that to `inputs`.",
            )
    return tree


def _changed_patch(project: Project, locks: Locks, patches: dict[str, bytes]) -> str | None:
    for name, patch in patches.items():
        for source in locks.snapshots.snapshots[name].sources:
            if source.patches[-1:] != [hashlib.sha256(patch).hexdigest()]:
                return f"{project.plan.snapshots[name].patch} changed"
    return None
