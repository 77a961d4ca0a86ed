"""Turn a bundle into a project's folder, which gives the bundle no hold on the host.

Its plan is rewritten so that it names no path outside the folder, and no address to clone but the
user's own. The locks keep their packages.
"""

import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import variants_of
from samerun.core.formats.document import Malformed
from samerun.core.formats.locks import LockedSnapshot, Member, Source
from samerun.core.formats.sealing import check_distinct
from samerun.core.patterns import select_paths
from samerun.core.plan.locks import Locks, image_request, snapshot_request
from samerun.core.plan.model import Plan
from samerun.core.plan.parse import parse_plan
from samerun.core.text import numbered
from samerun.core.trust.verify import Verified
from samerun.errors import Refused, SamerunError
from samerun.fetch.archives import Archives
from samerun.host.files import remove, replace
from samerun.host.links import holds_links, is_link
from samerun.host.names import as_any_disk_reads, require_fitting_names, require_fitting_path
from samerun.host.permissions import set_permissions
from samerun.project.derived_plans import Table, as_a_folder, plan_bytes, standalone_document
from samerun.project.inputs import RunInputs
from samerun.project.locks import lock_files
from samerun.project.plan import LOCK_FOLDER, RESULTS_FOLDER, UNPACKED_MARK
from samerun.sources.git import git, local_repository
from samerun.sources.shape import check_tree
from samerun.sources.snapshots import patched
from samerun.sources.work_trees import WorkTree
from samerun.store.atomic import writing_to
from samerun.store.tree import Link, Spool, Tree, files_of, folders_of, placed_in

_UNSAFE = "It cannot be unpacked safely. `samerun rerun` writes none of its files."
_OTHER_DISK = (
    "Use a folder with a shorter path, or on a disk of Linux or WSL. A plain `samerun rerun` "
    "writes none of these files."
)
_NO_MONITOR = ("-c", "core.fsmonitor=false")
_RESERVED = {".git", "git~1", RESULTS_FOLDER}
_MARK_TEXT = """\
samerun unpacked this folder from a bundle, whose code may be a stranger's.
While this file is here, samerun runs that code on the strongest runtime.
"""


def check_unpack_destination(folder: Path) -> None:
    require_fitting_path(folder, "Name another folder.")
    if os.path.lexists(folder) and (is_link(folder) or not folder.is_dir() or os.listdir(folder)):
        raise SamerunError(f"{folder} exists, and is not an empty folder.", "Name a new folder.")


def project_tree(
    bundle: Verified, inputs: RunInputs, archives: Archives, repositories: Mapping[str, str]
) -> Tree:
    """All files of the folder. Raises `Refused` if one of them is unsafe to write."""
    plan = bundle.experiment.plan
    _require_repositories(bundle, repositories)
    tree: Tree = {}
    for files in inputs.check_inputs.values():
        _add(bundle, tree, files)
    tops = {path.partition("/")[0].casefold() for path in tree}
    home = next(name for name in numbered("sources") if name not in tops)
    document = standalone_document(plan, bundle.experiment.locks, with_placed=False)
    texts = {UNPACKED_MARK: _MARK_TEXT.encode()}
    _add(bundle, tree, _move_snapshots(bundle, inputs, archives, repositories, document, home))
    for name, check in document["checks"].items():
        _select_inputs(check, plan, name, inputs.check_inputs[name], home)
    texts[bundle_paths.PLAN] = plan_bytes(document)
    new = parse_plan(texts[bundle_paths.PLAN], f"{bundle.label}: {bundle_paths.PLAN}")
    locks = lock_files(plan.name, _locks_for(new, bundle.experiment.locks))
    for path, content in locks.contents.items():
        texts[f"{LOCK_FOLDER}/{path}"] = content
    # These replace any files of their names: a check's inputs may hold the signer's plan and locks.
    with Spool(archives.cache.scratch) as spool:
        tree |= {path: spool.add(text) for path, text in texts.items()}
    _check(bundle, tree)
    return tree


