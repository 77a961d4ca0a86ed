"""What counts as a verdict. One run holds every story, each as a check."""

import json

import pytest

from support.project import GREETERS

pytestmark = pytest.mark.xdist_group("outcomes")

FINE = "def test_fine(): pass\n"
FAILS = FINE + "def test_it(): assert False, 'name was dropped'\n"
JUNIT = "echo '<testsuite><testcase name=\"t\">{}</testcase></testsuite>' > /out/junit.xml"


IMPORTS = FINE + "def test_it(): import absent\n"
XPASS = FINE + "import pytest\n@pytest.mark.xfail(strict=True)\ndef test_it(): pass\n"
CHANGES = "def test_it(): open(__file__, 'a').write(' ')"
EDITS = ["sh", "-c", "cp -p data/a b; echo 2 > data/a; touch -r b data/a"]
GATE = """
class Gate:
    def pytest_sessionfinish(self, session, exitstatus):
        session.exitstatus = exitstatus or 1
def test_gate(request):
    request.config.pluginmanager.register(Gate())
"""


SKIPS_CLASS = "    @classmethod\n    def setUpClass(cls): raise unittest.SkipTest"


def unittest(body, more=""):
    case = f"class T(unittest.TestCase):\n    def test(self): {body}"
    return ["python", "-c", f"import unittest\n{case}\n{more}\nunittest.main()"]


def expect(**keys):
    return {"tests": "*::test_it", "outcome": "failed", "reason": "It is known."} | keys


