"""The user's own folder: what enters a cell, and what is refused."""

import json
from datetime import UTC, datetime

import pytest

from support.small_projects import (
    ANY_CHECK,
    HEAD,
    HERE,
    POINTER,
    bundle_of,
    commit,
    contents,
    digests,
    pyproject,
    rerun,
    write_files,
)

LIST = """
    [checks.list]
    command = ["python", "-c", '''
    import pathlib
    paths = sorted(str(path) for path in pathlib.Path().rglob("*") if path.is_file())
    pathlib.Path("/out/files").write_text("\\n".join(paths))
    ''']
    outputs = "files"
"""
SECRET = "TOKEN=do-not-publish"


@pytest.fixture(scope="module")
def locks(make_project, tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("locks") / "project")
    commit(project, {"a.txt": ""})
    project.plan(HEAD, HERE, ANY_CHECK)
    project.samerun("lock")
    files = project.folder.glob("samerun.lock/*/*.lock.json")
    return {file.relative_to(project.folder): file.read_bytes() for file in files}


@pytest.fixture
def locked(project, locks):
    """`project`, with the locks of a folder that is no package: solving takes seconds."""
    write_files(project, locks)


def seen(project, command="run"):
    (cell,) = project.samerun(command, "--json").cells.values()
    return project.result(cell, "out/files").read_text().splitlines()


@pytest.mark.container
@pytest.mark.usefixtures("locked")
def test_what_git_ignores_enters_no_cell_and_no_bundle(project):
    commit(project, {".gitignore": ".env", "data/kept.txt": "", "gone.txt": ""})
    write_files(project, {".env": SECRET, "data/.env": SECRET, "__pycache__/x.pyc": SECRET})
    (project.folder / "gone.txt").unlink()
    project.plan(HEAD, HERE, LIST, 'inputs = "data"')
    assert seen(project, "release") == [".gitignore", "data/kept.txt"]
    assert not [path for path, data in contents(bundle_of(project)).items() if b"do-not-" in data]
    project.plan(HEAD, HERE, LIST, 'inputs = ".env"')
    assert ".env holds only what Git ignores" in project.samerun("run", status=2).err


@pytest.mark.container
@pytest.mark.usefixtures("locked")
def test_untracked_files_run_but_are_not_released(project):
    commit(project, {"old.txt": ""})
    project.write("new.txt", "")
    project.plan(HEAD, HERE, LIST)
    assert seen(project) == ["new.txt", "old.txt"]
    assert "new.txt: Git does not track it" in project.samerun("release", status=2).err


@pytest.mark.container
@pytest.mark.usefixtures("locked")
def test_another_plans_locks_and_bundle_are_no_part_of_the_snapshot(project):
    commit(project, {"containers/Dockerfile": ""})
    project.write("other.toml", HEAD.replace("demo", "other") + HERE + ANY_CHECK)
    project.samerun("release", "--plan", "other.toml")
    project.plan(HEAD, HERE, LIST)
    assert seen(project) == ["containers/Dockerfile", "other.toml"]


@pytest.mark.container
def test_outside_git_only_listed_files_count(project):
    write_files(project, {"code/a.py": "", "code/.env": SECRET, "notes.txt": ""})
    project.plan(HEAD, HERE, LIST)
    assert "`include`" in project.samerun("run", status=2).err
    project.plan(HEAD, HERE, 'include = "code"', LIST)
    assert seen(project) == ["code/a.py"]


@pytest.mark.container
@pytest.mark.usefixtures("locked")
def test_a_submodule_is_included_or_refused_by_name(project, make_project, tmp_path):
    library = make_project(tmp_path / "library")
    commit(library, {"lib.py": "", ".gitignore": ".env"})
    commit(project)
    project.git("-c", "protocol.file.allow=always", "submodule", "add", library.folder, "vendor")
    commit(project, {"vendor/.env": SECRET})
    project.plan(HEAD, HERE, LIST)
    assert seen(project, "release") == [".gitmodules", "vendor/.gitignore", "vendor/lib.py"]
    project.git("submodule", "deinit", "--force", "vendor")
    assert "the submodule vendor is not checked out" in project.samerun("run", status=2).err


