"""tox's environments become snapshots and checks. `tox config` is the oracle for their settings."""

import configparser
import posixpath
import random
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

from samerun.errors import SamerunError
from samerun.init.tox.settings import ToxSettings
from samerun.init.tox.source import ToxSource
from samerun.init.write import write_plan
from support.small_projects import commit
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


FILES = {"pyproject.toml": PROJECT, "tests/test_a.py": ""}
ORACLE_KEYS = ["deps", "commands_pre", "commands", "set_env", "extras", "change_dir", "platform"]


def generated_ini(seed, count=40):
    """Environments that take each setting from themselves, a base or [testenv], under factors."""
    choice = random.Random(seed).choice
    conditions = ["", "", "a: ", "!a: ", "b: ", "a-py311: ", "a,py312: ", "py3{11,12}-!b: ", "no: "]
    values = {
        "deps": [
            "x",
            "y==1",
            "z<2  # why",
            "{[other]deps}",
            "-c {toxinidir}/c.txt",
            "{env:MODE:w}",
        ],
        "commands": ["pytest {posargs:t}", "! false", "- true", "run '{env:MODE:a b}' {env_name}"],
        "set_env": [
            "MODE = m",
            "WARN = {env:MODE:none}",
            "MODE = win; sys_platform == 'win32'",
            "WARN = lin; sys_platform == 'linux'",
            r"WARN = a\;b",
            "file|{toxinidir}/test.env",
        ],
        "extras": ["fast", "slow"],
    }
    single = {"change_dir": ["tests", "{toxinidir}/tests"], "platform": ["linux", "win32"]}

    def section(name, *first):
        lines = [f"[{name}]", *first]
        for key, options in values.items():
            if choice([True, False]):
                lines.append(f"{key} =")
                lines += [
                    f"  {choice(conditions)}{choice(options)}" for _ in range(choice([0, 1, 3]))
                ]
        for key, options in single.items():
            if choice([True, False]):
                lines.append(f"{key} =\n  {choice(conditions)}{choice(options)}")
        return "\n".join(lines)

    names = [f"py3{choice([11, 12])}-{choice('abc')}-e{number}" for number in range(count)]
    bases = ["", "", "base = shared", "base = shared, testenv", "base = nested", "base = {0}"]
    parts = [f"[tox]\nenv_list = {', '.join(names)}", "[other]\ndeps =\n  o\n  a: p"]
    parts += [section("testenv"), section("shared"), section("nested", "base = shared")]
    parts += [section(f"testenv:{name}", choice(bases).format(names[0])) for name in names[:-3]]
    return "\n".join(parts)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        pytest.param("tox.ini", INI, id="ini", marks=pytest.mark.slow),
        pytest.param("tox.toml", TOML, id="toml", marks=pytest.mark.slow),
        pytest.param("tox.ini", generated_ini(0), id="generated"),
        pytest.param("tox.ini", generated_ini(1), id="generated-again", marks=pytest.mark.slow),
    ],
)
def test_the_settings_are_those_that_tox_works_out(project, file, text):
    files = {"test.env": "# note\nexport MODE=a;b\n", "c.txt": "", file: text}
    commit(project, FILES | files)
    source, top = ToxSource.find(project.folder), str(project.folder)
    tox = [*host_with("--unshare-net"), sys.executable, "-m", "tox", "config", "-k", *ORACLE_KEYS]
    shown = configparser.ConfigParser(interpolation=None)
    shown.read_string(subprocess.check_output(tox, cwd=top, text=True).replace(top, "/src"))
    assert [f"testenv:{name}" for name in source.names()] == shown.sections()
    for name in source.names():
        deps, first, then, variables, extras, folder, platform = (
            shown[f"testenv:{name}"][key].strip().splitlines() for key in ORACLE_KEYS
        )
        ours = ToxSettings(source, name)
        assert [line.replace("me:hunter2", "*" * 10) for line in ours.strings("deps")] == deps
        commands = ours.commands("commands_pre") + ours.commands("commands")
        assert commands == [*map(shlex.split, first + then)]
        theirs = dict(line.replace("\\;", ";").split("=", 1) for line in variables)
        assert ours.variables() == {k: theirs[k] for k in ("MODE", "WARN") if k in theirs}
        assert set(ours.words("extras")) == set(extras)
        assert [posixpath.join("/src", ours.text("change_dir")).rstrip("/")] == folder
        assert ours.strings("platform") == platform


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_factors_become_snapshots_and_commands_become_checks(init, start, end):
    text = start + INI.replace("\n", end)
    written = init(FILES | {"tox.ini": text.encode(), "requirements.txt": "unused"})
    plan, backport = written.plan, "backport; python_version == '3.11'"
    assert plan.requirements == ["a"]
    assert {name: (own.requirements, own.python) for name, own in plan.snapshots.items()} == {
        "dj42": (["pytest", "old", "Django<5,>=4.2", backport], None),
        "dj52": (["pytest", "Django>=5.2", backport], None),
        "unit": (["old"], ["3.12"]),
    }
    assert list(plan.checks) == ["tests-dj42", "tests-dj52", "tests-unit", "ruff"]
    old, new, unit, ruff = plan.checks.values()
    assert (old.snapshots, old.pytest) == (["dj42"], ["-k", "not slow", "tests"])
    assert old.before == [["python", "make_data.py", "quick"]]
    assert plan.snapshots["dj42"].extras == ["fast"]
    assert (old.env, new.env) == ({"MODE": "quick"}, {"MODE": "quick", "WARN": "error"})
    assert (unit.snapshots, unit.command) == (["unit"], ["python", "-m", "unittest", "discover"])
    assert (ruff.python, ruff.requirements) == (["3.12"], ["ruff"])
    for seen in ("pypy3-dj52", "py312-main", "docs, release", "coverage"):
        assert seen in written.notes
    assert "hunter2" not in written.text