def _require_repositories(bundle: Verified, repositories: Mapping[str, str]) -> None:
    """Raise if a commit would become a folder, and so lose the keys that repeat its build."""
    plan = bundle.experiment.plan
    for variant in variants_of(bundle.cells):
        name, origin = plan.lineage(variant.snapshot)[0], plan.origin(variant.snapshot)
        if origin.git and origin.rebuild_keys and name not in repositories:
            raise SamerunError(
                f"The snapshot {name!r} of {bundle.label} cannot become a folder, since it has "
                f"`{origin.rebuild_keys[0]}`.",
                f"Say where to clone it from: --git {name}=URL. Its plan suggests {origin.git}",
            )


def write_snapshots(
    bundle: Verified, inputs: RunInputs, archives: Archives, folder: Path, names: Sequence[str]
) -> Table:
    """Write only the snapshots' files. Return the tables of `names`, and of their bases.

    The tables are for a plan in `folder`, and name the very releases that the bundle has locked.
    """
    plan, locks = bundle.experiment.plan, bundle.experiment.locks
    document = standalone_document(plan, locks, with_placed=True)
    tree = _move_snapshots(bundle, inputs, archives, {}, document, "sources")
    _check(bundle, tree)
    write_project(tree, folder)
    tables, pending = {}, list(names)
    for name in pending:  # grows as it goes
        # A snapshot with no source and no settings is not in the document.
        table = tables[name] = document.get("snapshots", {}).get(name, {})
        if "base" in table:
            pending.append(table["base"])
        sources = locks.snapshots.snapshots[name].sources
        releases = {(s.archive.name, s.archive.version) for s in sources if s.archive}
        if "pypi" in table and len(releases) == 1:
            table["pypi"] = "==".join(releases.pop())
    return tables


def _move_snapshots(
    bundle: Verified,
    inputs: RunInputs,
    archives: Archives,
    repositories: Mapping[str, str],
    document: Table,
    home: str,
) -> Tree:
    """Have the snapshots of `document` take their files from below `home`, and return those."""
    plan = bundle.experiment.plan
    if inputs.member_trees:
        document.setdefault("snapshots", {name: {} for name in plan.snapshots})
    folders = _folders(bundle, inputs, archives, repositories)
    tree: Tree = {}
    for name in list(document.get("snapshots", ())):
        table = document["snapshots"][name]
        origin, is_cloned = plan.origin(name), plan.lineage(name)[0] in repositories
        if name in folders:
            _add(bundle, tree, placed_in(f"{home}/{name}", folders[name]))
            table = as_a_folder(
                plan, bundle.experiment.locks, name, f"{home}/{name}", with_placed=False
            )
            table |= _version(bundle, name)
        elif origin.wheels and name in inputs.local_trees:
            _add(bundle, tree, placed_in(f"{home}/{name}", inputs.local_trees[name]))
            table["wheels"] = [f"{home}/{name}/*.whl"]
        elif origin.path is not None or origin.wheels or (origin.git and not is_cloned):
            del document["snapshots"][name]  # no cell uses it, so the bundle lacks its files
            continue
        elif "git" in table:
            url = repositories[name]
            commit = bundle.experiment.locks.snapshots.snapshots[name].sources[0].commit
            table |= {"git": local_repository(url, Path.cwd()) or url, "rev": commit}
            table |= {"members": origin.members} if origin.members else {}
        elif "patch" in table:
            table["patch"] = f"{home}/{name}.diff"
            with Spool(archives.cache.scratch) as spool:
                tree[table["patch"]] = spool.add(inputs.patches[name])
        for (snapshot, member), files in inputs.member_trees.items():
            if snapshot == name:
                _add(bundle, tree, placed_in(f"{home}/{name}.members/{member}", files))
                table.setdefault("members", []).append(f"{home}/{name}.members/{member}")
        document["snapshots"][name] = table
    return tree


