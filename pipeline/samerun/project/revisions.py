"""Find the commit that a `path` snapshot comes from, and whether its files are that commit's."""

from samerun.core.formats.checkout import Revision
from samerun.core.patterns import matches_path
from samerun.project.files import ProjectFiles
from samerun.project.outputs import own_file_test
from samerun.sources.edits import committed_files, head_commit, is_unedited


def snapshot_revision(files: ProjectFiles, name: str) -> Revision:
    """The revision of the run's copy of a snapshot. Files that it leaves out do not count."""
    plan = files.project.plan
    snapshot = plan.origin(name)
    assert snapshot.path is not None
    folder = files.folder(snapshot.path)
    if not (folder.in_git and (commit := head_commit(folder.root))):
        return Revision()
    is_ours = own_file_test(files.project, files.outputs, folder.root)
    include, exclude = files.snapshot_patterns(name)
    committed = {
        path: blob
        for path, blob in committed_files(folder.root, commit).items()
        if any(matches_path(each, path) for each in include)
        and not (is_ours(path) or any(matches_path(each, path) for each in exclude))
    }
    is_patched = bool(plan.snapshots[name].base)
    is_same = not is_patched and is_unedited(files.snapshot_tree(name), committed)
    return Revision(commit=commit, edited=not is_same)
