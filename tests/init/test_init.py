import pytest
from hypothesis import given, strategies as st
from packaging.specifiers import SpecifierSet

from samerun import api
from samerun.core.plan.parse import parse_plan
from samerun.errors import SamerunError
from samerun.sources.poetry_versions import specifiers
from support.small_projects import commit, write_files

PROJECT = '[project]\nname = "My_Lib"\nversion = "1"\n'
POETRY = '[build-system]\nrequires = ["poetry-core"]\n[tool.poetry]\nname = "my-lib"\n'
EVERY_PYTHON = ["3.10", "3.11", "3.12", "3.13", "3.14"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, EVERY_PYTHON),
        ({"pyproject.toml": PROJECT + 'requires-python = ">=3.11.4,<3.13"'}, ["3.11", "3.12"]),
        ({"pyproject.toml": PROJECT + 'requires-python = "==3.12.3"'}, ["3.12.3"]),
        ({"pyproject.toml": PROJECT + 'requires-python = ">=3.16"'}, ["3.16"]),
        ({"pyproject.toml": POETRY + 'dependencies.python = "~2.7 || ^3.13"'}, ["3.13", "3.14"]),
        ({".python-version": "3.12.1\r\n"}, ["3.12"]),
        ({".python-version": "3.12", "setup.py": ""}, EVERY_PYTHON),
        ({"setup.cfg": "[options]\npython_requires = >=3.13.*"}, ["3.13", "3.14"]),
        ({"setup.py": "P = '~=3.14'\nsetup(**dict(python_requires=P))"}, ["3.14"]),
        ({"setup.py": "setup(classifiers=['Programming Language :: Python :: 3.12'])"}, ["3.12"]),
        (
            {"setup.py": "setup(classifiers=['Programming Language :: Python :: 3.6'])"},
            EVERY_PYTHON,
        ),
    ],
)
def test_pythons(init, files, expected):
    assert init(files).plan.python == expected


