"""A command's verdict comes from its exceptions, its tests' reports and its tools' exits."""

import json

import pytest

pytestmark = [pytest.mark.container, pytest.mark.xdist_group("commands")]

FILES = {
    "typo.py": "import os\nassert os.getcwdd(), 'hint was dropped'",
    "bug.py": "print('noise')\nassert 0, 'hint was dropped'",
    "bare.py": "assert 1 == 2",
    "other.py": "raise KeyError('other')",
    "hooked.py": "import sys\nsys.excepthook = lambda *_: print('hint was dropped')\nsys.typo",
    "caught.py": "import sys, traceback\ntry:\n    assert sys.typo, 'hint was dropped'\n"
    "except Exception:\n    traceback.print_exc(); sys.exit(1)",
    "handler.py": "try:\n    assert 0, 'hint was dropped'\nexcept AssertionError:\n    typo",
    "syntax.py": "assert 0, 'hint was dropped' +",
    "printed.py": "print('hint was dropped'); raise SystemExit(3)",
    "parent.py": "import subprocess, sys\nsubprocess.run(['python', sys.argv[1]], check=True)",
    "quiet_parent.py": "import os, sys\nsys.exit(os.system('python bug.py') > 0)",
    "parent_typo.py": "import os\nos.system('python bug.py')\nos.typo",
    "pool.py": "import concurrent.futures as c, os\ndef f(): assert os.typo, 'hint was dropped'\n"
    "c.ProcessPoolExecutor(1).submit(f).result()",
    "quoting.py": "import subprocess as s, sys\n"
    "r = s.run(['python', sys.argv[1]], capture_output=True)\nassert r.returncode == 0, r.stderr",
    "inline.py": "import subprocess as s\ns.check_call(['python', '-c', open('typo.py').read()])",
    "doc.txt": ">>> assert typo, 'hint was dropped'",
    "mode.py": "import os\nassert os.environ['M'] == 'a' and typo, 'hint was dropped'",
    "segv.py": "import ctypes\nctypes.string_at(0)",
    "driver.py": "import subprocess as s, sys\n"
    "sys.exit(max(map(s.call, [['grep', '-q', 'z', 'bug.py'], ['python', 'bug.py']])))",
    "unrelated.py": "import os\nos.system('python bug.py')\nassert 1 + 1 == 3, 'something else'",
    "known.xml": "<testsuite><testcase name='test_known'><failure message='known bug'/></testcase>"
    "</testsuite>",
    "junit.py": "import shutil, sys\nshutil.copy('known.xml', '/out/junit.xml')\n"
    "sys.exit(eval(sys.argv[1]))",
    "test_fixture.py": "import pytest\n@pytest.fixture\ndef f(): raise ValueError('known bug')\n"
    "def test_a(f): pass\ndef test_b(): pass",
    "lint.sh": "[ -f missing ]",
    "test_two.py": "def test_new(): assert 0, 'regression'\n"
    "def test_known():\n    print('debug line\\n' * 3000)\n    assert 0, 'known bug'",
    "test_one.py": "def test_ok(): pass\ndef test_known(): assert 0, 'known bug'",
    "test_skips.py": "import pytest\n@pytest.mark.skip\ndef test_a(): pass",
    "test_nested.py": "import subprocess\ndef test_outer():\n"
    "    assert subprocess.call(['pytest', 'test_one.py'], env={'PATH': '/venv/bin'})",
    "unit.py": """
import os, unittest
class Case(unittest.TestCase):
    def test_ok(self): pass
    def test_known(self): self.fail('known bug')
    @unittest.skip('no')
    def test_skipped(self): pass
    @unittest.expectedFailure
    def test_xfail(self): self.fail()
    def test_subtests(self):
        for number in range(2):
            with self.subTest(number):
                self.assertFalse(number and os.environ.get('SECOND'), 'regression')
""",
    "dies.py": "import os, unittest\nclass Case(unittest.TestCase):\n"
    "    def test_a(self): pass\n    def test_b(self): os._exit(0)",
    "site_settings.py": "SECRET_KEY = 'x'",
    "test_crash.py": "import os\ndef test_crash(): os.abort()\ndef test_ok(): pass",
}
HINT = [{"tests": "command", "match": "hint was dropped"}]
KNOWN = [{"tests": "command", "match": "known bug"}]
BY_ID = [{"tests": "*test_known", "match": "known bug"}]
CRASH = [{"tests": "*test_crash", "match": "(?i)crashed"}]
DJANGO = "django-admin test unit --settings site_settings --pythonpath ."


