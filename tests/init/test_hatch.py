"""Hatch's environments become snapshots and checks. The expected values are Hatch 1.18's."""

import tomllib

import pytest

from samerun.errors import SamerunError
from samerun.init.hatch.matrices import expand

PROJECT = """
[project]
name = "lib"
version = "1"
requires-python = ">=3.11,<3.13"
optional-dependencies.fast = []
[dependency-groups]
test = ["pytest"]
"""
MATRIX = """
[envs.default]
dependencies = ["base"]
env-vars.MODE = "{env:UNSET:quick}"
scripts.test = "pytest {args:tests}"
[envs.test]
dependency-groups = ["test"]
[[envs.test.matrix]]
lib = ["1.0", "new"]
py = ["3.11", "312", "pypy3.11"]
[envs.test.overrides]
matrix.lib.dependencies = [
  {value = "six=={matrix:lib}", if = ["1.0"]},
  {value = "never", platform = ["windows"]},
  {value = "never", env = ["CI"]},
]
matrix.lib.env-vars = "LIB"
name."312-new".set-features = ["fast"]
platform.linux.extra-dependencies = ["on-linux"]
platform.macos.extra-dependencies = ["never"]
env.CI.extra-dependencies = ["never"]
[envs.other]
dependencies = ["never"]
"""


def in_pyproject(settings):
    return {"pyproject.toml": PROJECT + settings.replace("[envs.", "[tool.hatch.envs.")}


@pytest.mark.parametrize(
    "files", [in_pyproject(MATRIX), {"pyproject.toml": PROJECT, "hatch.toml": MATRIX}]
)
def test_a_matrix_with_overrides_becomes_snapshots(init, files):
    written = init(files)
    common = {"groups": ["test"], "requirements": ["base", "on-linux"]}
    assert written.installs == {
        "lib1.0": common | {"requirements": ["base", "on-linux", "six==1.0"]},
        "new": common | {"python": ["3.11"]},
        "new-2": common | {"python": ["3.12"], "extras": ["fast"]},
    }
    assert [(check["snapshots"], check["env"]) for check in written.checks.values()] == [
        (["lib1.0"], {"MODE": "quick", "LIB": "1.0"}),
        (["new", "new-2"], {"MODE": "quick", "LIB": "new"}),
    ]
    assert written.checks["tests-lib1.0"]["pytest"] == ["tests"]
    assert "test.pypy3.11-new" in written.notes and "tests: other" in written.notes


def test_a_template_passes_on_all_but_its_matrix():
    settings = """
    default = {scripts.a = "a", dependencies = ["x"]}
    parent = {scripts.b = "b", matrix = [{v = ["1"]}], overrides.matrix.v.features = ["f"]}
    child = {template = "parent", matrix = [{v = ["2"]}], matrix-name-format = "{variable}{value}"}
    plain = {template = "parent"}
    alone = {detached = true}
    """
    tables = tomllib.loads(settings)
    (child,), (plain,), (alone,) = (expand(tables, name) for name in ("child", "plain", "alone"))
    assert (child.name, child.settings["features"]) == ("child.v2", ["f"])
    assert (plain.name, plain.settings["scripts"]) == ("plain", {"a": "a", "b": "b"})
    assert alone.settings["skip-install"] and "dependencies" not in alone.settings


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ("", ["-p", "no:randomly", "tests"]),
        (
            "randomize = true\nparallel = true\nretries = 2\nextra-args = ['-v']\n"
            "default-args = ['my tests']",
            ["-v", "-n", "logical", "-r", "aR", "--reruns", "2", "my tests"],
        ),
    ],
)
def test_hatch_test_has_hatchs_defaults(init, settings, arguments):
    text = f"[envs.default]\ndependencies = ['never']\n[envs.hatch-test]\n{settings}"
    plan = init(in_pyproject(f"{text}\nextra-dependencies = ['a']")).plan
    assert plan.checks["tests"].pytest == arguments
    assert {"pytest~=9.0", "a"} <= set(plan.requirements) and "never" not in plan.requirements


@pytest.mark.parametrize(
    ("scripts", "expected"),
    [
        (
            "cov = 'pytest --cov {args:tests}'\ntest = 'cov -q'",
            {"pytest": ["--cov", "tests", "-q"]},
        ),
        (
            "test = ['- rm -r x', 'python make.py', 'cd sub && A=1 pytest -k \"a or b\"']",
            {
                "pytest": ["-k", "a or b"],
                "cwd": "sub",
                "env": {"A": "1"},
                "before": [["env", "--chdir", "/src", "python", "make.py"]],
            },
        ),
        ("test = 'pytest $FLAGS | cat'", {"command": ["sh", "-c", "pytest $FLAGS | cat"]}),
    ],
)
def test_scripts_become_checks(init, scripts, expected):
    text = f"[envs.default]\ndependencies = ['pytest']\n[envs.default.scripts]\n{scripts}"
    assert init(in_pyproject(text) | {"sub/test_a.py": ""}).checks == {"tests": expected}


def test_a_detached_environment_never_gets_the_projects_dependencies(init):
    written = init(in_pyproject("[envs.test]\ndetached = true\ndependencies = ['pytest']"))
    assert written.installs == {"current": {"requirements": ["pytest"], "dependencies": False}}


def test_further_scripts_that_run_tests_are_named(init):
    scripts = "test = 'pytest a'\nslow = 'pytest b'\nall = ['true', 'test']"
    notes = init(in_pyproject(f"[envs.default.scripts]\n{scripts}")).notes
    assert "script slow of default" in notes and "script all" not in notes


def test_other_keys_are_named(init):
    text = "[envs.test]\nlocked = true\ndescription = 'x'\n[envs.test-win]\nplatforms = ['windows']"
    notes = init(in_pyproject(text)).notes
    assert "setting locked" in notes and "platform: test-win" in notes
    assert "description" not in notes


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("envs = 1", "envs must be a table"),
        ("envs.a = 1", "envs.a must be a table"),
        ("envs.a.dependencies = 'x'", "envs.a.dependencies must be a list"),
        ("envs.a.features = [1]", "envs.a.features must be a list of strings"),
        ("envs.a.template = 'gone'", "envs.a.template is not an environment"),
        ("envs = {a.template = 'b', b.template = 'a'}", "envs.b.template leads back"),
        ("envs.a.matrix = [{python = [3.11]}]", "envs.a.matrix must be a list of tables"),
        ("envs.a.overrides.platform.linux.features = 'x'", "envs.a.overrides.platform.linux.feat"),
        ("envs.a.scripts.x = 'x'", "the script x of a calls itself"),
        ("envs.a.workspace.members = 1", "workspace.members of a must be a list"),
        ("envs.a.env-vars.X = 1", "env-vars.X of a must be a string"),
        (
            "[[envs.a.matrix]]\n" + "".join(f"v{n} = ['a', 'b', 'c']\n" for n in range(30)),
            "envs.a.matrix has over 2,000",
        ),
    ],
)
def test_bad_settings_name_the_file_and_the_key(init, settings, words):
    with pytest.raises(SamerunError, match=f"hatch.toml cannot be used: {words}"):
        init({"hatch.toml": settings})