UV_LOCK = '[[package]]\nname = "a"\nversion = "1"'
PYTEST = {"requirements": ["pytest"]}
NEEDS = {
    "an extra": (
        {"pyproject.toml": PROJECT + 'optional-dependencies = {Tests = ["a"], dev = ["b"]}'},
        PYTEST | {"extras": ["tests"]},
    ),
    "an extra in setup.py": (
        {"setup.py": "setup(extras_require={'testing': computed()})"},
        PYTEST | {"extras": ["testing"]},
    ),
    "an extra that setup.py adds later": (
        {"setup.py": "def main():\n e = {'test': T}\n k.update(extras_require=e)\n setup(**k)"},
        PYTEST | {"extras": ["test"]},
    ),
    "an extra in setup.cfg": (
        {"setup.py": "", "setup.cfg": "[options.extras_require]\ntest =\n  pytest"},
        {"extras": ["test"]},
    ),
    "tests_require, which no key can refer to": (
        {"setup.py": "setup(tests_require=['a>1'])"},
        {"requirements": ["pytest", "a>1"]},
    ),
    "a group that has pytest through another and an extra": (
        {
            "pyproject.toml": PROJECT + "optional-dependencies.fast = ['pytest']\n"
            "[dependency-groups]\nlint = ['c']\n"
            "Base_Set = ['a', 'my-lib[fast]']\nTest = [{include-group = 'base-set'}]"
        },
        {"groups": ["test"]},
    ),
    "a development group": (
        {"pyproject.toml": PROJECT + "[dependency-groups]\ndev = ['a', 'pytest; os_name==\"nt\"']"},
        PYTEST | {"groups": ["dev"]},
    ),
    "what uv sync installs, if that has pytest": (
        {
            "pyproject.toml": PROJECT + "[tool.uv]\ndefault-groups = ['all']\n"
            "[dependency-groups]\nall = ['pytest']\ntest = ['a']",
            "uv.lock": UV_LOCK,
        },
        {"groups": ["all"], "pins": "uv.lock"},
    ),
    "the tests' group, if it has not": (
        {
            "pyproject.toml": PROJECT + "[dependency-groups]\ndev = ['b']\ntest = ['pytest']",
            "uv.lock": UV_LOCK,
        },
        {"groups": ["test"], "pins": "uv.lock"},
    ),
    "uv's choice of versions, without a lock": (
        {
            "pyproject.toml": PROJECT + "[tool.uv]\nresolution = 'lowest-direct'\n"
            "dev-dependencies = ['pytest']",
            "uv.toml": "exclude-newer = '2026-06-01T00:00:00Z'",
        },
        {"groups": ["dev"], "resolution": "lowest-direct", "exclude_newer": "2026-06-01T00:00:00Z"},
    ),
    "Poetry's groups, with one that has a plugin": (
        {
            "pyproject.toml": POETRY + "[tool.poetry.group]\nbase.dependencies.pytest = '^8.1'\n"
            "docs.dependencies.d = '*'\ntest.include-groups = ['base']\n"
            "dev.dependencies.pytest-cov = '*'\nbench.dependencies.pytest-benchmark = '*'\n"
            "bench.optional = true"
        },
        {"groups": ["test", "dev"]},
    ),
    "PDM's group": (
        {"pyproject.toml": PROJECT + "[tool.pdm.dev-dependencies]\ntest = ['pytest', '-e ./x']"},
        {"groups": ["test"]},
    ),
    "requirements files": (
        {
            "setup.py": "setup(install_requires=read())",
            "requirements.txt": "unused",
            "requirements/docs.txt": "unused",
            "requirements/tests.txt": "\ufeff-r base.txt  # first\r\n-c ../pins.txt\r\n-e .[x]\r\n"
            "--no-binary a\r\n".encode(),
            "requirements/base.txt": "pytest==8 \\\n  --hash=sha256:00\n--requirement=tests.txt",
            "pins.txt": "a<2\nunused==1",
        },
        {"requirement_files": ["requirements/tests.txt"]},
    ),
    "tox, where there is nothing else": (
        {
            "setup.py": "",
            "tox.ini": "[testenv]\nextras = fast\ndeps =\n  a\n  lint: b\n  !old: c\n"
            "  py{38,39}: d\n  -r{toxinidir}/ci/needs.txt\n  {[base]deps}",
            "ci/needs.txt": "e",
        },
        {
            "requirements": ["pytest", "a", "c"],
            "requirement_files": ["ci/needs.txt"],
            "extras": ["fast"],
        },
    ),
    "not tox, where there is": (
        {"setup.py": "", "tox.ini": "[testenv]\ndeps = a", "tests/requirements.txt": "b"},
        PYTEST | {"requirement_files": ["tests/requirements.txt"]},
    ),
    "the extra that has pytest": (
        {"pyproject.toml": PROJECT + 'optional-dependencies.all = ["pytest>=8", "ruff", "a"]'},
        {"extras": ["all"]},
    ),
    "what the tests import from a large extra": (
        {
            "pyproject.toml": PROJECT + 'dependencies = ["c"]\n[project.optional-dependencies]\n'
            'test = ["d"]\nmore = ["PyYAML>=6", "a", "b", "c<2", "d<2", "lib"]',
            "tests/test_it.py": "import c, d, lib\nfrom yaml.x import y\npytest.importorskip('b')",
        },
        {"requirements": ["pytest", "b", "PyYAML>=6"], "extras": ["test"]},
    ),
    "all of a feature's extra": (
        {
            "pyproject.toml": PROJECT + 'optional-dependencies.signed = ["crypt-a", "pyjwt"]',
            "tests/test_it.py": "import jwt",
        },
        PYTEST | {"extras": ["signed"]},
    ),
    "an optional import of an extra, and not of a group": (
        {
            "pyproject.toml": PROJECT
            + "optional-dependencies.x = ['a']\n[dependency-groups]\nf = ['b']\ng = ['c']",
            "tests/test_a.py": "try: import a, b\nexcept ImportError: pass\n"
            "def test(): import c; pytest.importorskip('d')",
        },
        PYTEST | {"extras": ["x"], "groups": ["g"]},
    ),
    "a folder of scripts": (
        {"requirements.txt": "a==1\n_v@1/x.whl"},
        PYTEST | {"requirement_files": ["requirements.txt"]},
    ),
    "an application's file, which another includes": (
        {"requirements.txt": "a", "requirements-dev.txt": "-r requirements.txt\npytest"},
        {"requirement_files": ["requirements-dev.txt"]},
    ),
    "a requirements.txt that has pytest": (
        {"pyproject.toml": PROJECT + "dependencies = ['a']", "requirements.txt": "ruff\npytest"},
        {"requirement_files": ["requirements.txt"]},
    ),
    "a requirements.txt that is not for the tests, and cannot be read": (
        {"pyproject.toml": PROJECT + "dependencies = ['a']", "requirements.txt": "-r gone.txt"},
        PYTEST,
    ),
    "an application of uv": (
        {"pyproject.toml": PROJECT + "dependencies = ['a']", "uv.lock": UV_LOCK},
        PYTEST | {"pins": "uv.lock"},
    ),
    "an application of Poetry": (
        {"pyproject.toml": POETRY + "package-mode = false\ndependencies = {a = '^0.3'}"},
        PYTEST,
    ),
    "a lock that cannot be read": ({"uv.lock": "<<<<<<< HEAD"}, PYTEST),
}


