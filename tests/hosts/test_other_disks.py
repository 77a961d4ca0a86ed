"""A checkout on a disk that holds less than one of Linux: exFAT, and Windows under wine."""

import json
import os
import tempfile

import pytest

from hosts.exfat import ExfatProject, exfat_disk
from hosts.own_docker import own_docker
from hosts.windows_git import windows_git
from hosts.windows_project import WindowsProject
from hosts.wine import windows
from support.simulator import Simulator
from support.small_projects import HEAD, HERE, bundle_of, commit, public_key, pyproject

FLIT = (["flit_core"], "flit_core.buildapi")
WORKSPACE = """
    version = "1.0"
    dependencies = ["srpart"]
    [tool.uv.sources]
    srpart = { path = "../libs/srpart" }
"""
FILES = {
    ".gitignore": "dist/\n",
    ".gitattributes": "*.bat eol=crlf\n*.raw -text\n",
    "README.md": "Read me.\n",
    "app/pyproject.toml": pyproject("demo", *FLIT, WORKSPACE),
    "app/demo.py": "N = 5\n",
    "libs/srpart/pyproject.toml": pyproject("srpart", *FLIT),
    "libs/srpart/README.md": "",
    "libs/srpart/srpart.py": "M = 1\n",
    "needs/base.txt": "-r more.txt\n",
    "needs/more.txt": "# A comment.\niniconfig==2.0.0\n",
    "fix.diff": "--- a/demo.py\n+++ b/demo.py\n@@ -1 +1 @@\n-N = 5\n+N = 6\n",
    "data/Café.txt": "one\ntwo\n",
    "data/stored.txt": b"one\r\ntwo\r\n",
    "data/a.bat": b"echo\r\n",
    "data/a.raw": b"1\n2\r\n",
}
PLAN = """
    requirement_files = "needs/base.txt"
    [snapshots.app]
    path = "app"
    [snapshots.fixed]
    base = "app"
    patch = "fix.diff"
    [checks.files]
    inputs = "data"
    command = ["data/run"]
"""

pytestmark = [
    pytest.mark.long,
    pytest.mark.container,
    pytest.mark.needs("micromamba", "uv", "apt-get", "make", "losetup"),
    pytest.mark.xdist_group("other disks"),
]


@pytest.fixture(scope="module")
def upstream(make_project, tmp_path_factory):
    """A repository that was locked and released on Linux."""
    project = make_project(tmp_path_factory.mktemp("upstream") / "demo")
    project.write("data/run", "#!/bin/sh\ntest -L data/link\n").chmod(0o755)
    (project.folder / "data/link").symlink_to("Café.txt")
    (project.folder / "app").mkdir()
    (project.folder / "app/README.md").symlink_to("../README.md")
    project.plan(HEAD, PLAN)
    commit(project, FILES)
    project.samerun("lock")
    commit(project)
    project.samerun("release")
    return project


@pytest.fixture(scope="module", params=["exFAT", "Windows"])
def make_user(request, upstream, tmp_path_factory):
    top = tmp_path_factory.mktemp(request.param)
    if request.param == "exFAT":
        with exfat_disk(top) as disk:
            yield lambda name: ExfatProject(disk, name, upstream.environment)
    else:
        with tempfile.TemporaryDirectory() as folder, own_docker(folder, tcp=True) as engine:
            variables = {"DOCKER_HOST": engine.tcp_address, "SAMERUN_CACHE": top / "cache"}
            yield lambda name: WindowsProject(top / name, windows(), variables, [windows_git()])


@pytest.fixture
def user(make_user, tmp_path):
    return make_user(tmp_path.name)


@pytest.fixture
def clone(user, upstream):
    user.git("clone", "--quiet", "--config", "core.autocrlf=true", upstream.folder, ".")
    assert b"\r\n" in (user.folder / "samerun.lock/containers/demo.lock.json").read_bytes()
    assert (user.folder / "data/link").read_text() == "Café.txt"
    return user


def verdicts(user):
    cells = user.samerun("run", "--locked", "--json").cells
    return [json.loads(result(user, cell, "verdict.json").read_text()) for cell in cells.values()]


def result(user, cell, name):
    return user.folder / cell["folder"].replace("\\", "/") / name


def with_check(user, script):
    check = '[checks.edit]\nsnapshots = "app"\ninputs = "data"\nmay_change = "*"\n'
    user.plan(HEAD, PLAN, f'{check}command = ["sh", "-c", {json.dumps(script)}]')


def test_a_clone_gives_the_cells_of_linux(clone, upstream):
    # Git takes these for the same names, and for no edit.
    (clone.folder / "data/Café.txt").rename(clone.folder / "data/moved")
    (clone.folder / "data/moved").rename(clone.folder / "data/café.TXT")
    clone.write("app/.DS_Store", "")
    assert verdicts(clone) == verdicts(upstream)
    assert clone.git("status", "--porcelain") == "?? app/.DS_Store\n"


def test_a_plan_that_is_named_in_another_case_stays_out_of_its_cells(clone):
    check = '[checks.whole]\nsnapshots = "app"\ninputs = "."\n'
    clone.plan(HEAD, PLAN, check + 'command = ["test", "!", "-e", "samerun.toml"]')
    clone.samerun("run", "--check", "whole", "--plan", "SAMERUN.toml")