def test_toml_in_pyproject(init):
    tables = TOML.replace("\n[", "\n[tool.tox.")
    plan = init(FILES | {"pyproject.toml": f"{PROJECT}[tool.tox]{tables}"}).plan
    assert (plan.requirements, plan.groups) == (["a"], ["test"])
    current, low = plan.snapshots.values()
    assert (current.python, low.requirements, low.python) == (None, ["b==1"], ["3.11"])
    assert plan.checks["tests"].pytest == ["tests"] and plan.programs == ["findutils"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("commands = py.test --basetemp {envtmpdir} --log {distdir} -q", {"pytest": ["-q"]}),
        ("commands = pytest {posargs: tests}", {"pytest": ["tests"]}),
        ("commands = python {[x-y]a-b} -m pytest -v\n[x-y]\na-b = -b", {"pytest": ["-v"]}),
        ("commands = pytest --cov {envsitepackagesdir}/lib", {"pytest": ["--cov", "lib"]}),
        ("commands =\n pytest --version\n pytest -q", {"pytest": ["-q"]}),
        ("changedir = {toxinidir}/tests\ncommands = pytest", {"pytest": [], "cwd": "tests"}),
        ("changedir = {envtmpdir}\ncommands = pytest {toxinidir}/tests", {"pytest": ["tests"]}),
        (
            "commands =\n ! python -c 'exit(1)'\n - false\n pytest",
            {"pytest": [], "before": [["sh", "-c", "! python -c 'exit(1)'"]]},
        ),
        (
            "commands = pytest\nset_env =\n A = 1; os_name == 'nt'\n B = 2; os_name != 'nt'",
            {"pytest": [], "env": {"B": "2"}},
        ),
    ],
)
def test_commands_fit_a_cell(init, settings, expected):
    written = init(FILES | {"tox.ini": f"[tox]\nenvlist = py27\n[testenv]\n{settings}"})
    assert written.checks == {"tests": expected}


LOCKED = {"pins": "uv.lock"}
OLD = {"requirements": ["pytest"], "pins": "old.txt"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            "uv_resolution = lowest-direct",
            {"requirements": ["pytest"], "resolution": "lowest-direct"},
        ),
        ("constraints = {toxinidir}/old.txt", OLD),
        ("deps = -cold.txt", OLD),
        ("install_command = python -m pip install -c old.txt {opts} {packages}", OLD),
        ("set_env = PIP_CONSTRAINT = {toxinidir}/old.txt", OLD),
        ("set_env = UV_CONSTRAINT = old.txt", OLD),
        # A snapshot's own requirement outranks its pins, so it takes its constraint along.
        ("deps =\n idna\n -c old.txt", OLD | {"requirements": ["pytest", "idna", "idna==3.4"]}),
        ("base = shared", {"requirements": ["pytest", "b"]}),
        ("deps = -r old.txt", {"requirements": ["pytest"], "requirement_files": ["old.txt"]}),
        ("deps = -e ./plugin", {"requirements": ["pytest"], "members": ["plugin"]}),
        ("skip_install = true\ndeps = pytest", {"requirements": ["pytest"], "dependencies": False}),
        ("dependency_groups = Test", {"groups": ["test"]}),
        ("runner = uv-venv-lock-runner", LOCKED | {"groups": ["dev"]}),
        ("runner = uv-venv-lock-runner\ndependency_groups = test", LOCKED | {"groups": ["test"]}),
        (
            "commands = uv run --no-dev --group=test --extra fast --with 'a<2,b' pytest",
            LOCKED | {"groups": ["test"], "extras": ["fast"], "requirements": ["a<2", "b"]},
        ),
        (
            "skip_install = true\ncommands =\n poetry install --only main,test -E fast\n"
            " poetry run pytest",
            LOCKED | {"groups": ["test"], "extras": ["fast"]},
        ),
        (
            "commands =\n pdm sync -dG test,fast\n pdm run pytest",
            LOCKED | {"groups": ["test"], "extras": ["fast"]},
        ),
    ],
)
def test_an_environment_keeps_its_own_versions(init, settings, expected):
    text = "[tox]\nenv_list = py312, py312-x\n[testenv]\ncommands = pytest\n"
    text += f"[shared]\ndeps = b\ncommands = pytest\n[testenv:py312-x]\n{settings}"
    files = {
        "pyproject.toml": PROJECT.replace("\n[dep", "\ndependencies = ['c']\n[dep")
        + "dev = ['pytest']",
        "tox.ini": text,
        "old.txt": "idna==3.4",
        "plugin/setup.py": "",
        "uv.lock": '[[package]]\nname = "a"\nversion = "1"',
    }
    written = init(files, python=["3.12"])
    assert written.installs == {"current": {"requirements": ["pytest"]}, "x": expected}
    assert written.checks == {"tests": {"pytest": []}}