def each_of(*tools):
    return "s=0; " + "".join(f"{tool} || s=1; " for tool in tools) + "exit $s"


CASES = {
    "an exception": ("python bug.py", HINT, "as-expected"),
    "a bare assert": ("python bare.py", [{"tests": "command", "match": "1 == 2"}], "as-expected"),
    "a quoted line": ("python typo.py", HINT, "unexpected"),
    "an excepthook": ("python hooked.py", HINT, "unexpected"),
    "a printed traceback": ("python caught.py", HINT, "unexpected"),
    "a typo in a handler": ("python handler.py", HINT, "unexpected"),
    "a syntax error": ("python syntax.py", HINT, "unexpected"),
    "no site": ("python -S typo.py", HINT, "unexpected"),
    "a pool": ("python pool.py", HINT, "unexpected"),
    "quoted output": ("python quoting.py typo.py", HINT, "unexpected"),
    "an asserted status": ("python quoting.py bug.py", HINT, "as-expected"),
    "an inline script": ("python inline.py", HINT, "unexpected"),
    "a doctest": ("python -m doctest doc.txt", HINT, "unexpected"),
    "a missing tool": (each_of("zork", "python bug.py"), HINT, "unexpected"),
    "a skipped tool": ("for f in $(zork); do false; done", [], "error"),
    "a loop": (each_of("M=a python mode.py", "M=b python mode.py"), HINT, "unexpected"),
    "a crashed tool": ("bash -c 'python segv.py; python bug.py'", HINT, "unexpected"),
    "a driver": ("python driver.py", HINT, "unexpected"),
    "an unrelated assert": ("python unrelated.py", HINT, "unexpected"),
    "only junit": ("python junit.py 1", BY_ID, "as-expected"),
    "a typo after junit": ("python junit.py typo", BY_ID, "unexpected"),
    "pytest after junit": ("python junit.py 0; pytest test_two.py -k new", BY_ID, "unexpected"),
    "pytests own junit": ("pytest --junitxml=/out/junit.xml test_one.py", BY_ID, "as-expected"),
    "a tool before pytest": ("grep -q z bug.py; pytest test_one.py", BY_ID, "unexpected"),
    "a fixture": ("pytest test_fixture.py", KNOWN, "as-expected"),
    "under coverage": ("coverage run -m unittest unit", BY_ID, "as-expected"),
    "a printed failure": ("python printed.py", HINT, "as-expected"),
    "a child": ("python parent.py bug.py", HINT, "as-expected"),
    "a childs typo": ("python parent.py typo.py", HINT, "unexpected"),
    "a quiet parent": ("python quiet_parent.py", HINT, "as-expected"),
    "a parents typo": ("python parent_typo.py", HINT, "unexpected"),
    "one tool of several": (each_of("ls", "python bug.py", "cat bug.py"), HINT, "as-expected"),
    "a condition": ("x=$(command -v no); env test -f no; python bug.py", HINT, "as-expected"),
    "a retry": ("until ls made; do touch made; done; python bug.py", HINT, "as-expected"),
    "a second exception": (each_of("python other.py", "python bug.py"), HINT, "unexpected"),
    "a native tool": (each_of("grep -q zzz bug.py", "python bug.py"), HINT, "unexpected"),
    "a script": (each_of("python printed.py", "timeout 9 sh lint.sh"), HINT, "unexpected"),
    "two without a match": (
        each_of("grep -q z bug.py", "python bug.py"),
        [{"tests": "command"}],
        "unexpected",
    ),
    "pytest by id": ("pytest test_one.py", BY_ID, "as-expected"),
    "pytest as a whole": ("python -m pytest -qq test_one.py", KNOWN, "as-expected"),
    "pytest with workers": ("pytest -n1 test_one.py", BY_ID, "as-expected"),
    "pytest masked": ("pytest test_one.py | cat", [], "unexpected"),
    "a long log": ("pytest test_two.py", KNOWN, "unexpected"),
    "short tracebacks": ("pytest --tb=no test_two.py", [{"tests": "command"}], "unexpected"),
    "a second run": (each_of("pytest test_one.py", "pytest test_two.py"), BY_ID, "unexpected"),
    "a tool beside pytest": (each_of("false", "pytest test_one.py"), KNOWN, "unexpected"),
    "a tool beside junit": (
        each_of("pytest --junitxml=/out/junit.xml test_one.py", "false"),
        BY_ID,
        "unexpected",
    ),
    "a run beside junit": (
        each_of("pytest --junitxml=/out/junit.xml test_one.py", "pytest test_two.py -k new"),
        BY_ID,
        "unexpected",
    ),
    "all skipped": ("pytest -qq test_skips.py", [], "error"),
    "none selected": ("pytest -qq test_one.py -k nothing | cat", [], "error"),
    "a listing": ("pytest --version; pytest -qq --co test_one.py >/dev/null", [], "as-expected"),
    "a nested run": ("pytest test_nested.py", [], "as-expected"),
    "a run on purpose": ("! SAMERUN_REPORT=0 pytest test_one.py", [], "as-expected"),
    "unittest": ("python -m unittest unit", BY_ID, "as-expected"),
    "a failed subtest": ("SECOND=1 python -m unittest -b unit", KNOWN, "unexpected"),
    "failfast": ("python -m unittest -f unit", KNOWN, "error"),
    "no module": ("python -m unittest unit missing", KNOWN, "unexpected"),
    "an early exit": ("python -m unittest dies", [], "error"),
    "django": (DJANGO, BY_ID, "as-expected"),
    "a second in django": (f"SECOND=1 {DJANGO}", KNOWN, "unexpected"),
    "a worker crash": (["test_crash.py", "-n1"], CRASH, "as-expected"),
    "a forked crash": (["test_crash.py", "--forked"], CRASH, "as-expected"),
    "an undeclared crash": (["test_crash.py", "-n1"], [], "unexpected"),
}


