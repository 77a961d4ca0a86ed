"""Files whose content Git does not hold, although `git status` is clean."""

import pytest

from samerun.sources.edits import hidden_from_git
from samerun.sources.folder import Folder
from support.small_projects import commit


@pytest.fixture
def hidden(project, tmp_path_factory):
    def of(below="."):
        folder = Folder(project.folder / below, lambda _: False, tmp_path_factory.mktemp("copy"))
        return hidden_from_git(folder.root, folder.copy(["."], "The snapshot"))

    return of


@pytest.mark.parametrize("name", ["git-crypt", "crypt", "git-agecrypt", "sops", "nbstripout"])
def test_a_filter_that_stores_something_else(project, hidden, name):
    commit(project, {".gitattributes": f"*.yml filter={name}\n*.txt filter=same\n"})
    project.git("config", f"filter.{name}.clean", "base64")
    project.git("config", "filter.same.clean", "cat")
    commit(project, {"deploy/pröd 1.yml": "password: x", "deploy/a.txt": "a", "b.py": "b"})
    assert project.git("status", "--short") == ""
    assert hidden() == {"deploy/pröd 1.yml": f"it has the filter {name}"}
    assert list(hidden("deploy")) == ["pröd 1.yml"]


def test_a_locked_file_and_a_file_in_lfs_are_as_git_holds_them(project, hidden):
    commit(project, {".gitattributes": "a filter=git-crypt\nb filter=lfs\n"})
    project.git("config", "filter.lfs.clean", "sha256sum")
    commit(project, {"a": "still encrypted", "b": "large"})
    assert hidden() == {}


@pytest.mark.parametrize("flag", ["skip-worktree", "assume-unchanged"])
def test_a_marked_file_counts_only_if_it_differs(project, hidden, flag):
    (project.folder / "link").symlink_to("same")
    files = dict.fromkeys(["same", "local", "edited", "crlf"], "a\n")
    commit(project, files | {".gitattributes": "crlf text eol=crlf\n"})
    project.git("update-index", f"--{flag}", "same", "local", "crlf", "link")
    assert hidden() == {}
    (project.folder / "crlf").write_bytes(b"a\r\n")
    project.write("local", "b\n")
    project.write("edited", "b\n")
    (project.folder / "link").unlink()
    (project.folder / "link").symlink_to("local")
    assert hidden() == dict.fromkeys(["local", "link"], f"it is marked {flag}")


def test_a_submodule_has_its_own_index(project, hidden):
    project.write("inner/config.py", "a")
    for words in ("init", "add .", "commit -m x", "update-index --skip-worktree config.py"):
        project.git("-C", "inner", *words.split())
    commit(project)
    project.write("inner/config.py", "b")
    assert list(hidden()) == ["inner/config.py"]
