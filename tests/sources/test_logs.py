"""Which files are logs, and so stay out of a copy."""

import pytest

from samerun.sources.folder import Folder
from support.small_projects import commit, write_files


@pytest.mark.parametrize(
    ("in_git", "patterns", "copied", "named"),
    [
        (True, ["."], "a.py data/kept.log", "data/new.log nohup.out"),
        (True, [".", "data/new.log"], "a.py data/kept.log data/new.log", "nohup.out"),
        (False, ["."], "a.py data/kept.log data/new.log", "nohup.out"),
    ],
)
def test_a_log_is_untracked_and_not_asked_for(project, tmp_path, in_git, patterns, copied, named):
    (commit if in_git else write_files)(project, {"a.py": "", "data/kept.log": ""})
    write_files(project, {"data/new.log": "", "nohup.out": "", "out.json": ""})
    folder = Folder(project.folder, lambda _: False, tmp_path, own_logs={"out.json"})
    assert list(folder.copy(patterns, "The check")) == copied.split()
    assert folder.left_out_logs() == set(named.split())
