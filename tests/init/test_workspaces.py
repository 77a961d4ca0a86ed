"""Plans for a uv workspace, from its top and from inside a member."""

from support.small_projects import commit

TOP = '[tool.uv.workspace]\nmembers = ["packages/*"]\n'
LOCK = '[[package]]\nname = "a"\nversion = "1"'
DEV = '[dependency-groups]\ndev = ["pytest"]\n'


def member(name, rest=""):
    return f'[project]\nname = "{name}"\nversion = "1"\n{rest}\n'


FILES = {
    "pyproject.toml": TOP + DEV,
    "uv.lock": LOCK,
    "packages/a/pyproject.toml": member("a", 'requires-python = ">=3.13"'),
    "packages/a/tests/test_it.py": "",
    "packages/b/pyproject.toml": member("b", '[dependency-groups]\ntest = ["pytest", "x"]'),
    "packages/b/tests/test_it.py": "",
    "packages/c/pyproject.toml": member("c", 'requires-python = "<3.14"'),
}


def test_a_member_follows_the_workspaces_lock_and_groups(init, project):
    commit(project, FILES)
    written = init({}, inside="packages/a")
    assert written.installs == {"current": {"groups": ["dev"], "pins": "../../uv.lock"}}


def test_a_folder_that_the_workspace_excludes_does_not(init, project):
    commit(project, FILES | {"pyproject.toml": f'{TOP}exclude = ["packages/a"]\n{DEV}'})
    assert init({}, inside="packages/a").installs == {"current": {"requirements": ["pytest"]}}


def test_at_the_top_each_member_is_tested_in_its_folder(init):
    written = init(FILES)
    assert written.plan.python == ["3.13"]
    assert written.installs == {
        "current": {"groups": ["dev"], "pins": "uv.lock"},
        "b": {"project": "packages/b", "groups": ["test"], "pins": "uv.lock"},
    }
    assert written.checks == {
        "tests-a": {"snapshots": ["current"], "cwd": "packages/a", "pytest": []},
        "tests-b": {"snapshots": ["b"], "cwd": "packages/b", "pytest": []},
    }


def test_the_pytest_that_init_adds_does_not_outrank_the_lock(init):
    own = member("b", '[dependency-groups]\ntest = ["x"]')
    lock = LOCK.replace('"a"', '"pytest"')
    written = init(FILES | {"packages/b/pyproject.toml": own, "uv.lock": lock})
    assert "requirements" not in written.installs["b"]
    assert written.checks["tests-b"]["requirements"] == ["pytest"]


def test_testpaths_at_the_top_make_one_suite_with_all_members(init):
    top = member("top") + TOP + DEV + '[tool.pytest.ini_options]\ntestpaths = ["packages"]'
    written = init(FILES | {"pyproject.toml": top})
    assert written.installs["current"]["members"] == ["packages/*"]
    assert written.checks == {"tests": {"pytest": []}}


def test_a_sibling_below_a_plain_folder_never_comes_from_an_index(init):
    files = {
        "libs/a/pyproject.toml": member("a", 'dependencies = ["B"]'),
        "libs/a/test_it.py": "",
        "libs/b/pyproject.toml": member("b", 'dependencies = ["c"]'),
        "libs/c/pyproject.toml": member("c"),
        "libs/d/pyproject.toml": member("d"),
    }
    assert init(files).installs["current"]["members"] == ["libs/b", "libs/c"]


def test_projects_below_a_plain_folder_keep_their_own_files(init):
    files = {"pyproject.toml": member("api"), "uv.lock": LOCK, "requirements-test.txt": "pytest"}
    written = init({f"api/{name}": text for name, text in (files | {"test_it.py": ""}).items()})
    assert written.installs["current"] == {
        "project": "api",
        "requirement_files": ["api/requirements-test.txt"],
        "pins": "api/uv.lock",
    }