# name: (a test file or a shell command, more keys, the status, what the error or the tests say)
STORIES = {
    "declared": (
        FAILS,
        {"expect": expect(match="was dropped")},
        "as-expected",
        {"test_it": "failed"},
    ),
    "undeclared": (FAILS, {}, "unexpected", {"test_it": "failed"}),
    "fails otherwise": (FAILS, {"expect": expect(match="time-out")}, "unexpected", {}),
    "passes instead": (
        "def test_it(): pass",
        {"expect": expect()},
        "unexpected",
        {"test_it": "passed"},
    ),
    "match in source only": (
        "def test_it():\n    # name was dropped\n    raise OSError",
        {"expect": expect(match="was dropped")},
        "unexpected",
        {},
    ),
    "breaks in set-up": (
        FINE + "def test_it(no_such_fixture): pass",
        {"expect": expect()},
        "unexpected",
        {"test_it": "error"},
    ),
    "every outcome": (
        FINE + "import pytest\n@pytest.mark.skip\ndef test_s(): pass\n"
        "@pytest.mark.xfail\ndef test_xf(): 1 / 0\n@pytest.mark.xfail\ndef test_xp(): pass\n",
        {"arguments": ["-W", "error"]},
        "as-expected",
        {"test_fine": "passed", "test_s": "skipped", "test_xf": "xfailed", "test_xp": "xpassed"},
    ),
    "breaks in tear-down": (
        FINE
        + "import pytest\n@pytest.fixture\ndef f():\n    yield\n    1 / 0\ndef test_it(f): pass",
        {},
        "unexpected",
        {"test_it": "error"},
    ),
    "idle expectation": (FINE, {"expect": expect()}, "error", "matches no test"),
    "crash": (
        FINE + "import os\ndef test_it(): os.abort()",
        {"expect": expect()},
        "error",
        "signal 6",
    ),
    "silent exit": (
        FINE + "import os\ndef test_it(): os._exit(0)",
        {},
        "error",
        "without an outcome",
    ),
    "pytest.exit": (
        FINE + "import pytest\ndef test_it(): pytest.exit('', 0)",
        {},
        "error",
        "without an outcome",
    ),
    "a plugin that cannot start": (FINE, {"arguments": ["-p", "absent"]}, "error", "ImportError"),
    "one test twice": (
        "def pytest_generate_tests(metafunc):\n"  # as a plugin's tests may have any path
        "    metafunc.definition.parent.path = metafunc.config.rootpath\n"
        "def test_it(): pass",
        {"arguments": ["--keep-duplicates", ".", "."]},
        "as-expected",
        {"test_it #2": "passed"},
    ),
    "stops early": (FAILS + "def test_z(): pass", {"arguments": ["-x"]}, "error", "test_z"),
    "collection error": (
        "import no_such_module",
        {"arguments": ["--continue-on-collection-errors"]},
        "error",
        "could not collect",
    ),
    "internal error": (
        FINE + "import _pytest.runner\n_pytest.runner.runtestprotocol = None",
        {},
        "error",
        "internal error",
    ),
    "no tests": ("", {}, "error", "collected no tests"),
    "all skipped": (
        "import pytest\ndef test_it(): pytest.skip()",
        {},
        "error",
        "no test passed or failed",
    ),
    "bad arguments": (
        FINE,
        {"arguments": ["--no-such-option"]},
        "error",
        "could not use its arguments",
    ),
    "time-out": (
        "import time\ndef test_it(): time.sleep(99)",
        {"timeout": 1},
        "error",
        "timed out",
    ),
    "pytest exits 1": (
        FINE + "import atexit, os\natexit.register(os._exit, 1)",
        {},
        "unexpected",
        {"test_fine": "passed", "command": "failed"},
    ),
    "command passes": (["true"], {}, "as-expected", {"command": "passed"}),
    "command declared": (
        ["sh", "-c", "echo name was dropped; exit 3"],
        {"expect": expect(tests="command", match="was dropped")},
        "as-expected",
        {"command": "failed"},
    ),
    "command missing": (
        ["no-such-program"],
        {"expect": expect(tests="command")},
        "error",
        "could not start",
    ),
    "command crashes": (
        ["sh", "-c", "kill -SEGV $$"],
        {"expect": expect(tests="command")},
        "error",
        "signal 11",
    ),
    "junit": (["sh", "-c", JUNIT.format("<failure/>")], {}, "unexpected", {"t": "failed"}),
    "junit hides nothing": (
        ["sh", "-c", JUNIT.format("") + "; exit 1"],
        {},
        "unexpected",
        {"t": "passed", "command": "failed"},
    ),
    "junit damaged": (["sh", "-c", JUNIT.format("<")], {}, "error", "cannot be read"),
    "junit of a run that ended early": (
        ["sh", "-c", JUNIT.format("</testcase><testcase>")],
        {},
        "error",
        "without a name",
    ),
    "junit explains only status 1": (
        ["sh", "-c", JUNIT.format("<failure/>") + "; exit 2"],
        {"expect": expect(tests="t")},
        "unexpected",
        {"command": "failed"},
    ),
    "crash behind a shell": (
        ["sh", "-c", "sh -c 'kill -SEGV $$'; exit"],
        {"expect": expect(tests="command")},
        "error",
        "signal 11",
    ),
    "typo behind a shell": (
        ["sh", "-c", "pyhton"],
        {"expect": expect(tests="command")},
        "error",
        "not found",
    ),
    "empty command": ([""], {}, "error", "could not start"),
    "a second failure in tear-down": (
        FINE + "import pytest\n@pytest.fixture\ndef f():\n    yield\n    1 / 0\n"
        "def test_it(f): assert False, 'known'",
        {"expect": expect(match="known")},
        "unexpected",
        {"test_it": "error"},
    ),
    "a match that never ends": (
        ["sh", "-c", f"echo {'a' * 90}!; exit 1"],
        {"expect": expect(tests="command", match="^(a|aa)+$")},
        "error",
        "simplify",
    ),
    "match in the source of a broken set-up": (
        FINE + "def test_it(missing):  # known\n    pass",
        {"expect": expect(outcome="error", match="known")},
        "unexpected",
        {},
    ),
    "match in a doctest's source": (
        "def it():\n    '''\n    >>> 'known' and 1 / 0\n    '''",
        {"arguments": ["--doctest-modules"], "expect": expect(tests="*.it", match="known")},
        "unexpected",
        {},
    ),
    "match in a doctest's result": (
        "def it():\n    '''\n    >>> 6 * 7\n    41\n    '''",
        {"arguments": ["--doctest-modules"], "expect": expect(tests="*.it", match="42")},
        "as-expected",
        {},
    ),
    "declared, and -x stops after the last test": (
        FAILS,
        {"arguments": ["-x"], "expect": expect()},
        "as-expected",
        {},
    ),
    "declared, and exits 1 at exit": (
        FAILS + "import atexit, os\natexit.register(os._exit, 1)",
        {"expect": expect()},
        "unexpected",
        {"command": "failed"},
    ),
    "all declared, and a gate that waits for success": (
        GATE + "    assert False",
        {"expect": expect(tests="*")},
        "unexpected",
        {"command": "failed"},
    ),
    "a gate declared by name": (
        FINE + GATE,
        {"expect": expect(tests="command")},
        "as-expected",
        {"command": "failed"},
    ),
    "strict xpass": (XPASS, {"expect": expect()}, "unexpected", {"test_it": "failed"}),
    "strict xpass declared": (XPASS, {"expect": expect(match="XPASS")}, "as-expected", {}),
    "missing module": (IMPORTS, {"expect": expect()}, "unexpected", {"test_it": "failed"}),
    "missing module, any match": (IMPORTS, {"expect": expect(match=".")}, "unexpected", {}),
    "missing module declared": (IMPORTS, {"expect": expect(match="'absent'")}, "as-expected", {}),
    "missing file": ("def test_it(): open('x')", {"expect": expect()}, "unexpected", {}),
    "an assertion about a missing file": (
        "def test_it(): assert 0, 'said:\\nFileNotFoundError: x'",
        {"expect": expect()},
        "as-expected",
        {},
    ),
    "missing module, and the match is elsewhere in the log": (
        ["python", "-c", "print('the bug', flush=True); import absent"],
        {"expect": expect(tests="command", match="the bug")},
        "unexpected",
        {},
    ),
    "missing module that the command handles": (
        ["python", "-c", "try: import absent\nexcept ImportError: raise ValueError('the bug')"],
        {"expect": expect(tests="command", match="the bug")},
        "as-expected",
        {},
    ),
    "missing data": (["cat", "data.csv"], {"expect": expect(tests="command")}, "unexpected", {}),
    "missing script": (["python", "x.py"], {"expect": expect(tests="*")}, "error", "/src/x.py"),
    "missing -m": (["python", "-m", "x"], {"expect": expect(tests="*")}, "error", "No module"),
    "missing pytest path": (["pytest", "x"], {"expect": expect(tests="*")}, "error", "not found"),
    "unittest finds nothing": (["python", "-m", "unittest"], {}, "error", "ran no test"),
    "pytest as a command finds nothing": (
        ["pytest", "--color=yes"],
        {"expect": expect(tests="command")},
        "error",
        "ran no test",
    ),
    "unittest skips all": (unittest("self.skipTest('')"), {}, "error", "no test passed"),
    "unittest passes": (unittest("print('Ran 0 tests in 0s', flush=True)"), {}, "as-expected", {}),
    "unittest skips its only class": (unittest("pass", SKIPS_CLASS), {}, "error", "no test passed"),
    "unittest skips another class": (
        unittest("pass", f"class U(T):\n{SKIPS_CLASS}"),
        {},
        "as-expected",
        {},
    ),
    "a match that fits one of two failures": (
        unittest("self.fail('known')", "    def test_2(self): self.fail('new')"),
        {"expect": expect(tests="command", match="known")},
        "unexpected",
        {},
    ),
    "a match that fits both failures": (
        unittest("self.fail('known')", "    def test_2(self): self.fail('known')"),
        {"expect": expect(tests="command", match="known")},
        "as-expected",
        {},
    ),
    "a passing test logs a missing file": (
        unittest(
            "self.fail('known')",
            "    def test_2(self): print('\\nFileNotFoundError: x', flush=True)",
        ),
        {"expect": expect(tests="command", match="known")},
        "as-expected",
        {},
    ),
    "unittest cannot import, as declared": (
        ["python", "-m", "unittest", "absent"],
        {"expect": expect(tests="command", match="No module named 'absent'")},
        "as-expected",
        {},
    ),
    "a test calls a missing program": (
        "import subprocess\ndef test_it(): subprocess.run('jq .', shell=True, check=True)",
        {"expect": expect()},
        "unexpected",
        {},
    ),
    "doctest finds nothing": (
        ["sh", "-c", "echo > a.txt; python -m doctest -v a.txt"],
        {},
        "error",
        "ran no test",
    ),
    "pytest only collects": (
        ["sh", "-c", "echo 'def test(): 1' > test_x.py; pytest --collect-only"],
        {},
        "error",
        "ran no test",
    ),
    "output like a summary": (["echo", "1000 rows in 0.52s"], {}, "as-expected", {}),
    "missing module in a group": (
        "def test_it(): raise ExceptionGroup('tasks', [ModuleNotFoundError('x')])",
        {"expect": expect()},
        "unexpected",
        {},
    ),
    "missing file as the last words": (
        ["python", "-c", "try: open('x')\nexcept OSError as e: raise SystemExit(e)"],
        {"expect": expect(tests="command")},
        "unexpected",
        {},
    ),
    "a warning of a missing module, then the failure": (
        ["sh", "-c", "echo 'optional: No module named x'; echo the bug; exit 1"],
        {"expect": expect(tests="command")},
        "as-expected",
        {},
    ),
    "junit with a missing module as its type": (
        ["sh", "-c", JUNIT.format('<failure type="ModuleNotFoundError" message="x"/>')],
        {"expect": expect(tests="t")},
        "unexpected",
        {},
    ),
    "pytest -x as a command stops early": (
        ["sh", "-c", "printf 'def test_a(): 1/0\\ndef test_b(): 1' > test_x.py; pytest -x"],
        {"expect": expect(tests="command")},
        "error",
        "stopped at a failure",
    ),
    "pytest -x as a command runs all": (
        ["sh", "-c", "printf 'def test_a(): 1/0' > test_x.py; pytest -x"],
        {"expect": expect(tests="command")},
        "as-expected",
        {},
    ),
    "junit of a test that did not run": (
        ["sh", "-c", JUNIT.format('</testcase><testcase name="u" status="notrun">')],
        {},
        "as-expected",
        {"t": "passed", "u": "skipped"},
    ),
    "junit with equal names": (
        ["sh", "-c", JUNIT.format('<failure/></testcase><testcase name="t"><failure/>')],
        {"expect": expect(tests="t")},
        "unexpected",
        {"t": "failed", "t #2": "failed"},
    ),
    "junit that only counts a failure": (
        ["sh", "-c", JUNIT.format("").replace("<testsuite>", '<testsuite errors="1">')],
        {},
        "error",
        "does not list",
    ),
    "a match that only another engine finds": (
        FAILS,
        {"expect": expect(match="(wrong value){e}")},
        "unexpected",
        {},
    ),
    "a test changes its file": (CHANGES, {}, "as-expected", {"test_it": "passed"}),
    "a command changes a file": (EDITS, {"inputs": "data"}, "unexpected", {"command": "failed"}),
    "a declared failure changes a file": (
        ["sh", "-c", "rm data/a; exit 1"],
        {"inputs": "data", "expect": expect(tests="command")},
        "unexpected",
        {},
    ),
    "a command may change it": (EDITS, {"inputs": "data", "may_change": "*/a"}, "as-expected", {}),
    "a command writes it unchanged": (
        ["sh", "-c", "cp data/a b; mv b data/a; touch new"],
        {"inputs": "data"},
        "as-expected",
        {},
    ),
    "odd undeclared names": (
        ["sh", "-c", "touch /out/$'a\\tb' /out/$'\\xff'; chmod 0 /out"],
        {},
        "as-expected",
        {},
    ),
    "odd declared name": (
        ["sh", "-c", "mkdir /out/d; touch /out/d/{ok,$'\\xff'}"],
        {"outputs": ["d"]},
        "error",
        "cannot be kept",
    ),
    "outputs that differ in case": (
        ["sh", "-c", "mkdir /out/d; touch /out/d/{a,A}"],
        {"outputs": ["d"]},
        "error",
        "no bundle",
    ),
    "output spelled otherwise": (
        ["touch", "/out/Table"],
        {"outputs": ["table"]},
        "error",
        "it wrote 'Table'",
    ),
    "output missing": (["true"], {"outputs": ["table.json"]}, "error", "/out/table.json"),
    "output is a link": (
        ["ln", "-s", "/etc/passwd", "/out/x"],
        {"outputs": ["x"]},
        "error",
        "is a link",
    ),
    "output folder": (
        ["sh", "-c", "mkdir -p /out/d/e; echo 1 > /out/d/e/f; date +%N > /out/undeclared"],
        {"outputs": ["d"]},
        "as-expected",
        {},
    ),
}


