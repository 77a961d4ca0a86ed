"""Copy and hash everything that a run takes from the user's project, before any cell starts."""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial

from samerun.core.formats import bundle_paths
from samerun.core.formats.digests import sha256_of
from samerun.core.formats.locks import ImageSpec
from samerun.core.formats.manifest import LocalSource
from samerun.core.plan.experiment import Experiment
from samerun.core.plan.locks import Locks
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives, fetch_downloads, supply_from_git
from samerun.harness import Harness
from samerun.models.consent import Consent
from samerun.project.files import ProjectFiles, read_patches
from samerun.project.locks import LockFiles, require_fresh, stale_lock
from samerun.project.plan import Project
from samerun.sources.build_system import build_system, compilers
from samerun.sources.snapshots import named_blobs, patched
from samerun.store.tree import File, Link, Tree, folders_of, manifest_of


@dataclass(frozen=True)
class RunInputs:
    """Everything that a run starts from: the plan, its locks, copied files and the harness."""

    experiment: Experiment
    documents: dict[str, bytes]  # the plan and the locks, by their path in a bundle
    patches: dict[str, bytes]  # by snapshot
    check_inputs: dict[str, Tree]  # by check
    local_trees: dict[str, Tree]  # by snapshot, for `path` snapshots and patches of them
    downloads: dict[str, File]  # by path
    harness: Harness
    stale_lock: Callable[[str], SamerunError]  # makes the error, given the reason
    wheel_only: Collection[str] = ()  # snapshots whose cells get the built wheel, and no source
    keeps_edits: bool = False  # whether cells send back the files that they edit


def gather_inputs(
    files: ProjectFiles,
    lock_files: LockFiles,
    archives: Archives,
    harness: Harness,
    *,
    checks: Iterable[str],
    snapshots: Iterable[str],
    consent: Consent,
) -> RunInputs:
    """Copy what these checks and snapshots need from the project. Raises if a lock is stale."""
    project, locks = files.project, lock_files.locks
    plan, patches = project.plan, read_patches(project)
    require_fresh(project, locks)
    if why := _changed_patch(project, locks, patches):
        raise stale_lock(project, why)

    inputs = {check: _check_inputs(files, check) for check in dict.fromkeys(checks)}
    local_trees: dict[str, Tree] = {}
    local_sources: dict[str, LocalSource] = {}
    for name in dict.fromkeys(snapshots):
        origin, variants = plan.origin(name), plan.variants(name)
        if origin.git:
            source = locks.source(variants[0])
            supply_from_git(archives, plan, name, source, origin.git, project.folder)
        if origin.is_local:
            unpatched = files.snapshot_tree(name)
            tree = local_trees[name] = patched(plan, name, unpatched, patches, files.scratch)
            named_blobs(name, plan.snapshots[name], tree, unpatched)
            builders = [builder for each in variants if (builder := locks.builder(each))]
            _require_compilers(project, name, tree, builders)
            checkout = files.snapshot_checkout(
                name, any(locks.source(v).asks_git for v in variants)
            )
            local_sources[name] = LocalSource(
                format=2 if checkout else 1,
                tree=manifest_of(tree),
                version=origin.version,
                checkout=checkout,
            )

    manifests = {check: manifest_of(tree) for check, tree in inputs.items()}
    experiment = Experiment(plan, locks, manifests, local_sources, harness.manifest, harness.rules)
    documents = {bundle_paths.PLAN: project.plan_bytes, **lock_files.contents}
    stale = partial(stale_lock, project)
    approve = partial(consent.require_downloads, str(project.plan_file))
    downloads = fetch_downloads(archives, plan.downloads_of(*inputs), approve)
    return RunInputs(experiment, documents, patches, inputs, local_trees, downloads, harness, stale)


def _require_compilers(project: Project, name: str, tree: Tree, builders: list[ImageSpec]) -> None:
    """Report a stale lock if the snapshot now needs a compiler that its build image lacks."""
    system = build_system(f"The snapshot {name!r}", tree)
    if system and project.plan.settings(name).build_programs is None:
        wanted = set(compilers(tree, system))
        if any(wanted - {package.name for package in builder.conda} for builder in builders):
            raise stale_lock(project, f"the snapshot {name!r} now has code to compile")


def _check_inputs(files: ProjectFiles, check: str) -> Tree:
    """Copy a check's `inputs`. A link to an existing file outside them is an error."""
    tree, origin = files.check_tree(check), f"The check {check!r}"
    if not (tree and (folder := files.input_folder())):
        return tree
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
            if source.patches[-1:] != [sha256_of(patch)]:
                return f"{project.plan.snapshots[name].patch} changed"
    return None
