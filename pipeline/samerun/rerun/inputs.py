"""Take the inputs of a rerun, and the recordings for a replay, from a verified bundle.

The bundle may be a stranger's, so no host path that it names is ever used, and an address only
if the user approves it.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell, variants_of
from samerun.core.formats.locks import SdistDependency
from samerun.core.formats.manifest import LinkEntry, Manifest
from samerun.core.plan.model import Plan
from samerun.core.rules import INTERFACE_FILE, HarnessInterface
from samerun.core.text import short_list
from samerun.core.trust.verify import Verified
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives, fetch_downloads, supply_dependency, supply_from_git
from samerun.harness import (
    COMMAND_MODULES,
    COMMAND_START,
    LAUNCHER,
    OBSERVER,
    PROGRAMS,
    Harness,
    HarnessCode,
)
from samerun.models.consent import Bindings, Consent, bind_given, require_gateway
from samerun.models.replay import Recording
from samerun.project.inputs import RunInputs
from samerun.project.locks import lock_files
from samerun.release.payload import packages_by_path
from samerun.sources import git
from samerun.sources.shape import check_tree
from samerun.store.threads import lazily
from samerun.store.tree import File, Link, Spool, Tree

_TELL_SIGNER = "This bundle cannot be rerun. Tell its signer."
_LONGEST_LAUNCHER = 2**17 - 1  # it is passed as one argument, and this is Linux's limit for one


def harness_of(bundle: Verified) -> HarnessCode:
    """Return the bundle's copy of the harness. Raise if it is incomplete or cannot be started."""
    paths = {name: f"{bundle_paths.HARNESS}/{name}" for name in bundle.experiment.harness.files}
    interface = HarnessInterface()
    if INTERFACE_FILE in paths:
        interface = bundle.files.parse(HarnessInterface, paths[INTERFACE_FILE])
    needed = [*PROGRAMS, *interface.pytest_files]
    if bundle.experiment.rules.observes:
        needed.append(OBSERVER)
    if bundle.experiment.rules.reports_commands:
        needed += [COMMAND_START, *COMMAND_MODULES]
    for name in needed:
        if name not in paths:
            problem = f"{bundle.label}: {bundle_paths.HARNESS}/{name} is missing."
            raise SamerunError(problem, _TELL_SIGNER)
    if bundle.files.size(paths[LAUNCHER]) > _LONGEST_LAUNCHER:
        raise SamerunError(f"{bundle.label}: {paths[LAUNCHER]} is too long.", _TELL_SIGNER)
    return {name: bundle.chunks(path) for name, path in paths.items()}


def inputs_of(
    bundle: Verified,
    archives: Archives,
    harness: Harness,
    repositories: Mapping[str, str],
    consent: Consent | None,
) -> RunInputs:
    """Return the inputs of a rerun, and tell `archives` about the archives in the bundle.

    `repositories` maps the names of git snapshots to the URLs that the user gave with `--git`.
    Without `consent`, the plan's downloads are not fetched.
    """
    plan = bundle.experiment.plan
    scratch = archives.cache.scratch
    supply_archives(archives, bundle)
    _bind_repositories(archives, bundle, repositories)
    documents = {path: _read(bundle, path) for path in bundle.plan_files}
    if bundle.release.platform not in plan.platforms:  # `moved_to` has made other locks
        documents |= lock_files(plan.name, bundle.experiment.locks).contents
    check_inputs = check_inputs_of(bundle, scratch)
    local_trees = {}
    for name, local in bundle.experiment.local_sources.items():
        locked = bundle.experiment.locks.snapshots.snapshots[name]
        folder = bundle_paths.source_folder(name, locked, locked.sources[0])
        local_trees[name] = _tree(scratch, bundle, folder, local.tree, {})
    member_trees = {}
    for key, local in bundle.experiment.member_sources.items():
        member_trees[key] = _tree(scratch, bundle, bundle_paths.member_folder(*key), local.tree, {})
    downloads = {}
    if consent:
        approve = partial(consent.require_downloads, bundle.label)
        downloads = fetch_downloads(archives, plan.downloads_of(*plan.checks), approve)
    return RunInputs(
        experiment=bundle.experiment,
        documents=documents,
        patches=patches_of(bundle),
        check_inputs=check_inputs,
        local_trees=local_trees,
        member_trees=member_trees,
        downloads=downloads,
        harness=harness,
        from_sdist={b.snapshot for b in bundle.builds.values() if b.snapshot and b.record.sdist},
        stale_lock=lambda why: SamerunError(
            f"{bundle.label}: its locks are stale: {why}.", _TELL_SIGNER
        ),
    )


def check_inputs_of(bundle: Verified, scratch: Path) -> dict[str, Tree]:
    """The input files of each of the bundle's checks."""
    trees = {}
    for check, manifest in bundle.experiment.inputs.items():
        places = bundle_paths.input_files(bundle.files.sums, manifest)
        trees[check] = _tree(scratch, bundle, bundle_paths.INPUTS, manifest, places)
    return trees


def patches_of(bundle: Verified) -> dict[str, bytes]:
    """The patch of each patched snapshot."""
    snapshots = bundle.experiment.plan.snapshots
    patched = [name for name, snapshot in snapshots.items() if snapshot.patch]
    return {name: _read(bundle, bundle_paths.patch(name)) for name in patched}


