import pytest
from hypothesis import given, strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from samerun import api
from samerun.core.plan.parse import parse_plan
from samerun.errors import SamerunError
from samerun.init.write import write_plan
from samerun.sources.poetry_versions import specifiers
from support.small_projects import commit, write_files

PROJECT = '[project]\nname = "My_Lib"\nversion = "1"\n'
POETRY = '[build-system]\nrequires = ["poetry-core"]\n[tool.poetry]\nname = "my-lib"\n'
EVERY_PYTHON = ["3.10", "3.11", "3.12", "3.13", "3.14"]


@pytest.fixture
def init(project):
    def init(files):
        write_files(project, {"lib.py": ""} | files)
        write_plan(file := project.folder / "samerun.toml")
        return parse_plan(file.read_bytes(), "samerun.toml")

    return init


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, EVERY_PYTHON),
        ({"pyproject.toml": PROJECT + 'requires-python = ">=3.11.4,<3.13"'}, ["3.11", "3.12"]),
        ({"pyproject.toml": PROJECT + 'requires-python = "==3.12.3"'}, ["3.12.3"]),
        ({"pyproject.toml": PROJECT + 'requires-python = ">=3.16"'}, ["3.16"]),
        ({"pyproject.toml": POETRY + 'dependencies.python = "~2.7 || ^3.13"'}, ["3.13", "3.14"]),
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
    assert init(files).python == expected


NEEDS = {
    "an extra": (
        {"pyproject.toml": PROJECT + 'optional-dependencies = {Tests = ["a"], dev = ["b"]}'},
        ["pytest"],
        ["tests"],
    ),
    "an extra in setup.py": (
        {"setup.py": "setup(extras_require={'testing': computed()})"},
        ["pytest"],
        ["testing"],
    ),
    "an extra that setup.py adds later": (
        {"setup.py": "def main():\n e = {'test': T}\n k.update(extras_require=e)\n setup(**k)"},
        ["pytest"],
        ["test"],
    ),
    "an extra in setup.cfg": (
        {"setup.py": "", "setup.cfg": "[options.extras_require]\ntest =\n  a"},
        ["pytest"],
        ["test"],
    ),
    "a group that includes another": (
        {
            "pyproject.toml": PROJECT + "[dependency-groups]\nlint = ['c']\n"
            "Base_Set = ['a', 'my-lib[fast]']\ntest = ['pytest>=8', {include-group = 'base-set'}]"
        },
        ["pytest>=8", "a"],
        ["fast"],
    ),
    "a development group, less its tools": (
        {"pyproject.toml": PROJECT + "[dependency-groups]\ndev = ['ruff', 'a', 'types-six']"},
        ["pytest", "a"],
        None,
    ),
    "Poetry's groups": (
        {
            "pyproject.toml": POETRY + "[tool.poetry.group]\nbase.dependencies.c = '1.2'\n"
            "docs.dependencies.d = '*'\ntest.include-groups = ['base']\n"
            "[tool.poetry.group.test.dependencies]\npytest = '^8.1'\n"
            "a = {version = '~1.2', extras = ['x'], python = '<3.11'}\nb = {git = 'elsewhere'}"
        },
        ["pytest>=8.1,<9", "a[x]>=1.2,<1.3; python_version < '3.11'", "c==1.2"],
        None,
    ),
    "requirements files": (
        {
            "setup.py": "setup(install_requires=read())",
            "requirements.txt": "unused",
            "requirements/docs.txt": "unused",
            "requirements/tests.txt": "\ufeff-r base.txt  # first\r\n-c ../pins.txt\r\n-e .[x]\r\n"
            "pytest==8.3.5 \\\r\n  --hash=sha256:00\r\n--no-binary a\r\n".encode(),
            "requirements/base.txt": "a\n--requirement=tests.txt",
            "pins.txt": "a<2\nunused==1",
        },
        ["a", "pytest==8.3.5", "a<2"],
        ["x"],
    ),
    "tox, where there is nothing else": (
        {
            "setup.py": "",
            "tox.ini": "[testenv]\nextras = fast\ndeps =\n  a\n  lint: b\n  !old: c\n"
            "  py{38,39}: d\n  -r{toxinidir}/ci/needs.txt\n  {[base]deps}",
            "ci/needs.txt": "e",
        },
        ["pytest", "a", "c", "e"],
        ["fast"],
    ),
    "not tox, where there is": (
        {"setup.py": "", "tox.ini": "[testenv]\ndeps = a", "tests/requirements.txt": "b"},
        ["pytest", "b"],
        None,
    ),
    "the extra that has pytest": (
        {"pyproject.toml": PROJECT + 'optional-dependencies.all = ["pytest>=8", "ruff", "a"]'},
        ["pytest>=8", "a"],
        None,
    ),
    "what the tests import from other extras": (
        {
            "pyproject.toml": PROJECT + 'dependencies = ["c"]\n[project.optional-dependencies]\n'
            'test = ["d"]\nmore = ["PyYAML>=6", "a", "b", "c<2", "d<2", "lib"]',
            "tests/test_it.py": "import c, d, lib\nfrom yaml.x import y\npytest.importorskip('b')",
        },
        ["pytest", "b", "PyYAML>=6"],
        ["test"],
    ),
    "all of a feature's extra": (
        {
            "pyproject.toml": PROJECT + 'optional-dependencies.signed = ["crypt-a", "pyjwt"]',
            "tests/test_it.py": "import jwt",
        },
        ["pytest", "crypt-a", "pyjwt"],
        None,
    ),
    "a folder of scripts": ({"requirements.txt": "a==1"}, ["pytest", "a==1"], None),
    "a requirements.txt that has pytest": (
        {
            "pyproject.toml": PROJECT + "dependencies = ['a']",
            "requirements.txt": "-e .[x]\nruff\npytest",
        },
        ["pytest"],
        ["x"],
    ),
    "a requirements.txt that is not for the tests, and cannot be read": (
        {"pyproject.toml": PROJECT + "dependencies = ['a']", "requirements.txt": "-r gone.txt"},
        ["pytest"],
        None,
    ),
    "an application that needs tools, and a path with an at sign": (
        {"requirements.txt": "pytest\nblack\n_v@1/x.whl"},
        ["pytest", "black"],
        None,
    ),
    "each line for an imported package": (
        {
            "pyproject.toml": PROJECT + """optional-dependencies.x = ["a; os_name=='nt'", "a>1"]""",
            "tests/test_a.py": "import a",
        },
        ["pytest", "a; os_name=='nt'", "a>1"],
        None,
    ),
    "an optional import of an extra, and not of a group": (
        {
            "pyproject.toml": PROJECT
            + "optional-dependencies.x = ['a']\n[dependency-groups]\ng = ['b', 'c']",
            "tests/test_a.py": "try: import a, b\nexcept ImportError: pass\n"
            "def test(): import c; pytest.importorskip('d')",
        },
        ["pytest", "a", "c"],
        None,
    ),
    "an application of uv": (
        {"pyproject.toml": PROJECT + "dependencies = ['a']", "uv.lock": ""},
        ["pytest", "a"],
        None,
    ),
    "an application of Poetry": (
        {"pyproject.toml": POETRY + "package-mode = false\ndependencies = {a = '^0.3'}"},
        ["pytest", "a>=0.3,<0.4"],
        None,
    ),
}