def write_project(tree: Tree, folder: Path) -> None:
    """Write the folder as a whole, as a Git repository of its own with no commit.

    Inside another repository, that one's .gitignore would otherwise hide files from the cells.
    Where the disk has no links or executable bits, the repository keeps them, as in a clone.
    """
    partial = folder.absolute().with_name(f".samerun-{secrets.token_hex(4)}")
    links = {path: node.target for path, node in tree.items() if isinstance(node, Link)}
    spare = max(len(partial.name) - len(folder.absolute().name), 0)
    require_fitting_names(folder, tree, _OTHER_DISK, spare)
    partial.mkdir(parents=True)
    try:
        with writing_to(folder):
            has_links = not links or holds_links(partial)
            _write_files(partial, tree, links, has_links)
        # This file system has the last word: it may ignore letter case, for example.
        for path in links:
            if not Path(os.path.realpath(partial / path)).is_relative_to(partial.resolve()):
                raise Refused(f"The bundle's link {path} leads out of its folder.", _UNSAFE)
        _add_to_new_repository(partial, tree, {} if has_links else links)
        if folder.is_dir():  # it may be the working directory of the user's shell
            for child in partial.iterdir():
                replace(child, folder / child.name)
        else:
            replace(partial, folder)
    finally:
        remove(partial)


def _write_files(root: Path, tree: Tree, links: Mapping[str, str], has_links: bool) -> None:
    """Links come last and nothing is overwritten, so no link is followed."""
    for folder in sorted(folders_of(tree)):
        (root / folder).mkdir()
    for path, file in files_of(tree).items():
        with open(root / path, "xb") as stream:
            stream.writelines(file.chunks())
            set_permissions(stream.fileno(), file.mode)
    for path, target in links.items():
        if has_links:
            os.symlink(target, root / path)
        else:
            with open(root / path, "xb") as stream:
                stream.write(target.encode())


def _add_to_new_repository(root: Path, tree: Tree, links_in_files: Mapping[str, str]) -> None:
    git(root, "init", "--quiet", "--template=")
    # The files have the bundle's line ends, which the user's own settings must not undo.
    git(root, "config", "core.autocrlf", "false")
    git(root, "config", "core.eol", "lf")
    git(root, *_NO_MONITOR, "add", "--intent-to-add", "--force", ".")
    executables = [path for path, file in files_of(tree).items() if file.executable]
    if executables and not WorkTree(root).has_modes:
        listed = os.fsencode("".join(f"{path}\0" for path in executables))
        git(root, *_NO_MONITOR, "update-index", "--chmod=+x", "-z", "--stdin", stdin=listed)
    if links_in_files:
        git(root, "config", "core.symlinks", "false")
        rows = []
        for path, target in links_in_files.items():
            blob = git(root, "hash-object", "-w", "--stdin", stdin=target.encode()).strip()
            rows.append(b"120000 %b\t%b\0" % (blob, os.fsencode(path)))
        git(root, *_NO_MONITOR, "update-index", "-z", "--index-info", stdin=b"".join(rows))


def _folders(
    bundle: Verified, inputs: RunInputs, archives: Archives, repositories: Mapping[str, str]
) -> dict[str, Tree]:
    """The files of each snapshot that becomes a folder: a `path`, or a commit in the bundle."""
    plan = bundle.experiment.plan
    folders = {n: tree for n, tree in inputs.local_trees.items() if plan.origin(n).path is not None}
    for variant in variants_of(bundle.cells):
        name = variant.snapshot
        archive = bundle.experiment.locks.source(variant).archive
        # The `members` of a `git` snapshot could name only folders of its commit.
        is_cloned = plan.lineage(name)[0] in repositories and not inputs.member_trees
        if plan.origin(name).git and archive and not is_cloned:
            tree = archives.tree(archive)
            folders[name] = patched(plan, name, tree, inputs.patches, archives.cache.scratch)
    return folders