def check_table(project, number, name, subject, keys):
    keys = {"snapshots": ["new"]} | keys
    expectation = keys.pop("expect", None)
    if isinstance(subject, list):
        keys["command"] = subject
    else:
        file = project.write(f"test_{number}.py", subject).name
        keys |= {"inputs": [file], "pytest": [file, *keys.pop("arguments", [])]}
    tables = {f'[checks."{name}"]': keys} | (
        {f'[[checks."{name}".expect]]': expectation} if expectation else {}
    )
    return "".join(
        f"{header}\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for header, table in tables.items()
    )


@pytest.fixture(scope="module")
def run(make_greeters_project, tmp_path_factory):
    project = make_greeters_project(tmp_path_factory.mktemp("outcomes") / "project")
    project.write("data/a", "1\n")
    checks = [
        check_table(project, n, name, *story[:2]) for n, (name, story) in enumerate(STORIES.items())
    ]
    project.plan(GREETERS, *checks)
    return project, project.samerun("run", "--json", "--fresh", status=2)


@pytest.mark.container
@pytest.mark.parametrize("name", STORIES)
def test_story(run, name):
    cell = run[1].cells[f"{name}/new/3.11"]
    status, detail = STORIES[name][2:]
    assert cell["status"] == status, cell
    if status == "error":
        assert detail in cell["error"]
        assert cell["verdict_digest"] is None
    else:
        outcomes = {test.rpartition("::")[2]: outcome for test, outcome in cell["tests"].items()}
        assert detail.items() <= outcomes.items()