def _read(bundle: Verified, path: str) -> bytes:
    return b"".join(bundle.chunks(path))


def _tree(
    scratch: Path, bundle: Verified, folder: str, manifest: Manifest, places: Mapping[str, str]
) -> Tree:
    """The files of `manifest`, which lie in `folder` unless `places` says otherwise."""
    tree: Tree = {}
    with Spool(scratch) as spool:
        for path, entry in manifest.files.items():
            if isinstance(entry, LinkEntry):
                tree[path] = Link(entry.link)
            else:
                place = places.get(path, f"{folder}/{path}")
                tree[path] = spool.add(bundle.chunks(place), entry.executable)
    check_tree(f"{bundle.label}: {folder}", tree, _TELL_SIGNER)
    return tree


def supply_archives(archives: Archives, bundle: Verified) -> None:
    """Let `archives` take each package that the bundle contains from it, and not download it."""

    def take(path: str) -> File:
        return archives.cache.add(bundle.chunks(path))

    for path, package in packages_by_path(bundle.experiment.locks, list(bundle.cells)).items():
        if bundle.files.sums.get(path) == package.sha256:
            archives.suppliers[package.sha256] = partial(take, path)
    for name, download in (bundle.experiment.plan.downloads or {}).items():
        if bundle.files.sums.get(path := bundle_paths.download(name)) == download.sha256:
            archives.suppliers[download.sha256] = partial(take, path)


def _bind_repositories(
    archives: Archives, bundle: Verified, repositories: Mapping[str, str]
) -> None:
    """Let `archives` clone git snapshots from the user's URLs. Raise if a needed URL is missing."""
    plan = bundle.experiment.plan
    names = [name for name, snapshot in plan.snapshots.items() if snapshot.git]
    dependencies = bundle.experiment.locks.git_dependencies(list(bundle.cells))
    _bind_dependencies(archives, bundle, dependencies, repositories)
    if unknown := repositories.keys() - names - {d.sdist.name for d in dependencies}:
        raise SamerunError(
            f"{bundle.label} has no git snapshot or Git dependency {min(unknown)!r}.",
            f"It has: {short_list(names) or 'none'}.",
        )
    for variant in variants_of(bundle.cells):
        name = plan.lineage(variant.snapshot)[0]
        source = bundle.experiment.locks.source(variant)
        if name in repositories:
            supply_from_git(archives, plan, name, source, repositories[name], Path.cwd())
        elif name in names and source.archive and source.archive.sha256 not in archives.suppliers:
            raise SamerunError(
                f"{bundle.label} does not contain the snapshot {name!r}, commit {source.commit}.",
                f"Say where to clone it from: --git {name}=URL. Its plan suggests "
                f"{plan.snapshots[name].git}",
            )


def _bind_dependencies(
    archives: Archives,
    bundle: Verified,
    dependencies: Sequence[SdistDependency],
    repositories: Mapping[str, str],
) -> None:
    """The same for Git dependencies. One address serves all the packages of a commit."""

    def clone_with(name: str, commit: str) -> Path:
        git.find_commit(archives.clones[name](), commit, f"The repository given for {name}")
        return archives.clones[name]()

    for dependency in dependencies:
        if url := repositories.get(name := dependency.sdist.name):
            clone = partial(git.clone, url, Path.cwd(), archives.cache.scratch)
            archives.clones.setdefault(name, lazily(clone))
            supply_dependency(archives, dependency, partial(clone_with, name))
    for dependency in dependencies:
        if dependency.git and dependency.sdist.sha256 not in archives.suppliers:
            name = dependency.sdist.name
            raise SamerunError(
                f"{bundle.label} does not contain {name}, commit {dependency.git.commit}.",
                f"Say where to clone it from: --git {name}=URL.",
            )


def bind_or_replay(
    bundle: Verified,
    plan: Plan,
    cells: Iterable[Cell],
    urls: Mapping[str, str],
    variables: Mapping[str, str],
) -> tuple[Bindings, list[Cell]]:
    """Bind the routes of the checks that run live, and list the cells that are replayed instead.

    A check is replayed if the bundle has its recordings, and `urls` names none of its routes.
    """
    recorded = recorded_cells(bundle)
    live, replayed = list[Cell](), list[Cell]()
    for cell in cells:
        routes = plan.checks[cell.check].routes
        names = {*routes, *(f"{cell.check}.{route}" for route in routes)}
        is_replayed = cell in recorded and names.isdisjoint(urls)
        (replayed if is_replayed else live).append(cell)
    require_gateway(cell.check for cell in replayed)
    return bind_given(plan, urls, variables, live), replayed


def recorded_cells(bundle: Verified) -> set[Cell]:
    traffics = {cell: result.record.traffic for cell, result in bundle.cells.items()}
    return {cell for cell, traffic in traffics.items() if traffic and traffic.recording}


def recordings_of(bundle: Verified, cells: Iterable[Cell], scratch: Path) -> dict[Cell, Recording]:
    """Copy the recordings of these cells to `scratch`."""
    recordings = {}
    with Spool(scratch) as spool:
        for cell in cells:
            if traffic := bundle.cells[cell].record.traffic:
                path = bundle.cells[cell].path(bundle_paths.RECORDING)
                recordings[cell] = Recording(traffic, spool.add(bundle.chunks(path)))
    return recordings