def _version(bundle: Verified, name: str) -> Table:
    """The version that the snapshot's build got, for a build that would ask Git for it."""
    locked = bundle.experiment.locks.snapshots.snapshots[name]
    local = bundle.experiment.local_sources.get(name)
    asking = []
    for cell in (cell for cell in bundle.cells if cell.snapshot == name):
        if any(source.asks_git for source in locked.sources) or (local and not local.checkout):
            asking.append(bundle_paths.snapshot_build_folder(cell.variant))
        for member, entry in bundle.experiment.locks.members(cell).items():
            if entry.asks_git:
                asking.append(bundle_paths.member_build_folder(cell.variant, member))
    for folder in filter(bundle.builds.__contains__, asking):
        for file in bundle.builds[folder].record.files:
            if file.endswith(".whl") and "-" in file:
                return {"version": file.split("-")[1]}
    version = bundle.experiment.plan.origin(name).version
    return {"version": version} if version else {}


def _select_inputs(check: Table, plan: Plan, name: str, files: Tree, home: str) -> None:
    """Have the check's patterns select in the new folder what they selected in the signer's."""
    paths = [*files, *plan.downloads_of(name)]
    check["inputs"] = [glob for glob in plan.checks[name].inputs if select_paths(glob, paths)]
    ours = [f"{home}/a", UNPACKED_MARK]
    if any(select_paths(glob, ours) or glob.startswith("*") for glob in check["inputs"]):
        check["exclude"] = [*check.get("exclude", ()), home, UNPACKED_MARK]


def _locks_for(plan: Plan, locks: Locks) -> Locks:
    """The same choices, as locks of the rewritten plan."""
    snapshots = {}
    for name, snapshot in plan.snapshots.items():
        sources = locks.snapshots.snapshots[name].sources
        if snapshot.path:
            blank: Table = {"patches": [], "blobs": {}, "licenses": {}}
            sources = [
                Source(
                    targets=source.targets,
                    distribution=source.distribution,
                    members=_without_git(source.members or {}) or None,
                    **blank,
                )
                for source in sources
            ]
        snapshots[name] = LockedSnapshot(request=snapshot_request(plan, name), sources=sources)
    snapshot_lock = locks.snapshots.model_copy(update={"snapshots": snapshots})
    changed = {"request": image_request(plan, snapshot_lock), "pins": None, "referred": None}
    return Locks(locks.images.model_copy(update=changed), snapshot_lock)


def _without_git(members: Mapping[str, Member]) -> dict[str, Member]:
    """The members for builds that get the snapshot's `version`, and no repository."""
    return {name: member.model_copy(update={"asks_git": None}) for name, member in members.items()}


def _add(bundle: Verified, tree: Tree, more: Tree) -> None:
    for path, node in more.items():
        known = tree.setdefault(path, node)
        if getattr(known, "sha256", known) != getattr(node, "sha256", node):
            raise Refused(f"{bundle.label} has two different files called {path}.", _UNSAFE)


def _check(bundle: Verified, tree: Tree) -> None:
    try:
        check_distinct(tree)
        check_tree(bundle.label, tree, _UNSAFE)
    except Malformed as error:
        raise Refused(f"{bundle.label}: {error}.", _UNSAFE) from None
    except SamerunError as error:
        raise Refused(error.problem, _UNSAFE) from None
    names = {as_any_disk_reads(path) for path in tree.keys() | folders_of(tree)}
    # Git also takes any folder with these for a repository, and would obey its `config`.
    for folder in (name[:-4] for name in names if f"/{name}".endswith("/head")):
        if f"{folder}commondir" in names or {f"{folder}objects", f"{folder}refs"} <= names:
            raise Refused(f"{bundle.label}: {folder or 'it'} looks like a Git repository.", _UNSAFE)
    for path, node in tree.items():
        target = node.target if isinstance(node, Link) else ""
        parts = set(as_any_disk_reads(f"{path}/{target}").split("/"))
        if max(map(len, path.encode().split(b"/"))) > 255 or len(target.encode()) > 1024:
            raise Refused(f"{bundle.label}: {path[:60]}: a name or link is too long.", _UNSAFE)
        if reserved := parts & (_RESERVED | {".gitmodules"} if target else _RESERVED):
            raise Refused(f"{bundle.label}: {path} has to do with {min(reserved)}.", _UNSAFE)
