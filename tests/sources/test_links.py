"""Links that lead out of a snapshot's folder, to other files of its repository."""

import pytest

from samerun.errors import SamerunError
from samerun.project.files import ProjectFiles
from samerun.project.plan import Project
from samerun.project.watch import CopiedFiles, Watch
from support.small_projects import ANY_CHECK, HEAD, commit

FILES = {
    "py/a.py": "",
    "README.md": "top",
    "docs/a.md": "a",
    "docs/deep/b.md": "b",
    ".gitignore": "ignored*\n",
}


@pytest.fixture
def linked(project, tmp_path):
    """Commit FILES with these links. Returns a function that reads the project afresh."""

    def make(links, settings=""):
        for name, target in links.items():
            (project.folder / name).parent.mkdir(exist_ok=True)
            (project.folder / name).symlink_to(target)
        project.plan(HEAD, f'[snapshots.py]\npath = "py"\n{settings}', ANY_CHECK)
        commit(project, FILES)
        for name in ("ignored.md", "untracked.md", "docs/ignored.md", "docs/untracked.md"):
            project.write(name, "private")
        project.write("../outside.md", "private")
        return lambda: ProjectFiles(Project(project.folder / "samerun.toml"), tmp_path)

    return make


def test_the_snapshot_gets_the_tracked_content(linked):
    links = {"py/README.md": "../README.md", "py/docs": "../docs", "docs/top.md": "../README.md"}
    tree = linked(links, 'exclude = ["docs/a.md"]')().snapshot_tree("py")
    assert {path: file.read() for path, file in tree.items()} == {
        "a.py": b"",
        "README.md": b"top",
        "docs/deep/b.md": b"b",
        "docs/top.md": b"top",
    }


@pytest.mark.parametrize(
    "target",
    [
        *("../ignored.md", "../untracked.md", "../../outside.md", "../.git/config", "../.git"),
        *("..", "../absent", "../absent/../README.md", "../to-ignored", "../mixed"),
        "{top}/README.md",
    ],
)
def test_any_other_link_is_refused(project, linked, target):
    links = {"to-ignored": "ignored.md", "mixed/a": "../README.md", "mixed/b": "../ignored.md"}
    files = linked({"py/link": target.format(top=project.folder)} | links)()
    with pytest.raises(SamerunError, match="the link link leads out of the tree"):
        files.snapshot_tree("py")


def test_an_untracked_link_stays_untracked(project, linked):
    files = linked({})
    (project.folder / "py/docs").symlink_to("../docs")
    tree = files().snapshot_tree("py")
    assert files().folder("py").untracked(tree) == ["docs/a.md", "docs/deep/b.md"]


def retarget(project):
    (project.folder / "between").unlink()
    (project.folder / "between").symlink_to("docs/a.md")


EDITS = {
    "the file": lambda project: project.write("README.md", "new"),
    "a file in the folder": lambda project: project.write("docs/deep/b.md", "new"),
    "a removal": lambda project: (project.folder / "docs/deep/b.md").unlink(),
    "a link on the way": retarget,
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_the_target_is_an_edit_of_the_snapshot(project, linked, edit):
    read = linked({"py/README.md": "../between", "between": "README.md", "py/docs": "../docs"})
    files = read()
    watch = Watch(files, CopiedFiles({}, {"py": files.snapshot_tree("py")}, {}))
    (cell,) = files.project.plan.cells("linux-64")
    assert watch.check(cell).state == "same"
    assert not files.snapshot_revision("py").edited
    EDITS[edit](project)
    assert watch.check(cell).state == "different"
    assert read().snapshot_revision("py").edited


def test_content_that_git_does_not_hold_is_found_under_each_name(project, linked):
    files = linked({"py/one": "../docs/a.md", "py/docs": "../docs"})
    project.git("update-index", "--skip-worktree", "docs/a.md")
    project.write("docs/a.md", "local")
    (copy := files()).snapshot_tree("py")
    assert copy.hidden() == dict.fromkeys(["py/one", "py/docs/a.md"], "it is marked skip-worktree")