@pytest.mark.parametrize(("files", "expected"), NEEDS.values(), ids=NEEDS)
def test_what_the_tests_need(init, files, expected):
    assert init(files).installs == {"current": expected}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["tests/test_a.py", "lib/b_test.py"], []),
        (["tests/test_a.py", "examples/test_b.py"], ["tests"]),
        (["app/tests.py"], ["app/tests.py"]),
    ],
)
def test_where_the_suite_is(init, files, expected):
    assert init(dict.fromkeys(files, "")).plan.checks["tests"].pytest == expected


@pytest.mark.parametrize(
    ("settings", "named", "unnamed"),
    [
        (
            "[tool.uv]\nno-build = true\ncache-keys = []\nprerelease = 'allow'",
            "uv: no-build, prer",
            "cache",
        ),
        ("[tool.poetry]\nnovel = 1\nreadme = 'x'", "Poetry: novel", "readme"),
        ("[tool.pdm]\nresolution.overrides.a = '1'\nbuild = {}", "PDM: resolution", "build"),
    ],
)
def test_a_package_managers_other_settings_are_named(init, settings, named, unnamed):
    notes = init({"pyproject.toml": PROJECT + settings}).notes
    assert f"Left out of {named}" in notes and unnamed not in notes


@pytest.mark.container
def test_tests_that_import_tkinter_get_it(project):
    commit(project, {"test_it.py": "def test_it():\n    import tkinter"})
    project.samerun("init", "--python", "3.11")
    (cell,) = project.samerun("run", "--json").cells.values()
    assert cell["tests"] == {"test_it.py::test_it": "passed"}


def test_addresses_stay_out_of_the_plan(init, project):
    lines = [
        "--index-url https://me:hunter2@mirror.example/index",
        "-e git+https://me:hunter2@code.example/a#egg=private",
        "other @ https://me:hunter2@code.example/other",
        "-r https://me:hunter2@code.example/more.txt",
    ]
    deps = "\n  ".join([*lines, "a"])
    written = init({"tox.ini": f"[testenv]\ncommands = pytest\ndeps =\n  {deps}"})
    assert written.plan.requirements == ["pytest", "a"]
    text = (project.folder / "samerun.toml").read_text()
    assert "hunter2" not in text
    assert "Left out: private" in text
    assert "Left out: other" in text