def test_an_unpacked_bundle_gives_the_cells_that_it_gives_on_linux(user, upstream, project):
    for each in (user, project):
        each.samerun("unpack", bundle_of(upstream), ".", "--trust", public_key(upstream))
    assert verdicts(user) == verdicts(project)


def test_edits_are_written_as_the_checkout_has_its_files(clone):
    with_check(clone, "cd data; for f in Café.txt a.raw new.txt; do echo 3 >> $f; done; rm a.bat")
    for name in ("Café.txt", "a.bat"):
        (clone.folder / "data" / name).chmod(0o444)
    edits = clone.samerun("run", "--check", "edit", "--write", "--json").json["edits"]
    assert (edits["removed"], len(edits["written"])) == (["data/a.bat"], 3)
    assert (clone.folder / "data/Café.txt").read_bytes() == b"one\r\ntwo\r\n3\r\n"
    assert (clone.folder / "data/new.txt").read_bytes() == b"3\r\n"
    assert (clone.folder / "data/a.raw").read_bytes() == b"1\n2\r\n3\n"


@pytest.mark.parametrize("name", ["data/A.BAT", "data/x:stream", "..\\x", "C:x"])
def test_no_edit_is_written_if_one_name_does_not_fit(clone, name):
    with_check(clone, f"echo 3 >> data/a.raw; echo > '{name}'")
    before = clone.git("status", "--porcelain")
    done = clone.samerun("run", "--check", "edit", "--write", "--json", status=2)
    assert f"{name}: " in done.json["edits"]["refused"]["data/a.raw"]
    assert clone.git("status", "--porcelain") == before
    assert not (clone.folder.parent / "x").exists()


def test_a_file_that_is_renamed_to_other_capitals_is_not_lost(user):
    user.git("init", "--quiet")
    for name in ("data/a.txt", "notes.txt"):
        user.write(name, "one\n")
    # The new name comes first, as it also does in a stored result.
    scripts = {"a": "echo two >> data/a.txt; cp notes.txt NOTES.txt", "b": "rm notes.txt"}
    checks = [
        f'[checks.{name}]\ninputs = "data"\nmay_change = "*"\ncommand = ["sh", "-c", "{script}"]'
        for name, script in scripts.items()
    ]
    user.plan(HEAD, HERE, *checks)
    edits = user.samerun("run", "--write", "--json", status=None).json["edits"]
    assert (user.folder / "notes.txt").read_text() == "one\n"
    assert "differs only in letter case" in edits["refused"]["NOTES.txt"]


def test_an_output_that_does_not_fit_is_named(clone):
    with_check(clone, "mkdir /out/d; touch /out/d/a /out/d/b:c")
    with open(clone.folder / "samerun.toml", "a") as plan:
        plan.write('\noutputs = ["d/a", "d/b:c"]')
    [cell] = clone.samerun("run", "--check", "edit", "--json").cells.values()
    assert os.listdir(result(clone, cell, "out/d")) == ["a"]
    assert result(clone, cell, "outputs-left-out.txt").read_text().startswith("out/d/b:c: a name")


def test_two_tracked_names_for_one_file_are_refused(clone):
    blob = clone.git("rev-parse", "HEAD:README.md").strip()
    clone.git("update-index", "--add", "--cacheinfo", f"100644,{blob},app/Demo.py")
    assert "Git tracks Demo.py, which the disk" in clone.samerun("run", status=2).err


def test_a_name_that_does_not_fit_stops_a_run_before_it_starts(clone):
    clone.plan(HEAD, PLAN, '[checks."a:b"]\ncommand = ["true"]')
    assert "cannot have the character :" in clone.samerun("run", status=2).err
    clone.plan(HEAD, PLAN)
    assert "another --junit" in clone.samerun("run", "--junit", "a?.xml", status=2).err
    assert "Give --dist" in clone.samerun("release", "--dist", "a?", status=2).err
    assert not (clone.folder / ".samerun/demo/cells").exists()


def test_a_commit_and_a_bundle_with_such_names_run(user, project):
    names = ["aux.py", "x:stream", "a.", "a?/pyproject.toml"]
    commit(project, dict.fromkeys([*names, "twin", "Twin"], ""))
    check = f"[checks.a]\ncommand = {json.dumps(['ls', *names, 'twin', 'Twin'])}"
    user.plan(HEAD, '[snapshots.commit]\ngit = "origin"\nrev = "main"', check)
    user.git("clone", "--bare", "--quiet", project.folder, "origin")
    user.samerun("run")
    project.plan(HEAD, f'[checks.a]\ninputs = {json.dumps(names)}\ncommand = ["ls", "aux.py"]')
    project.samerun("release")
    user.samerun("rerun", bundle_of(project), "--trust", public_key(project))


def test_a_bundle_with_such_names_is_read_but_not_unpacked(user, key, tmp_path):
    inputs = {"test_hints.py": b"", "x:stream": b"", "C:/x": b"", "a?": b""}
    bundle = Simulator(inputs=inputs).release(key, tmp_path / "names.zip")
    trust = ["--trust", key.public_path]
    user.samerun("verify", bundle, *trust)
    user.samerun("why", bundle, "test_hint", *trust)
    said = user.samerun("unpack", bundle, "x", *trust, status=2).err
    assert all(f"{name}: a name there cannot" in said for name in ("x:stream", "C:/x", "a?"))
    assert os.listdir(user.folder) == []
