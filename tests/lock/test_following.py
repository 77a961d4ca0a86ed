"""A plan refers to the project: `run` tests what its files say now, and updates the locks."""

import pytest

from support.index import LoopbackIndex
from support.small_projects import commit
from support.wheels import make_wheel
from support.workspaces import HEAD, HERE, LISTING, application, lock_texts, output, package

pytestmark = pytest.mark.container


@pytest.fixture
def releases(index):
    for version in ("1.0", "2.0"):
        make_wheel(index.folder, "low", version)
        make_wheel(index.folder, "other", version)
    make_wheel(index.folder, "high", "1.0", requires=["low<2"])
    return index


def test_a_bump_is_tested_with_the_least_change(project, releases):
    groups = '[dependency-groups]\nbase = ["other"]\ntest = [{ include-group = "base" }]\n'
    lines = "low==1.0\nwindows==1 ; sys_platform == 'win32'\n"
    commit(project, {"pyproject.toml": groups, "requirements.txt": lines})
    project.plan(HEAD + 'groups = "Test"\nrequirement_files = "requirements.txt"', HERE, LISTING)
    assert "--locked writes none" in project.samerun("run", "--locked", status=2).err
    assert output(project) == ["low==1.0", "other==2.0"]

    make_wheel(releases.folder, "other", "3.0")
    project.write("requirements.txt", lines.replace("windows==1", "windows==2"))
    project.samerun("run", "--locked")
    before = lock_texts(project)
    project.write("requirements.txt", "low==9\n")
    assert "No index has low==9, which the project" in project.samerun("run", status=2).err
    project.write("requirements.txt", "low==2.0\n")
    for command in (["run", "--locked"], ["release"]):
        assert "low==2.0" in project.samerun(*command, status=2).err
    assert lock_texts(project) == before
    assert "Updated the locks: low 1.0 -> 2.0." in project.samerun("run").err
    assert output(project, "--locked") == ["low==2.0", "other==2.0"]


def test_only_pins_in_use_count_and_a_changed_hash_is_never_accepted(project, releases):
    project.write("pins.txt", "low==1.0\nother==1.0\n")
    project.plan(HEAD + 'requirements = "low"\npins = "pins.txt"', LISTING)
    project.samerun("lock")
    project.write("pins.txt", "low==1.0\nother==2.0\n")
    project.samerun("run", "--locked")

    before = lock_texts(project)
    make_wheel(releases.folder, "low", "1.0", {"low.py": "changed"})
    project.plan(HEAD + 'requirements = ["low", "other"]\npins = "pins.txt"', LISTING)
    assert "is locked with the SHA-256" in project.samerun("run", status=2).err
    assert lock_texts(project) == before


def test_a_pin_of_an_unused_extra_leaves_the_locks_fresh(project):
    def with_extra(line):
        return package("front", rest=f"[project.optional-dependencies]\nmore = ['{line}']\n")

    commit(project, with_extra("greeter==1.0"))
    project.plan(HEAD, HERE, LISTING)
    project.samerun("lock")
    commit(project, with_extra("greeter==2.0"))
    assert output(project, "--locked") == ["front==1.0"]

    project.plan(HEAD, HERE + 'extras = "more"', LISTING)
    assert output(project) == ["front==1.0", "greeter==2.0"]
    commit(project, with_extra("greeter==1.0"))
    assert output(project) == ["front==1.0", "greeter==1.0"]


def test_one_python_does_not_wait_for_the_others(project, releases):
    def require(*lines):
        commit(project, {"requirements.txt": "\n".join(lines)})

    require("low==1.0", "other")
    head = 'name = "demo"\npython = ["3.11", "3.12"]\nrequirement_files = "requirements.txt"'
    project.plan(head, HERE, LISTING)
    assert "Not locked yet: here/3.12" in project.samerun("run", "--python", "3.11").err
    project.samerun("run", "--python", "3.11", "--locked")
    project.samerun("release")

    make_wheel(releases.folder, "other", "3.0")
    require("low==2.0", "other", "absent ; python_version == '3.12'")
    assert output(project, "--python", "3.11") == ["low==2.0", "other==2.0"]
    assert "here/3.12-linux-64 is yet to be locked" in project.samerun("release", status=2).err
    assert "No index has absent" in project.samerun("run", status=2).err
    require("low==2.0", "other")
    assert output(project, cell="code/here/3.12") == ["low==2.0", "other==2.0"]
    assert "pending" not in "".join(lock_texts(project))


