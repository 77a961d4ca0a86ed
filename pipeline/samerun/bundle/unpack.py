"""Take from a verified bundle what a rerun needs. A bundle chooses no host path and no address."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from samerun import harness
from samerun.errors import SamerunError
from samerun.formats import layout
from samerun.formats.locks import Package
from samerun.formats.manifest import LinkEntry, Manifest
from samerun.run.materials import Materials
from samerun.runtime.bwrap_program import pinned
from samerun.snapshot import supply_from_git
from samerun.sources.shape import check_tree
from samerun.text import some
from samerun.tree import File, Link, Spool, Tree
from samerun.trust.verify import Verified
from samerun.workbench import Workbench

_TELL_SIGNER = "This bundle cannot be rerun. Tell its signer."
_LONGEST_HARNESS_FILE = 2**17 - 1  # Linux takes no longer argument


def harness_of(bundle: Verified) -> dict[str, bytes]:
    entries = bundle.experiment.harness.files
    for name in harness.FILES:
        entry = entries.get(name)
        if entry is None or isinstance(entry, LinkEntry) or entry.size > _LONGEST_HARNESS_FILE:
            raise SamerunError(
                f"{bundle.label}: {layout.HARNESS}/{name} is missing or too long.", _TELL_SIGNER
            )
    return {name: _read(bundle, f"{layout.HARNESS}/{name}") for name in entries}


def materials_of(bench: Workbench, bundle: Verified, repositories: Mapping[str, str]) -> Materials:
    """`repositories` are the user's own addresses for git snapshots, by snapshot."""
    experiment = bundle.experiment
    plan, locked = experiment.plan, experiment.locks.snapshots.snapshots
    _supply_archives(bench, bundle)
    _bind_repositories(bench, bundle, repositories)
    return Materials(
        experiment=experiment,
        documents={path: _read(bundle, path) for path in bundle.plan_files},
        patches={
            name: _read(bundle, layout.patch(name))
            for name, each in plan.snapshots.items()
            if each.patch
        },
        inputs={
            check: _tree(bench, bundle, layout.INPUTS, manifest)
            for check, manifest in experiment.inputs.items()
        },
        local_trees={
            name: _tree(
                bench,
                bundle,
                layout.source_folder(name, locked[name], locked[name].sources[0]),
                local.tree,
            )
            for name, local in experiment.local_sources.items()
        },
        stale_lock=lambda why: SamerunError(
            f"{bundle.label}: its locks are stale: {why}.", _TELL_SIGNER
        ),
    )


def _read(bundle: Verified, path: str) -> bytes:
    return b"".join(bundle.chunks(path))


def _tree(bench: Workbench, bundle: Verified, folder: str, manifest: Manifest) -> Tree:
    with Spool(bench.scratch) as spool:
        tree: Tree = {
            path: Link(entry.link)
            if isinstance(entry, LinkEntry)
            else spool.add(bundle.chunks(f"{folder}/{path}"), entry.executable)
            for path, entry in manifest.files.items()
        }
    check_tree(f"{bundle.label}: {folder}", tree, _TELL_SIGNER)
    return tree


def _supply_archives(bench: Workbench, bundle: Verified) -> None:
    def take(path: str) -> File:
        return bench.cache.add(bundle.chunks(path))

    packages: dict[str, Package] = {
        layout.package(each): each for each in bundle.experiment.locks.packages(list(bundle.cells))
    }
    packages |= {layout.tool(each): each for each in pinned(bench.platform)}
    for path, package in packages.items():
        if bundle.files.sums.get(path) == package.sha256:
            bench.suppliers[package.sha256] = partial(take, path)


def _bind_repositories(bench: Workbench, bundle: Verified, repositories: Mapping[str, str]) -> None:
    plan, locks = bundle.experiment.plan, bundle.experiment.locks
    names = [name for name, snapshot in plan.snapshots.items() if snapshot.git]
    for name in repositories.keys() - names:
        raise SamerunError(
            f"{bundle.label} has no git snapshot {name!r}.", f"It has: {some(names) or 'none'}."
        )
    for cell in bundle.cells:
        name, source = plan.lineage(cell.snapshot)[0], locks.source(cell.snapshot, cell.target)
        if name in repositories:
            supply_from_git(bench, plan, name, source, repositories[name], Path.cwd())
        elif name in names and source.archive and source.archive.sha256 not in bench.suppliers:
            raise SamerunError(
                f"{bundle.label} does not contain the snapshot {name!r}, commit {source.commit}.",
                f"Say where to clone it from: --git {name}=URL. Its plan suggests "
                f"{plan.snapshots[name].git}",
            )