def test_outside_git_the_files_are_listed(init):
    clutter = [".env", "venv/pyvenv.cfg", "dist/a.whl", "a.egg-info/PKG-INFO", "empty/.keep"]
    plan = init(dict.fromkeys([*clutter, "my tests/test_é.py"], "")).plan
    assert plan.snapshots["current"].include == ["lib.py", "my tests"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"pyproject.toml": "[project"}, "pyproject.toml cannot be used"),
        ({"setup.cfg": "no section"}, "setup.cfg cannot be used"),
        ({"setup.py": "print 'old'"}, "setup.py cannot be used"),
        ({"pyproject.toml": PROJECT + "requires-python = '<3.9'"}, "3.9 and later"),
        ({"pyproject.toml": PROJECT + "requires-python = 'three'"}, "not a version range"),
        ({"pyproject.toml": "dependency-groups.test = [{include-group = 'test'}]"}, "test"),
        ({"pyproject.toml": "dependency-groups.test = [{include-group = 'gone'}]"}, "gone"),
        ({"pyproject.toml": "dependency-groups.test = 3"}, "pyproject.toml cannot be used"),
        ({"pyproject.toml": "tool.uv.default-groups = 'dev'"}, "tool.uv.default-groups must be"),
        ({"pyproject.toml": "tool.uv.package = 'no'"}, "tool.uv.package must be true or false"),
        ({"pyproject.toml": "tool.uv.workspace.members = 'a'"}, "tool.uv.workspace.members"),
        ({"pyproject.toml": "tool.poetry.group = []"}, "tool.poetry.group must be a table"),
        ({"requirements.txt": "-r gone.txt"}, "line 1 includes 'gone.txt'"),
        ({"requirements.txt": "two words"}, "line 1 is not a requirement"),
        ({"requirements.txt": "é".encode("latin-1")}, "requirements.txt is not UTF-8"),
    ],
)
def test_bad_settings_are_named_and_nothing_is_written(init, project, files, words):
    with pytest.raises(SamerunError, match=words):
        init(files)
    assert not (project.folder / "samerun.toml").exists()


@pytest.mark.slow
def test_the_command_runs_no_code_and_overwrites_nothing(project):
    assert "holds no Python project" in project.samerun("init", status=2).err
    commit(project, {"setup.py": "open('ran', 'w')\nsetup(name='My Lib')"})
    project.samerun("init", "--python", "3.12")
    written = (project.folder / "samerun.toml").read_bytes()
    plan = parse_plan(written, "samerun.toml")
    assert (plan.name, plan.python, plan.snapshots["current"].include) == ("my-lib", ["3.12"], None)
    assert not (project.folder / "ran").exists()
    assert "never overwrites" in project.samerun("init", status=2).err
    assert (project.folder / "samerun.toml").read_bytes() == written


@pytest.mark.container
def test_an_application_that_is_no_package_runs_from_its_folder(project):
    test = "def test_it():\n    import greeter, main, other\n"
    settings = PROJECT + "dependencies = ['greeter']\n[dependency-groups]\ndev = ['pytest==8.3.5']"
    sources = {"main.py": "", "other.py": "", "tests/test_it.py": test}
    commit(project, {"pyproject.toml": settings, "uv.lock": ""} | sources)
    project.samerun("init", "--python", "3.11")
    cell = project.samerun("release", "--json").cells["tests/current/3.11"]
    assert cell["tests"] == {"tests/test_it.py::test_it": "passed"}


triples = st.tuples(*[st.integers(0, 3)] * 3)


@given(triples, triples)
def test_a_caret_keeps_the_first_number_that_is_not_zero(base, other):
    (specifier,) = specifiers("^" + ".".join(map(str, base)))
    fixed = 1 if base[0] else 2 if base[1] else 3
    allowed = other >= base and other[:fixed] == base[:fixed]
    assert SpecifierSet(specifier).contains(".".join(map(str, other))) == allowed


@pytest.mark.parametrize(
    ("before", "after"),
    [("", ".samerun/\n"), ("*.pyc", "*.pyc\n.samerun/\n"), (".*\r\n", ".*\r\n")],
)
def test_hatchling_is_told_to_leave_the_results_out(project, before, after):
    build = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
    project.write("pyproject.toml", f'{build}[project]\nname = "shop"\nversion = "1"')
    project.write(".gitignore", before.encode())
    api.init(project.folder / "samerun.toml")
    assert (project.folder / ".gitignore").read_bytes() == after.encode()


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("mine @ https://me:hunter2@code.example/mine.zip", ""),
        ("mine", "[tool.uv.sources]\nmine = {git = 'https://code.example/mine', extra = 'all'}"),
    ],
)
def test_a_package_with_its_own_place_is_not_copied_from_a_large_extra(project, line, more):
    extras = f"optional-dependencies.all = ['a', 'b', 'c', '{line}']"
    settings = f"[project]\nname = 'lib'\nversion = '1'\n{extras}\n{more}"
    write_files(project, {"pyproject.toml": settings, "tests/test_a.py": "import mine"})
    draft = api.init(project.folder / "samerun.toml")
    assert (draft.extras, draft.requirements, draft.pytest) == (["all"], ["pytest"], [])
    assert "hunter2" not in str(draft)
