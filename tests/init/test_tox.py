"""tox's environments become snapshots and checks. `tox config` is the oracle for their settings."""

import configparser
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

from samerun.core.plan.parse import parse_plan
from samerun.errors import SamerunError
from samerun.init.tox_settings import ToxSettings
from samerun.init.write import write_plan
from support.small_projects import write_files
from support.surroundings import host_with

INI = r"""
[tox]
envlist = py3{11-12}-dj{42,52}, pypy3-dj52, pypy{314-}, pypy{-310}, py312-{main,unit}, lint
[base]
set_env = dj52: WARN = error
deps =
    a  # why
    dj42,unit: old
[testenv]
deps =
    {[base]deps}
    dj42: Django>=4.2,<5
    !dj42-!unit-!main: Django>=5.2
    py311: backport
    main: https://me:hunter2@code.example/main.tar.gz
extras = fast
set_env =
    MODE = {env:MODE:qu}ick
    {[base]set_env}
commands_pre = !unit: python make_data.py {env:MODE}
commands =
    !unit: coverage run -m pytest -k "not slow" \
        {posargs: tests}
    unit: python -m unittest discover
    coverage report
[testenv:lint]
deps = ruff
commands = ruff check
[testenv:{docs,release}]
commands = twine check
"""
TOML = """
env_list = [
  {prefix = "3.", start = 11, stop = 12},
  "low",
  "pypy-own-x",
  {product = [{prefix = "pypy3", stop = 12}, {db = ["x", "y"]}], exclude = ["pypy311-y"]},
]
[env_run_base]
deps = [
  "a",
  {replace = "if", condition = "factor.x and not env.UNSET_MODE", then = ["c"], extend = true},
  {replace = "if", condition = "env_name != 'pypy312-y'", then = [], else = ["d"], extend = true},
]
dependency_groups = ["test"]
set_env.MODE = {replace = "env", name = "UNSET_MODE", default = "quick"}
commands_pre = [["find", "{env:MODE}"]]
commands = [["pytest", "-x", {replace = "posargs", default = ["tests"], extend = true}]]
[env_base.pypy-own]
factors = [["x"]]
deps = [{replace = "ref", env = "pypy-other", key = "deps", extend = true}]
[env.pypy-other]
deps = [{replace = "if", condition = "factor.other", then = ["e"], extend = true}]
[env.low]
base_python = ["python3.11"]
deps = [{replace = "ref", of = ["env_run_base", "deps"], extend = true}, "b==1"]
"""
PROJECT = """
[project]
name = "lib"
version = "1"
requires-python = ">=3.11,<3.13"
optional-dependencies.fast = []
[dependency-groups]
test = ["pytest>=8"]
"""


