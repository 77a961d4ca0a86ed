"""Find the commit that a `path` snapshot comes from, and whether its files are that commit's."""

from samerun.core.formats.checkout import Revision
from samerun.core.patterns import matches_path
from samerun.project.files import ProjectFiles
from samerun.project.outputs import own_file_test
from samerun.sources.checkout import edited_files, head_commit
from samerun.store.tree import folders_of


def snapshot_revision(files: ProjectFiles, name: str) -> Revision:
    """The revision of the snapshot `name`. Edits to files that it leaves out do not count."""
    plan = files.project.plan
    snapshot = plan.origin(name)
    assert snapshot.path is not None
    folder = files.folder(snapshot.path)
    if not (folder.in_git and (commit := head_commit(folder.root))):
        return Revision()
    tree = files.snapshot_tree(name)
    submodules = folders_of(tree)  # Git names a folder among the edits only if it is one
    is_ours = own_file_test(files.project, files.outputs, folder.root)

    def counts(path: str) -> bool:
        """Whether the snapshot has `path`, or would if it had not been deleted."""
        is_included = any(matches_path(each, path) for each in snapshot.include or ["."])
        is_excluded = any(matches_path(each, path) for each in snapshot.exclude or ())
        return (is_included or path in submodules) and not is_excluded and not is_ours(path)

    edits = edited_files(folder.root, commit, files.scratch)
    is_patched = bool(plan.snapshots[name].base)
    edited = is_patched or bool(folder.untracked(tree)) or any(map(counts, edits))
    return Revision(commit=commit, edited=edited)