def test_an_applications_dependencies_with_uvs_overrides_and_constraints(project, releases):
    def settings(rest):
        commit(project, {"pyproject.toml": application(["high", "other"], rest)})

    settings("")
    project.plan(HEAD, HERE, LISTING)
    assert output(project) == ["high==1.0", "low==1.0", "other==2.0"]
    settings('override-dependencies = ["low>=2"]\nconstraint-dependencies = ["other<2", "no"]')
    assert output(project) == ["high==1.0", "low==2.0", "other==1.0"]
    settings('exclude-dependencies = ["low"]')
    assert output(project) == ["high==1.0", "other==1.0"]
    settings("")
    assert output(project) == ["high==1.0", "low==1.0", "other==1.0"]


def test_an_edit_of_an_extra_in_use_is_tested(project, releases):
    def extra(*lines):
        rest = f'exclude-dependencies = ["high"]\n[project.optional-dependencies]\nx = {[*lines]}\n'
        rest += '[[tool.uv.dependency-metadata]]\nname = "other"\nrequires-dist = ["low<2"]\n'
        commit(
            project,
            {"pyproject.toml": application([], f'{rest}[dependency-groups]\na = ["app[x]"]')},
        )

    extra("high")
    project.plan(HEAD + 'groups = "a"', HERE, LISTING)
    project.samerun("lock")
    extra("high", "other")
    assert output(project) == ["low==1.0", "other==2.0"]


def test_a_snapshot_that_is_left_for_later_keeps_its_commit(project, releases):
    first = commit(project, {"a.txt": ""})
    snapshots = HERE + '[snapshots.old]\ngit = "."\nrev = "main"\n'
    project.plan(HEAD.replace("3.11", "3.12"), snapshots, LISTING)
    project.samerun("lock")
    commit(project, {"a.txt": "moved on"})
    project.plan(HEAD, snapshots, LISTING)
    project.samerun("run", "--snapshot", "here")
    project.samerun("lock")
    assert first in "".join(lock_texts(project))


def test_build_constraints_choose_the_back_end(project):
    rest = '[tool.uv]\nbuild-constraint-dependencies = ["flit-core<3.12"]\n'
    commit(project, package("front", rest=rest))
    project.plan(HEAD, HERE, LISTING)
    project.samerun("lock")
    assert "flit_core-3.11." in "".join(lock_texts(project))


NAMED = '[tool.uv.sources]\nlow.index = "own"\n[[tool.uv.index]]\nname = "own"\nexplicit = true\n'


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", application(["low", "other"], NAMED + 'url = "URL"')),
        ("pyproject.toml", application(["low"], '[[tool.uv.index]]\nurl = "URL"')),
        ("requirements.txt", "--index-url=URL\nlow\n"),
    ],
)
def test_a_named_index_counts_only_if_the_user_has_it(project, releases, tmp_path, file, text):
    with LoopbackIndex(tmp_path / "own") as own:
        make_wheel(own.folder, "low", "0.1"), make_wheel(own.folder, "other", "9")
        commit(project, {"requirements.txt": "", file: text.replace("URL", own.url)})
        project.plan(HEAD + 'requirement_files = "requirements.txt"', HERE, LISTING)
        assert "pip's settings do not have" in project.samerun("lock", status=2).err
        assert not own.requests and "/index/low/" not in releases.requests
        project.samerun("lock", env={"PIP_EXTRA_INDEX_URL": own.url})
    locks = "".join(lock_texts(project))
    assert "low-0.1" in locks and "other-9" not in locks


def test_a_folder_of_wheels_alone_is_locked_for_any_checkout(project, releases, make_project):
    make_wheel(project.folder / "wheels", "low", "0.1")
    commit(project, {"r.txt": "--no-index\n--find-links ./wheels\nlow"})
    project.plan(HEAD + 'requirement_files = "r.txt"', HERE, LISTING)
    project.samerun("lock", env={"PIP_FIND_LINKS": project.folder / "wheels"})
    moved = make_project(project.folder.rename(project.folder.with_name("moved")))
    assert output(moved, "--locked") == ["low==0.1"]


def test_a_copied_pin_that_the_project_has_left_is_named_with_its_mend(project, releases):
    commit(project, {"requirements.txt": "low==2.0\nother==1.0\n"})
    project.plan(HEAD + 'requirements = ["low==1.0", "other==1.0", "high"]', HERE, LISTING)
    said = project.samerun("lock").err
    assert "tests low 1.0, but requirements.txt asks for low==2.0" in said
    assert '`requirements = ["high"]` and `requirement_files = ["requirements.txt"]`' in said

    project.write("requirements.txt", "low==1.0\nother==1.0\n")
    assert "asks for" not in project.samerun("lock").err
