"""Copy and hash everything that a run takes from the user's project, before any cell starts."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.formats.checkout import Checkout
from samerun.core.formats.locks import ImageSpec
from samerun.core.formats.manifest import LocalSource
from samerun.core.plan.experiment import Experiment
from samerun.core.plan.locks import Locks
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives, fetch_downloads, supply_dependency, supply_from_git
from samerun.harness import Harness
from samerun.host.paths import relative_path
from samerun.project.crates import RustProject, why_crates_are_stale
from samerun.project.files import ProjectFiles, read_patches
from samerun.project.freshness import require_fresh
from samerun.project.locks import LockFiles, stale_lock
from samerun.project.plan import Project
from samerun.sources.build_system import build_system, compilers
from samerun.sources.shape import resolve_links
from samerun.sources.snapshots import named_blobs, patched, project_files
from samerun.store.tree import File, Link, Tree, folders_of, found_in, manifest_of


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
    # By snapshot and name, for the members that lie outside their snapshot.
    member_trees: dict[tuple[str, str], Tree] = field(default_factory=dict)
    member_folders: dict[tuple[str, str], str] = field(default_factory=dict)  # from the plan's
    wheel_only: Collection[str] = ()  # snapshots whose cells get the built wheel, and no source
    from_sdist: Collection[str] = ()  # snapshots whose wheels are built from their sdist
    compares_wheels: bool = False  # whether those are compared with the wheels of their trees
    keeps_edits: bool = False  # whether cells send back the files that they edit

    def members_of(self, cell: Cell) -> dict[str, Tree]:
        """The files of the cell's members that lie outside its snapshot, by the user's folder."""
        keys = self.experiment.locks.outside_members([cell])
        return {
            self.member_folders[k]: self.member_trees[k] for k in keys if k in self.member_folders
        }


def gather_inputs(
    files: ProjectFiles,
    lock_files: LockFiles,
    archives: Archives,
    harness: Harness,
    cells: Sequence[Cell],
    snapshots: Iterable[str] = (),
) -> RunInputs:
    """Copy what these cells, and any further snapshots, need. Raises if a lock is stale."""
    project, locks = files.project, lock_files.locks
    plan, patches = project.plan, read_patches(project)
    require_fresh(files, locks)
    supply_git_dependencies(files, locks, archives)

    inputs = {check: _check_inputs(files, check) for check in dict.fromkeys(c.check for c in cells)}
    local_trees: dict[str, Tree] = {}
    local_sources: dict[str, LocalSource] = {}
    for name in dict.fromkeys([*(cell.snapshot for cell in cells), *snapshots]):
        origin, variants = plan.origin(name), locks.variants(plan, name)
        if origin.git:
            source = locks.source(variants[0])
            supply_from_git(archives, plan, name, source, origin.git, project.folder)
        if origin.is_local:
            unpatched = files.snapshot_tree(name)
            tree = local_trees[name] = patched(plan, name, unpatched, patches, files.scratch)
            named_blobs(name, plan.snapshots[name], tree, unpatched)
            builders = [builder for each in variants if (builder := locks.builder(each))]
            if plan.settings(name).build_programs is None:
                built = project_files(name, origin, tree)
                _require_compilers(project, f"snapshot {name!r}", built, builders)
            programs = [*plan.programs, *(plan.settings(name).build_programs or ())]
            rust = RustProject(f"the snapshot {name!r}", tree, origin.project or "", programs)
            _require_crates(project, archives, rust, builders)
            asks_git = any(locks.source(variant).needs_repository for variant in variants)
            checkout = files.snapshot_checkout(name, asks_git)
            local_sources[name] = _local_source(tree, checkout, origin.version)

    member_trees, member_sources, member_folders = {}, {}, {}
    checked = set()
    for cell in cells:
        for name, member in locks.members(cell).items():
            key = (cell.snapshot, name)
            if member.folder is None and key not in member_trees:
                local = files.in_use(cell.snapshot, locks).members.get(name)
                if not local:
                    raise stale_lock(project, f"nothing says where the member {name} is")
                member_trees[key] = files.member_tree(local.folder)
                member_folders[key] = files.shown(local.folder)
                checkout = files.member_checkout(local.folder, bool(member.asks_git))
                member_sources[key] = _local_source(member_trees[key], checkout)
            tree = member_trees.get(key) or local_trees.get(cell.snapshot, {})
            builder = locks.member_builder(cell.variant, name)
            own_files = found_in(member.folder or "", tree)
            _require_compilers(project, f"member {name}", own_files, [builder])
            if tree and (cell.variant, name) not in checked:
                checked.add((cell.variant, name))
                rust = RustProject(f"the member {name}", tree, member.folder or "", plan.programs)
                _require_crates(project, archives, rust, [builder])

    manifests = {check: manifest_of(tree) for check, tree in inputs.items()}
    experiment = Experiment(
        plan, locks, manifests, local_sources, harness.manifest, harness.rules, member_sources
    )
    documents = {bundle_paths.PLAN: project.plan_bytes, **lock_files.contents}
    stale = partial(stale_lock, project)
    approve = partial(files.consent.require_downloads, str(project.plan_file))
    downloads = fetch_downloads(archives, plan.downloads_of(*inputs), approve)
    return RunInputs(
        experiment,
        documents,
        patches,
        inputs,
        local_trees,
        downloads,
        harness,
        stale,
        member_trees,
        member_folders,
    )


def supply_git_dependencies(files: ProjectFiles, locks: Locks, archives: Archives) -> None:
    """Tell `archives` to clone a dependency from Git if the cache lacks its commit."""

    def clone_with(snapshot: str, name: str, request: str, commit: str) -> Path:
        if not (place := files.in_use(snapshot, locks).repositories.get(request)):
            # A lock has no address. Locking learns it again, from a wheel's metadata.
            raise stale_lock(files.project, f"the cache lacks the commit of {name}")
        return files.repositories.find(name, place, commit)[0]

    for snapshot in files.project.plan.snapshots:
        for _, spec in locks.run_images(snapshot):
            for dependency in spec.sdists:
                if dependency.git:
                    asked = (snapshot, dependency.sdist.name, dependency.git.request)
                    supply_dependency(archives, dependency, partial(clone_with, *asked))


def _local_source(tree: Tree, checkout: Checkout | None, version: str | None = None) -> LocalSource:
    return LocalSource(
        format=2 if checkout else 1, tree=manifest_of(tree), version=version, checkout=checkout
    )


def _require_compilers(project: Project, label: str, tree: Tree, builders: list[ImageSpec]) -> None:
    """Report a stale lock if a project now needs a compiler that its build image lacks."""
    if system := build_system(f"The {label}", tree):
        wanted = set(compilers(tree, system))
        if any(wanted - {package.name for package in builder.conda} for builder in builders):
            raise stale_lock(project, f"the {label} now has code to compile")


def _require_crates(
    project: Project, archives: Archives, rust: RustProject, builders: list[ImageSpec]
) -> None:
    """Report a stale lock if a project now needs other crates, or another release of Rust."""
    if not project.is_unpacked and (why := why_crates_are_stale(rust, builders, archives)):
        raise stale_lock(project, why)


def _check_inputs(files: ProjectFiles, check: str) -> Tree:
    """Copy a check's `inputs`. A link to an existing file outside them is an error."""
    tree, origin = files.check_tree(check), f"The check {check!r}"
    if not (tree and (folder := files.input_folder())):
        return tree
    links = {path: node.target for path, node in tree.items() if isinstance(node, Link)}
    present = {".", *tree, *folders_of(tree)} if links else set()
    for path in links:
        # On disk, a link may be a file that holds its target.
        target = resolve_links(path, links) or "."
        if target not in present:
            target = relative_path(os.path.realpath(folder.root / target), folder.root)
        if target not in present and (folder.root / target).exists():
            raise SamerunError(
                f"{origin}: the link {path} leads to {target}, which is not among its inputs.",
                "Add that to `inputs`.",
            )
    return tree
