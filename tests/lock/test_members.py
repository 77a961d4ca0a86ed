"""Workspace members and path dependencies come from the working tree, and from nowhere else."""

import shutil
import zipfile

import pytest

from support.small_projects import commit, python_check, write_files
from support.workspaces import HEAD, HERE, LISTING, application, lock_texts, output, package

pytestmark = pytest.mark.container

WHO = python_check("import greeter; print(greeter.WHO)")
FROM_WORKSPACE = "[tool.uv.sources]\ngreeter = { workspace = true }\n"


@pytest.fixture
def workspace(project):
    """`front` needs its sibling `greeter`, whose name the index has too."""
    project.write("pyproject.toml", '[tool.uv.workspace]\nmembers = ["packages/*"]\n')
    write_files(project, package("front", ["greeter"], FROM_WORKSPACE), "packages/front")
    write_files(project, package("greeter", version="0.5"), "packages/greeter")
    write_files(project, package("lonely"), "packages/lonely")
    commit(project)
    return project


@pytest.mark.long
def test_from_inside_a_member_through_release_rerun_and_unpack(workspace, make_project, tmp_path):
    front = make_project(workspace.folder / "packages/front")
    front.environment["XDG_DATA_HOME"] = str(tmp_path / "data")
    apart = '[snapshots.apart]\npath = "../lonely"\n'
    checks = f'{WHO}snapshots = "here"\n[checks.other]\ncommand = ["true"]\nsnapshots = "apart"'
    front.plan(HEAD, HERE, apart, checks)
    assert output(front) == ["ours"]

    workspace.write("packages/greeter/greeter.py", "WHO = 'edited'\n")
    done = front.samerun("run", "--json")
    assert front.result(done.cells["code/here/3.11"], "log.txt").read_text() == "edited\n"
    assert {name: cell["reused"] for name, cell in done.cells.items()} == {
        "code/here/3.11": False,
        "other/apart/3.11": True,
    }

    workspace.write("packages/greeter/notes.txt", "private")
    assert "../greeter/notes.txt" in front.samerun("release", status=2).err
    commit(workspace, {"packages/greeter/greeter.py": ""})
    workspace.write("packages/greeter/greeter.py", "WHO = 'edited'\n")
    said = front.samerun("release", "--output", bundle := tmp_path / "bundle.zip").err
    assert "'here' has uncommitted edits" in said and "'apart' has" not in said
    names = zipfile.ZipFile(bundle).namelist()
    assert any(name.endswith("/members/here/greeter/greeter.py") for name in names)

    shutil.rmtree(workspace.folder)
    stranger = make_project(tmp_path / "stranger")
    assert "Same" in stranger.samerun("rerun", bundle).text
    stranger.samerun("unpack", bundle, "copy")
    write_files(stranger, package("greeter", code="WHO = 'the host'"), "copy/sources/greeter")
    assert output(make_project(stranger.folder / "copy")) == ["edited"]


@pytest.mark.long
def test_the_top_of_a_workspace_installs_all_members_and_a_commit_its_own(workspace):
    old = '[snapshots.old]\ngit = "."\nrev = "main"\nproject = "packages/front"\n'
    workspace.plan(HEAD, HERE, old, LISTING)
    write_files(workspace, package("greeter", version="0.6"), "packages/greeter")
    assert output(workspace) == ["front==1.0", "greeter==0.6", "lonely==1.0"]
    assert output(workspace, cell="code/old/3.11") == ["front==1.0", "greeter==0.5"]

    write_files(workspace, package("lonely", ["six==1.16.0"]), "packages/lonely")
    assert "member lonely changed" in workspace.samerun("run", "--locked", status=2).err
    assert "six==1.16.0" in output(workspace)
    commit(workspace)
    workspace.samerun("release", "--full")
    assert "Same" in workspace.samerun("rerun", "dist/demo.zip").text


