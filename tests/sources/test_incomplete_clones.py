"""Shallow and partial clones as the source of commits. Git's own advice is put to the test."""

import re
import shlex

import pytest

from samerun.bisect.commits import Repository
from samerun.sources.git import GitFailed, IncompleteClone, clone, find_commit, read_commit
from support.small_projects import commit

KINDS = {
    "blobless": ["--filter=blob:none"],
    "treeless": ["--filter=tree:0"],
    "shallow": ["--depth=2"],
    "shallow and blobless": ["--depth=1", "--filter=blob:none"],
}


@pytest.fixture
def cloned(project, make_project, tmp_path):
    """Makes a clone with these options, of a repository with the tags v1, v2 and v3."""
    for number in "123":
        commit(project, {"lib/number": number, "same": ""}, tag=f"v{number}")
    project.git("config", "uploadpack.allowFilter", "true")

    def make(*options):
        theirs = make_project(tmp_path / "my clone")
        theirs.git("clone", *options, project.folder.as_uri(), ".")
        theirs.git("config", "maintenance.auto", "false")
        return theirs

    return make


def number_at(rev, address, scratch):
    """The file at `rev`, read as a bisection reads it: from a clone of its own clone."""
    point = Repository(clone(address, scratch, scratch), address, {}).commit(rev)
    second = clone(point.snapshot["git"], scratch, scratch)
    found = find_commit(second, point.snapshot["rev"], address)
    return read_commit(second, found, [], "It", scratch)["lib/number"].read().decode()


@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
def test_what_a_clone_has_is_read_and_the_advice_brings_the_rest(cloned, options, tmp_path):
    theirs = cloned(*options)
    for rev in ("HEAD", "main", "origin/main", "3"):
        assert number_at(rev, "my clone", tmp_path) == "3"
    assert number_at("v3", theirs.folder.as_uri(), tmp_path) == "3"
    for option in options:
        cause = "shallow clone" if "depth" in option else "partial"
        with pytest.raises(IncompleteClone, match=cause) as raised:
            number_at("v1", "my clone", tmp_path)
        theirs.git(*shlex.split(re.search("`git (.*?)`", raised.value.next_step)[1]))
    assert number_at("v1", "my clone", tmp_path) == "1"


def test_a_linked_work_tree_has_its_own_head(cloned, tmp_path):
    cloned("--filter=blob:none").git("worktree", "add", "--detach", "../linked", "v2")
    assert number_at("HEAD", "linked", tmp_path) == "2"


def test_an_excluded_file_need_not_be_there(cloned, tmp_path):
    cloned("--filter=blob:none")
    repository = clone("my clone", tmp_path, tmp_path)
    assert list(read_commit(repository, "v1", ["lib"], "It", tmp_path)) == ["same"]


def test_an_anonymous_git_reads_no_local_clone(cloned, tmp_path):
    with pytest.raises(GitFailed, match="not allowed"):
        clone(cloned("--depth=1").folder.as_uri(), tmp_path, tmp_path, anonymous=True)