def init(project, files):
    write_files(project, {"pyproject.toml": PROJECT, "tests/test_a.py": ""} | files)
    write_plan(file := project.folder / "samerun.toml")
    return parse_plan(file.read_bytes(), "samerun.toml"), file.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text"), [("tox.ini", INI), ("tox.toml", TOML)], ids=["ini", "toml"]
)
def test_the_settings_are_those_that_tox_works_out(project, file, text):
    write_files(project, {"pyproject.toml": PROJECT, file: text})
    ours, keys = ToxSettings.find(project.folder), ["deps", "commands_pre", "commands", "set_env"]
    tox = [*host_with("--unshare-net"), sys.executable, "-m", "tox"]
    listed = subprocess.check_output(
        [*tox, "list", "-d", "--no-desc"], cwd=project.folder, text=True
    )
    assert ours.names() == listed.split()
    shown = configparser.ConfigParser(interpolation=None)
    shown.read_string(
        subprocess.check_output([*tox, "config", "-k", *keys], cwd=project.folder, text=True)
    )
    for name in ours.names():
        deps, first, then, variables = (
            shown[f"testenv:{name}"][key].strip().splitlines() for key in keys
        )
        environment = ours.environment(name)
        assert [line.replace("me:hunter2", "*" * 10) for line in environment.deps] == deps
        assert environment.commands == [*map(shlex.split, first + then)]
        theirs = dict(line.split("=", 1) for line in variables)
        assert environment.variables == {k: theirs[k] for k in ("MODE", "WARN") if k in theirs}


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_factors_become_snapshots_and_commands_become_checks(project, start, end):
    text = start + INI.replace("\n", end)
    plan, written = init(project, {"tox.ini": text.encode(), "requirements.txt": "unused"})
    backport = "backport; python_version == '3.11'"
    assert plan.requirements == ["a"]
    assert {name: (each.requirements, each.python) for name, each in plan.snapshots.items()} == {
        "dj42": (["pytest", "old", "Django<5,>=4.2", backport], None),
        "dj52": (["pytest", "Django>=5.2", backport], None),
        "unit": (["old"], ["3.12"]),
    }
    assert list(plan.checks) == ["tests", "tests-dj52", "tests-unit"]
    old, new, unit = plan.checks.values()
    assert (old.snapshots, old.pytest) == (["dj42"], ["-k", "not slow", "tests"])
    assert old.before == [["python", "make_data.py", "quick"]] and plan.snapshots[
        "dj42"
    ].extras == ["fast"]
    assert (old.env, new.env) == ({"MODE": "quick"}, {"MODE": "quick", "WARN": "error"})
    assert (unit.snapshots, unit.command) == (["unit"], ["python", "-m", "unittest", "discover"])
    comments = " ".join(line for line in written.splitlines() if line.startswith("#"))
    for seen in ("pypy3-dj52", "py312-main", "lint", "docs, release", "coverage"):
        assert seen in comments
    assert "hunter2" not in written


def test_toml_in_pyproject(project):
    tables = TOML.replace("\n[", "\n[tool.tox.")
    plan, _ = init(project, {"pyproject.toml": f"{PROJECT}[tool.tox]{tables}"})
    assert plan.requirements == ["a", "pytest>=8"] and list(plan.snapshots) == ["current", "low"]
    assert (plan.snapshots["low"].requirements, plan.snapshots["low"].python) == (
        ["b==1"],
        ["3.11"],
    )
    assert plan.checks["tests"].pytest == ["tests"] and plan.programs == ["findutils"]


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ("commands = py.test --basetemp {envtmpdir} --log {distdir} -q", ["-q"]),
        ("commands = pytest {posargs: tests}", ["tests"]),
        ("commands = python {[x-y]a-b} -m pytest -v\n[x-y]\na-b = -b", ["-v"]),
        ("commands = pytest --cov {envsitepackagesdir}/lib", ["--cov", "lib"]),
        ("changedir = tests\ncommands = {envpython} -W error -m pytest", ["tests"]),
        ("changedir = {toxinidir}/tests\ncommands = pytest test_a.py", ["tests/test_a.py"]),
        ("changedir = {envtmpdir}\ncommands = pytest {toxinidir}/tests", ["/src/tests"]),
    ],
)
def test_pytests_arguments_fit_a_cell(project, settings, arguments):
    plan, _ = init(project, {"tox.ini": f"[tox]\nenvlist = py27\n[testenv]\n{settings}"})
    assert plan.checks["tests"].pytest == arguments


PIECES = [*'{}[]:,-! "\\', "\n ", "py311", "pytest", "python", "-m", "{[testenv]deps}", "{1-999}"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@pytest.mark.slow
@given(TEXT, TEXT, TEXT)
def test_any_settings_give_a_plan_or_an_error_that_names_the_file(
    tmp_path_factory, names, deps, command
):
    folder = tmp_path_factory.mktemp("tox")
    (folder / "lib.py").touch()
    text = f"[tox]\nenvlist = {names}\n[testenv]\ndeps = {deps}\ncommands = {command}\n pytest"
    (folder / "tox.ini").write_text(text)
    try:
        assert write_plan(folder / "samerun.toml").checks
    except SamerunError as error:
        assert "tox.ini" in error.problem
