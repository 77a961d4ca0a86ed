"""What counts as a verdict. One run holds every story, each as a check."""

import json

import pytest

from support.project import GREETERS

pytestmark = pytest.mark.xdist_group("outcomes")

FINE = "def test_fine(): pass\n"
FAILS = FINE + "def test_it(): assert False, 'name was dropped'\n"
JUNIT = "echo '<testsuite><testcase name=\"t\">{}</testcase></testsuite>' > /out/junit.xml"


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
    checks = [
        check_table(project, n, name, *story[:2]) for n, (name, story) in enumerate(STORIES.items())
    ]
    project.plan(GREETERS, *checks)
    return project, project.samerun("run", "--json", "--fresh", status=2)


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


def test_only_declared_outputs_enter_the_verdict(run):
    project, done = run
    cell = done.cells["output folder/new/3.11"]
    assert list(json.loads(project.result(cell, "verdict.json").read_text())["outputs"]) == [
        "d/e/f"
    ]
    assert project.result(cell, "out/undeclared").exists()


def test_a_verdict_holds_no_failure_text(run):
    project, done = run
    cell = done.cells["undeclared/new/3.11"]
    assert "was dropped" not in project.result(cell, "verdict.json").read_text()
    assert "was dropped" in project.result(cell, "run.json").read_text()


def test_the_table_tells_declared_failures_from_others_and_names_logs(run):
    project, done = run
    rows = {line.split("  ")[0].strip(): line for line in done.err.splitlines()}
    assert "◆ 1 failed as declared, 1 passed" in rows["declared"]
    assert "✗ 1 unexpected, 1 passed" in rows["undeclared"]
    assert "! in error" in rows["crash"]
    logs = [line.removeprefix("    log: ") for line in done.err.splitlines() if "  log: " in line]
    assert len(logs) == sum(story[2] != "as-expected" for story in STORIES.values())
    assert all((project.folder / log).is_file() for log in logs)