@pytest.mark.parametrize(("files", "requirements", "extras"), NEEDS.values(), ids=NEEDS)
def test_what_the_tests_need(init, files, requirements, extras):
    plan = init(files)
    assert [*map(Requirement, plan.requirements)] == [*map(Requirement, requirements)]
    assert plan.snapshots["current"].extras == extras


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["tests/test_a.py", "lib/b_test.py"], []),
        (["tests/test_a.py", "examples/test_b.py"], ["tests"]),
        (["app/tests.py"], ["app/tests.py"]),
    ],
)
def test_where_the_suite_is(init, files, expected):
    assert init(dict.fromkeys(files, "")).checks["tests"].pytest == expected


@pytest.mark.parametrize(
    ("files", "pins"),
    [
        ({"uv.lock": '[[package]]\nname = "a"\nversion = "1"'}, "uv.lock"),
        ({"uv.lock": "<<<<<<< HEAD"}, None),
        ({"tests/requirements.txt": "-c ../c.txt\na", "c.txt": "b==1"}, "c.txt"),
    ],
)
def test_the_projects_own_lock_becomes_its_pins(init, files, pins):
    assert init(files).pins == pins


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
    assert init({"test-requirements.txt": "\n".join([*lines, "a"])}).requirements == ["pytest", "a"]
    text = (project.folder / "samerun.toml").read_text()
    assert "hunter2" not in text
    assert "Left out: private" in text
    assert "Left out: other" in text


def test_outside_git_the_files_are_listed(init):
    clutter = [".env", "venv/pyvenv.cfg", "dist/a.whl", "a.egg-info/PKG-INFO", "empty/.keep"]
    plan = init(dict.fromkeys([*clutter, "my tests/test_é.py"], ""))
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
        ({"requirements.txt": "-r gone.txt"}, "includes gone.txt"),
        ({"requirements.txt": "two words"}, "'two words' is not a requirement"),
        ({"requirements.txt": "a".encode("utf-16")}, "requirements.txt is not UTF-8"),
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