def test_what_differs_between_pythons_stays_apart(init):
    text = "[tox]\nenv_list = py3{11,12}\n[testenv]\nextras = py311: fast\n"
    plan = init(FILES | {"tox.ini": text + "commands =\n pytest\n py312: pytest docs"}).plan
    assert [own.extras for own in plan.snapshots.values()] == [["fast"], None]
    assert [(plan.checks[cell.check].pytest, cell.python) for cell in plan.cells("linux-64")] == [
        ([], "3.11"),
        ([], "3.12"),
        (["docs"], "3.12"),
    ]


def test_only_an_env_file_in_git_is_copied(init, project):
    text = "[testenv]\ncommands = pytest\nset_env =\n file|a.env\n file|b.env\n file|c.env"
    commit(project, FILES | {"tox.ini": text, "a.env": "A=1", ".gitignore": "c.env"})
    written = init({"b.env": "B=hunter2", "c.env": "C=hunter2"})
    assert written.plan.checks["tests"].env == {"A": "1"} and "hunter2" not in written.text
    assert "b.env" in written.notes and "c.env" in written.notes


def test_a_file_that_has_no_requirements_is_not_quoted(init):
    text = "[tox]\nenv_list = py, x\n[testenv]\ncommands = pytest\ndeps = x: -r .env"
    written = init(FILES | {"tox.ini": text, ".env": "KEY=hunter2"})
    assert "line 1 is not a requirement" in written.notes and "hunter2" not in written.text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("deps = -i https://me:hunter2@index.example", "may come from the public index"),
        ("set_env = PIP_INDEX_URL = https://me:hunter2@index.example", "from the public index"),
        ("commands_pre = uv sync -ihttps://me:hunter2@index.example", "option -i in"),
        ("commands_pre = pip install --no-deps a", "--no-deps"),
        ("commands_pre = pdm run prepare", "env of the script prepare"),
        ("change_dir = ../other", "the folder that py changes to"),
    ],
)
def test_what_would_change_the_result_is_named(init, settings, words):
    script = "[tool.pdm.scripts]\nprepare = {cmd = 'true', env.A = '1'}"
    text = f"[testenv]\ncommands = pytest\n{settings}"
    written = init(FILES | {"pyproject.toml": PROJECT + script, "tox.ini": text})
    assert words in written.notes and "hunter2" not in written.text


def test_what_no_plan_can_have_is_named(init):
    text = (
        "[tox]\nenv_list = py312-{lin,win}\nrequires = tox-docker\nnovel = 1\n[testenv]\n"
        "platform = win: win32\npip_pre = true\nsitepackages = false\ndescription = x\n"
        "commands = uv run --env-file x pytest\n[pkgenv]\nset_env = CFLAGS=-O0"
    )
    written = init(FILES | {"tox.ini": text})
    assert list(written.plan.snapshots) == ["current"]
    for words in ("platform: py312-win", "plugin tox-docker", "novel", "pip_pre", "--env-file"):
        assert words in written.notes
    assert "set_env of the wheel's build" in written.notes
    assert "description" not in written.notes and "sitepackages" not in written.notes


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("tox.toml", "env_run_base.extras = 'a'", "env_run_base.extras must be a list"),
        ("tox.toml", "env.a.deps = 1", "env.a.deps must be a list or a string"),
        ("tox.toml", "env.a.skip_install = 'no'", "env.a.skip_install must be true or false"),
        ("tox.toml", "env_run_base.commands = ['pytest']", "commands of py must be a list of"),
        ("tox.ini", "[testenv]\nskip_install = perhaps", "skip_install of py must be true"),
        ("tox.ini", "[testenv]\nplatform = (", "platform of py"),
    ],
)
def test_a_value_of_the_wrong_type_is_an_error(init, file, text, words):
    with pytest.raises(SamerunError, match=f"{file} cannot be used: {words}"):
        init({file: text})


def test_a_long_value_that_is_repeated_is_refused(init):
    text = f"[testenv]\nset_env = A = {'a' * 10**6}\ndeps = {'{env:A}' * 10**4}"
    with pytest.raises(SamerunError, match=r"tox\.ini cannot be used: .* without end"):
        init({"tox.ini": text})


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
