import json
import shutil
from uuid import uuid4

import pytest

from support.small_projects import (
    ANY_CHECK,
    HEAD,
    POINTER,
    bundle_of,
    cached,
    commit,
    contents,
    digests,
    forget_trees,
    lock_of,
    pyproject,
    rerun,
)

SHOW = '[checks.show]\ncommand = ["sh", "-c", "./show > /out/said"]\noutputs = "said"\n'


@pytest.fixture
def upstream(make_project, tmp_path):
    """Its files are this test's alone, and so is their archive in the shared cache."""
    repository = make_project(tmp_path / "up stream")
    repository.write("show", "#!/bin/sh\ncat link\n").chmod(0o755)
    (repository.folder / "link").symlink_to("docs/é.txt")
    files = {"docs/é.txt": "one", ".gitattributes": "docs export-ignore", f"own-{uuid4()}": ""}
    commit(repository, files, tag="v1.0")
    return repository


def snapshot(upstream, rev, name="up", more=""):
    return f'[snapshots.{name}]\ngit = "{upstream.folder}"\nrev = "{rev}"\n{more}\n'


def source(project, name="up"):
    return lock_of(project, "snapshots")["snapshots"][name]["sources"][0]


def forget(project, upstream):
    cached(project, source(project)["archive"]["sha256"]).unlink()
    assert forget_trees(project, {file.name for file in upstream.folder.glob("own-*")})


@pytest.mark.container
def test_a_tag_a_branch_and_a_commit_are_locked_to_the_commit(project, upstream):
    first = upstream.git("rev-parse", "HEAD").strip()
    second = commit(upstream, {"docs/é.txt": "two"})
    revs = {"tag": "v1.0", "branch": "main", "commit": first}
    project.plan(HEAD, *(snapshot(upstream, rev, name) for name, rev in revs.items()), SHOW)
    project.samerun("lock")
    assert [source(project, name)["commit"] for name in revs] == [first, second, first]
    assert source(project, "tag")["git_tree"] == upstream.git("rev-parse", "v1.0^{tree}").strip()
    assert str(upstream.folder) not in json.dumps(lock_of(project, "snapshots"))

    third = commit(upstream, {"docs/é.txt": "three"})
    project.samerun("lock")
    cells = project.samerun("run", "--json").cells.values()
    assert [project.result(cell, "out/said").read_text() for cell in cells] == ["one", "two", "one"]
    project.samerun("lock", "--update")
    assert source(project, "branch")["commit"] == third


@pytest.mark.container
def test_a_rerun_clones_only_from_where_its_user_says(project, upstream, make_project, tmp_path):
    project.plan(HEAD, snapshot(upstream, "v1.0"), SHOW)
    released = project.samerun("release", "--json")
    forget(project, upstream)
    moved = shutil.move(upstream.folder, tmp_path / "moved")

    assert b"--git NAME=URL" in contents(bundle_of(project))["README.md"]
    assert "--git up=URL" in rerun(project, project, status=2).err
    commit(other := make_project(tmp_path / "other"), {"show": "false"}, tag="v1.0")
    refusal = rerun(project, project, f"--git=up={other.folder}", status=2).err
    assert source(project)["commit"] in refusal
    assert digests(rerun(project, project, "--json", f"--git=up={moved}")) == digests(released)


@pytest.mark.container
def test_a_full_bundle_needs_no_repository(project, upstream):
    project.plan(HEAD, snapshot(upstream, "v1.0"), SHOW)
    released = project.samerun("release", "--json", "--full")
    archive = source(project)["archive"]
    assert f"packages/git/{archive['file']}" in contents(bundle_of(project))
    forget(project, upstream)
    shutil.rmtree(upstream.folder)
    assert digests(rerun(project, project, "--json")) == digests(released)


@pytest.mark.slow
def test_submodules_and_lfs_pointers_are_refused_by_name_until_excluded(project, upstream):
    upstream.write("big.bin", POINTER)
    upstream.git("add", ".")
    upstream.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/lib")
    upstream.git("commit", "--message", "Add what a clone lacks")
    for exclude, words in (([], "submodule: vendor/lib"), (["vendor"], "LFS pointer: big.bin")):
        project.plan(HEAD, snapshot(upstream, "main", more=f"exclude = {exclude}"), ANY_CHECK)
        assert words in project.samerun("lock", status=2).err
    project.plan(HEAD, snapshot(upstream, "main", more="exclude = ['vendor', '*.bin']"), ANY_CHECK)
    project.samerun("lock")


@pytest.mark.slow
def test_an_unknown_rev_is_named(project, upstream):
    project.plan(HEAD, snapshot(upstream, "v9"), ANY_CHECK)
    assert "has no tag, branch or commit 'v9'" in project.samerun("lock", status=2).err


@pytest.mark.slow
def test_a_password_in_an_address_is_not_repeated(project, index):
    address = index.url.replace("://", "://me:hunter2@")
    project.plan(HEAD, f'[snapshots.up]\ngit = "{address}x.git"\nrev = "v1"', ANY_CHECK)
    for command in ("lock", "release"):
        assert "hunter2" not in project.samerun(command, status=2).text


@pytest.mark.container
@pytest.mark.long
def test_a_commits_version_stays_as_locked_when_tags_change(project, upstream):
    def wheel():
        (cell,) = project.samerun("run", "--json").json["cells"]
        return json.loads(project.result(cell, "run.json").read_text())["wheel"]

    rest = 'dynamic = ["version"]\n[tool.setuptools]\npackages = []\n[tool.setuptools_scm]'
    settings = pyproject("tiny", ["setuptools", "setuptools-scm"], "setuptools.build_meta", rest)
    head = commit(upstream, {"pyproject.toml": settings, "README.md": ""})
    project.plan(HEAD, snapshot(upstream, "main"), ANY_CHECK)
    assert wheel() == (first := f"tiny-1.1.dev1+g{head[:9]}-py3-none-any.whl")
    upstream.git("tag", "v2.0")
    project.samerun("lock")
    assert wheel() == first
    project.samerun("lock", "--update")
    assert wheel() == "tiny-2.0-py3-none-any.whl"
    project.plan(HEAD, snapshot(upstream, "main", more='version = "7"'), ANY_CHECK)
    project.samerun("lock")
    assert wheel() == "tiny-7-py3-none-any.whl"


@pytest.mark.slow
def test_a_branch_of_another_repository_is_another_snapshot(
    project, upstream, make_project, tmp_path
):
    upstream.git("branch", "work")
    project.plan(HEAD, snapshot(upstream, "work"), SHOW)
    project.samerun("lock")
    fork = make_project(shutil.copytree(upstream.folder, tmp_path / "fork", symlinks=True))
    fork.git("switch", "work")
    commit(fork, {"docs/é.txt": "two"})
    project.plan(HEAD, snapshot(fork, "work"), SHOW)
    assert "git of the snapshot 'up' changed" in project.samerun("run", "--locked", status=2).err
    project.samerun("lock")
    assert source(project)["commit"] == fork.git("rev-parse", "HEAD").strip()