def test_paths_of_requirements_files_groups_and_metadata(project):
    write_files(project, package("greeter", ["by-url @ file:../by_url"]), "libs/greeter")
    for name in ("by_url", "of_poetry", "of_pdm", "listed"):
        write_files(project, package(name), f"libs/{name}")
    groups = """
        [tool.poetry.group.test.dependencies]
        of-poetry = { path = "libs/of_poetry", develop = true }
        [tool.pdm.dev-dependencies]
        test = ["-e file:///${PROJECT_ROOT}/libs/of_pdm#egg=of-pdm"]
    """
    project.write("pyproject.toml", groups)
    commit(project, {"requirements.txt": "-e ./libs/greeter\n"})
    head = HEAD + 'groups = "test"\nrequirement_files = "requirements.txt"\n'
    project.plan(head, HERE + 'members = "libs/list*"', LISTING)
    names = [line.partition("==")[0] for line in output(project)]
    assert names == ["by_url", "greeter", "listed", "of_pdm", "of_poetry"]
    assert "file:." not in "".join(lock_texts(project))


def test_a_folder_outside_the_repository_needs_approval(project, make_project, tmp_path):
    outside = make_project(tmp_path / "outside")
    commit(outside, package("greeter"))
    (project.folder / "libs").symlink_to(outside.folder)
    sources = '[tool.uv.sources]\ngreeter = { path = "libs" }\n'
    commit(project, {"pyproject.toml": application(["greeter"], sources)})
    project.plan(HEAD, HERE + 'exclude = "libs"', WHO)
    refused = project.samerun("run", "--allow-downloads", status=2).err
    assert f"--allow-path {outside.folder}" in refused
    assert output(project, "--allow-path", outside.folder) == ["ours"]
    assert "--allow-path" in project.samerun("run", status=2).err


def test_the_plan_cannot_trade_a_member_for_a_release(workspace):
    workspace.plan(HEAD + 'requirements = ["greeter==2.0"]', HERE, WHO)
    refused = workspace.samerun("run", status=2).err
    assert "takes greeter from the folder packages/greeter, which has 0.5" in refused


def test_a_member_that_is_left_out_or_needs_a_sibling_to_build_is_refused(workspace):
    workspace.plan(HEAD, HERE + 'exclude = "packages/greeter"', WHO)
    assert "which the snapshot 'here' leaves out" in workspace.samerun("lock", status=2).err

    settings = package("lonely", rest=FROM_WORKSPACE)["pyproject.toml"]
    settings = settings.replace('["flit_core"]', '["flit_core", "greeter"]')
    workspace.write("packages/lonely/pyproject.toml", settings)
    workspace.plan(HEAD, HERE, WHO)
    assert "lonely requires greeter, which" in workspace.samerun("lock", status=2).err


def test_a_fix_is_tried_with_the_local_packages_of_a_group(project):
    rest = '[dependency-groups]\ndev = ["greeter"]\n[tool.uv.sources]\ngreeter.path = "lib"\n'
    write_files(project, package("greeter"), "lib")
    commit(project, package("front", rest=rest, code="OK = False"))
    check = python_check("import greeter, front; assert greeter.WHO and front.OK")
    project.plan(HEAD + 'groups = "dev"', HERE, check, 'expect = [{ tests = "command" }]')
    project.samerun("release")
    project.write("front.py", "OK = True")
    assert "Fixed" in project.samerun("rerun", "dist/demo.zip", "--against", ".").text


def test_a_project_reads_files_above_its_folder(project):
    files = package("front")
    own_backend = '"backend"\nbackend-path = ["."]'
    files["pyproject.toml"] = files["pyproject.toml"].replace('"flit_core.buildapi"', own_backend)
    files["backend.py"] = """
        from flit_core.buildapi import *
        open("front.py", "w").write(f"WHO = {open('../WHO').read()!r}")
    """
    write_files(project, files, "python")
    commit(project, {"WHO": "above"})
    project.plan(HEAD, HERE + 'project = "python"', python_check("import front; print(front.WHO)"))
    assert output(project) == ["above"]