def check(name, command, expect):
    how = f"command = {json.dumps(['sh', '-c', command])}"
    if isinstance(command, list):
        # pytest-forked cannot pass on the reports of newer releases.
        how = f"pytest = {json.dumps(command)}\nrequirements = ['pytest<9']"
    table = f"checks.{name.replace(' ', '-')}"
    lines = [f"[{table}]", f"inputs = {json.dumps(list(FILES))}", how]
    for expected in expect:
        lines += [f"[[{table}.expect]]", *(f"{k} = {json.dumps(v)}" for k, v in expected.items())]
    return "\n".join(lines)


def write_plan(project, names):
    for path, text in FILES.items():
        project.write(path, f"{text}\n")
    head = 'name = "commands"\npython = "3.12"\n'
    head += 'requirements = ["pytest", "pytest-xdist", "pytest-forked", "django", "coverage"]'
    project.plan(head, *(check(name, *CASES[name][:2]) for name in names))


@pytest.fixture(scope="module")
def cells(make_project, tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("commands") / "project")
    write_plan(project, CASES)
    done = project.samerun("run", "--json", status=2)
    return {cell["check"].replace("-", " "): cell for cell in done.json["cells"]}


@pytest.mark.parametrize("name", CASES)
def test_the_status(cells, name):
    assert cells[name]["status"] == CASES[name][2], cells[name]


@pytest.mark.parametrize("name", ["unittest", "django", "under coverage"])
def test_each_test_of_unittest_is_reported(cells, name):
    assert cells[name]["tests"] == {
        "unit.Case.test_known": "failed",
        "unit.Case.test_ok": "passed",
        "unit.Case.test_skipped": "skipped",
        "unit.Case.test_subtests": "passed",
        "unit.Case.test_xfail": "xfailed",
    }


def test_pytest_reports_its_own_tests_and_no_others(cells):
    assert cells["a nested run"]["tests"] == {"test_nested.py::test_outer": "passed"}
    assert cells["a long log"]["tests"] == {
        "test_two.py::test_new": "failed",
        "test_two.py::test_known": "failed",
        "command": "failed",
    }


@pytest.mark.parametrize("name", ["a native tool", "a tool before pytest"])
def test_the_other_tool_is_named(cells, name):
    assert any("bug.py exited 1" in warning for warning in cells[name]["warnings"])


def test_a_crash_is_a_failed_test(cells):
    expected = {"test_crash.py::test_crash": "failed", "test_crash.py::test_ok": "passed"}
    assert cells["a worker crash"]["tests"] == cells["a forked crash"]["tests"] == expected


def test_every_runtime_sees_the_tools_and_a_verifier_agrees(project, runtime):
    write_plan(project, ["one tool of several", "a native tool", "pytest as a whole"])
    done = project.samerun("release", "--runtime", runtime, "--json", status=1)
    expected = ["as-expected", "unexpected", "as-expected"]
    assert [cell["status"] for cell in done.json["cells"]] == expected
    key = next(project.folder.parent.glob("*-data/samerun/personal.key.pub"))
    verified = project.samerun("verify", "dist/commands.zip", "--trust", key, "--json", status=1)
    assert [cell["status"] for cell in verified.json["cells"]] == expected