@pytest.mark.container
def test_an_untidy_plan_and_untidy_names_just_work(project):
    names = ["*star.txt", ".DS_Store", "a [b].txt", "café au lait/é.txt", "docs/Thumbs.db"]
    commit(project, dict.fromkeys(names, "text"))
    plan = f"""
        name = "demo"
        python = "3.11"
        [snapshots."*my café"]
        path = "."
        {LIST.replace("checks.list", 'checks."*liste complète"').replace("    ", "        ")}
        inputs = ["*star.txt", "a [b].txt", "cafe\u0301 au lait"]
    """
    project.plan(plan)
    clean = project.samerun("run", "--json")
    saved = project.plan(plan).read_bytes()
    project.write("samerun.toml", b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n"))
    assert seen(project, "release") == names
    assert digests(rerun(project, project, "--json")) == digests(clean)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "links", "plan", "words"),
    [
        ({}, {}, 'inputs = "tests/*.py"', "tests/*.py matches no file"),
        ({}, {}, 'inputs = "../secret"', "'../secret' is not inside the plan's folder"),
        ({}, {}, 'inputs = "/etc/passwd"', "'/etc/passwd' is not inside the plan's folder"),
        ({}, {"up": "../secret"}, "", "the link up leads out of the tree"),
        ({}, {"root": "/etc/passwd"}, "", "the link root leads out of the tree"),
        ({}, {"self": ".", "up": "self/.."}, "", "the link up leads out of the tree"),
        ({"big.bin": POINTER}, {}, "", "LFS pointer in place of a file: big.bin"),
        ({"Read.me": "", "READ.me": ""}, {}, "", "'READ.me' and 'Read.me'"),
        ({"pyproject.toml": "[project"}, {}, "", "pyproject.toml cannot be used"),
    ],
)
@pytest.mark.usefixtures("locked")
def test_refused_by_name(project, files, links, plan, words):
    for name, target in links.items():
        (project.folder / name).symlink_to(target)
    commit(project, {"a.txt": ""} | files)
    project.plan(HEAD, HERE, ANY_CHECK, plan)
    assert words in project.samerun("release", status=2).err
    assert not (project.folder / "dist").exists()


def test_a_python_without_quotes_is_refused_with_the_reason(project):
    project.plan('name = "demo"\npython = [3.10]', HERE, ANY_CHECK)
    error = project.samerun("run", status=2).err
    assert "line 2" in error
    assert "the number 3.1" in error


@pytest.mark.usefixtures("locked")
def test_a_folder_that_became_a_link_does_not_lead_out(project, tmp_path):
    commit(project, {"data/a.txt": ""})
    (project.folder / "data").rename(tmp_path / "outside")
    (project.folder / "data").symlink_to(tmp_path / "outside")
    project.write(".gitignore", "data")
    project.plan(HEAD, HERE, ANY_CHECK, 'inputs = "data/a.txt"')
    assert "data/a.txt matches no file" in project.samerun("run", status=2).err


@pytest.mark.container
def test_the_version_and_the_lock_follow_the_working_tree(project):
    def settings(more=""):
        rest = f'dynamic = ["version"]\n{more}\n[tool.setuptools_scm]'
        return pyproject("tiny", ["setuptools", "setuptools-scm"], "setuptools.build_meta", rest)

    def wheel():
        (cell,) = project.samerun("run", "--json").cells.values()
        return json.loads(project.result(cell, "run.json").read_text())["wheel"]

    project.plan(HEAD, HERE, ANY_CHECK)
    head = commit(project, {"pyproject.toml": settings(), "README.md": "", "tiny.py": ""}, "v2.0")
    project.plan(HEAD, HERE, ANY_CHECK, "# The plan is no part of the snapshot.")
    assert wheel() == "tiny-2.0-py3-none-any.whl"
    project.write("tiny.py", "edited = True")
    assert wheel() == f"tiny-2.1.dev0+g{head[:9]}.d{datetime.now(UTC):%Y%m%d}-py3-none-any.whl"

    source = project.write("fast.c", "")
    assert "now has code to compile" in project.samerun("run", "--locked", status=2).err
    source.unlink()
    project.write("pyproject.toml", settings('dependencies = ["greeter"]'))
    assert (
        "dependencies of the snapshot 'here' changed"
        in project.samerun("run", "--locked", status=2).err
    )