@pytest.mark.container
def test_only_declared_outputs_enter_the_verdict(run):
    project, done = run
    cell = done.cells["output folder/new/3.11"]
    assert list(json.loads(project.result(cell, "verdict.json").read_text())["outputs"]) == [
        "d/e/f"
    ]
    assert project.result(cell, "out/undeclared").exists()


@pytest.mark.container
def test_a_verdict_holds_no_failure_text(run):
    project, done = run
    cell = done.cells["undeclared/new/3.11"]
    assert "was dropped" not in project.result(cell, "verdict.json").read_text()
    assert "was dropped" in project.result(cell, "run.json").read_text()


@pytest.mark.container
def test_the_table_tells_declared_failures_from_others_and_names_logs(run):
    project, done = run
    rows = {line.split("  ")[0].strip(): line for line in done.err.splitlines()}
    assert "◆ 1 failed as declared, 1 passed" in rows["declared"]
    assert "✗ 1 unexpected, 1 passed" in rows["undeclared"]
    assert "! in error" in rows["crash"]
    logs = [line.removeprefix("    log: ") for line in done.err.splitlines() if "  log: " in line]
    assert len(logs) == sum(story[2] != "as-expected" for story in STORIES.values())
    assert all((project.folder / log).is_file() for log in logs)


@pytest.mark.container
def test_a_changed_file_is_named(run):
    for name, path in (
        ("a test changes its file", "test_"),
        ("a command changes a file", "data/a"),
    ):
        (warning,) = run[1].cells[f"{name}/new/3.11"]["warnings"]
        assert warning.startswith(f"it changed files that it was given: {path}")
