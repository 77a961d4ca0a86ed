"""The files that a plan takes although Git ignores them: `artifacts` and `wheels`."""

import pytest

from samerun.core.formats.cells import Cell
from samerun.errors import SamerunError
from samerun.project.files import ProjectFiles
from samerun.project.plan import Project
from samerun.project.watch import CopiedFiles, Watch
from support.small_projects import ANY_CHECK, HEAD, HERE, commit, write_files
from support.wheels import make_wheel

WHEEL = "tiny-1.0-py3-none-any.whl"
GIVEN = '[snapshots.given]\nwheels = ["out"]\n'


def files_of(project, *snapshots):
    project.plan(HEAD, *snapshots, ANY_CHECK)
    return ProjectFiles(Project(project.folder / "samerun.toml"), project.folder.parent)


def state_after(files, snapshot, edit):
    watch = Watch(files, CopiedFiles({}, {snapshot: files.snapshot_tree(snapshot)}, {}))
    cell = Cell("any", snapshot, "3.11", "linux-64")
    assert watch.check(cell).state == "same"
    edit()
    return watch.check(cell).state


def test_artifacts_join_the_snapshot_and_are_no_edit(project):
    head = commit(project, {"a.py": "", ".gitignore": "*.js\n*.db\n", "static/.keep": ""})
    write_files(project, dict.fromkeys(["static/a.js", "static/b.js", "c.js", "d.db"], ""))
    files = files_of(project, HERE + 'artifacts = ["static"]\nexclude = ["**/b.js"]')
    assert list(files.snapshot_tree("here")) == [
        ".gitignore",
        "a.py",
        "static/.keep",
        "static/a.js",
    ]
    assert files.snapshot_revision("here").data() == {
        "commit": head,
        "edited": False,
        "artifacts": True,
    }
    assert state_after(files, "here", lambda: project.write("static/e.js", "")) == "different"


def test_artifacts_that_were_not_built_are_an_error(project):
    commit(project, {".gitignore": "*.js\n", "static/.keep": ""})
    with pytest.raises(SamerunError, match="static in `artifacts` matches no file"):
        files_of(project, HERE + 'artifacts = ["static"]').snapshot_tree("here")


@pytest.mark.parametrize("ignored", ["out/", ""])
def test_wheels_are_no_part_of_the_folder_around_them(project, ignored):
    commit(project, {".gitignore": ignored})
    make_wheel(project.folder / "out/linux", "tiny", "1.0")
    files = files_of(project, HERE, GIVEN)
    assert list(files.snapshot_tree("given")) == [WHEEL]
    assert list(files.snapshot_tree("here")) == [".gitignore"]
    assert (
        state_after(files, "given", lambda: project.write(f"out/linux/{WHEEL}", "")) == "different"
    )


@pytest.mark.parametrize(
    ("paths", "error"),
    [
        (["out/tiny-1.0.tar.gz"], "out matches no .whl file"),
        (["out/tiny.whl"], "out/tiny.whl is not named like a wheel"),
        ([f"out/a/{WHEEL}", f"out/b/{WHEEL}"], "two wheels of one name"),
    ],
)
def test_bad_wheels_are_named(project, paths, error):
    write_files(project, dict.fromkeys(paths, ""))
    with pytest.raises(SamerunError, match=error):
        files_of(project, GIVEN).snapshot_tree("given")
