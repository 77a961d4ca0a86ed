"""What a bisection sees of real cells."""

import json
import tomllib
from dataclasses import replace

import pytest

from samerun import api
from samerun.bisect.declaring import declared_checks
from samerun.bisect.failure_signature import kind_of
from samerun.bisect.observations import observation_of
from samerun.project.derived_plans import plan_bytes
from samerun.store.tree import Spool
from support.project import GREETERS

pytestmark = pytest.mark.container

RUN = "import subprocess, sys\ndone = subprocess.run([sys.executable, '-c', sys.argv[1]], {})\n"
TEST_OF_A_CHILD = """import subprocess
def test_it(): subprocess.run('python -c "$LINE"', shell=True, check=True, capture_output=True)
"""
STUCK = """import ctypes, time
def wait_for_ever(): time.sleep(600)
def spin():
    while True: pass
def read_null(): ctypes.string_at(0)
"""
TESTS = """import stuck
def test_wrong(): assert 1 == 3
def test_hang(): stuck.spin()
def test_crash(): stuck.read_null()
def test_child():
    import subprocess
    subprocess.run(["python", "-c", "import stuck; stuck.wait_for_ever()"], cwd="own")
"""


@pytest.fixture
def observe(greeters, monkeypatch, tmp_path):
    """Run one check for each keyword, which gives its command or its whole table."""
    for name, value in greeters.environment.items():
        monkeypatch.setenv(name, value)

    def observe(**checks):
        tables = []
        for name, how in checks.items():
            keys = how if isinstance(how, str) else f"command = {json.dumps(how)}"
            tables.append(f'[checks.{name}]\ninputs = "own"\n{keys}')
        plan = greeters.plan(GREETERS, *tables)
        results = api.run(plan, selection=api.Selection(snapshots="new"))
        seen = {}
        for result in results.cells:
            log = (results.folders[result.cell] / "log.txt").read_bytes()
            with Spool(tmp_path) as spool:
                result = replace(result, log=spool.add(log))
            seen[result.cell.check] = observation_of(result)
        return seen

    return observe


def test_a_childs_exception_is_compared_and_shown(greeters, observe):
    greeters.write("own/checks.py", RUN.format("check=True, capture_output=True"))
    greeters.write("own/reads.py", RUN.format("capture_output=True") + "x = done.stdout\nassert x")
    greeters.write("own/shell.sh", 'set -e\nx=$(python -c "$1" 2>&1)')
    ways = {"checks": ["python", "own/checks.py"], "reads": ["python", "own/reads.py"]}
    ways["shell"] = ["sh", "own/shell.sh"]
    checks = {}
    for way, words in ways.items():
        checks[f"{way}-sought"] = [*words, "assert 0, 'sou' + 'ght'"]
        checks[f"{way}-other"] = [*words, "import absent"]
    greeters.write("own/test_it.py", TEST_OF_A_CHILD)
    for name, line in (("sought", "assert 0, 'sou' + 'ght'"), ("other", "import absent")):
        checks[f"pytest-{name}"] = f'pytest = ["own/test_it.py"]\nenv.LINE = "{line}"'
    seen = observe(**checks)
    for way in (*ways, "pytest"):
        sought, other = seen[f"{way}-sought"], seen[f"{way}-other"]
        assert (kind_of(sought, sought.failures), kind_of(other, sought.failures)) == (
            "bad",
            "skip",
        )
        assert "AssertionError: sought" in sought.traceback
        assert "AssertionError: sought" in sought.first_failure.text
        assert "No module named 'absent'" in other.describe()
        assert other.first_failure.lacks_api and not sought.first_failure.lacks_api


def test_the_checks_own_files_are_told_from_the_snapshots(greeters, observe):
    greeters.write("own/test_a.py", "import greeter\ndef test_a(): greeter.absent()")
    greeters.write("own/test_b.py", "from greeter import absent")
    seen = observe(
        test='pytest = ["own/test_a.py"]',
        collection='pytest = ["own/test_b.py"]',
        script=["python", "own/test_b.py"],
    )
    assert all(run.first_failure.lacks_api for run in seen.values())


def test_each_breakdown_is_described_and_can_be_declared(greeters, observe):
    greeters.write("own/stuck.py", STUCK)
    greeters.write("own/test_it.py", TESTS)
    greeters.write("own/test_broken.py", "import absent")
    greeters.write("own/deep/conftest.py", "raise KeyError('early')")
    greeters.write("own/deep/test_it.py", "def test_it(): pass")
    python = 'command = ["python", "-c", "import stuck; stuck.{}()"]\ncwd = "own"\n'
    shell = 'command = ["sh", "-c", "python -c \'import stuck; stuck.read_null()\'; exit $?"]\n'
    tests = 'pytest = ["own/test_it.py", "-k", "{}"]\n'
    cases = {
        "hang": (python.format("wait_for_ever") + "timeout = 2", "hangs for 2 s, in wait_for_ever"),
        "test-hang": (tests.format("wrong or hang") + "timeout = 4", "hangs for 4 s, in spin"),
        "child-hang": (tests.format("child") + "timeout = 4", "4 s, in wait_for_ever"),
        "crash": (python.format("read_null"), "it crashes with signal 11, in read_null"),
        "shell-crash": (shell + 'cwd = "own"', "signal 11, in read_null"),
        "test-crash": (tests.format("crash") + 'outputs = "x"', "signal 11, in read_null"),
        "collection": ('pytest = ["own/test_broken.py"]', "No module named 'absent'"),
        "conftest": ('pytest = ["own/deep"]', "KeyError: 'early'"),
        "stop": ('pytest = ["own/test_it.py", "-x"]', "assert 1 == 3"),
        "before": ('before = [["python", "-c", "1/0"]]\ncommand = ["true"]', "ZeroDivisionError"),
    }
    seen = observe(**{name: keys for name, (keys, _) in cases.items()})
    plan = tomllib.loads((greeters.folder / "samerun.toml").read_text())
    for name, (_, words) in cases.items():
        run = seen[name]
        assert words in run.describe() and run.is_hang == ("hang" in name)
        if function := words.partition(", in ")[2]:
            assert f", in {function}\n" in run.traceback and function in run.first_failure.text
            assert run.traceback.endswith(f"{words.removeprefix('it')}.")
        failing = {"new": run.failures}
        plan["checks"] |= declared_checks(name, plan["checks"][name], ["new"], failing)
    assert kind_of(seen["hang"], seen["test-hang"].failures) == "bad"
    assert kind_of(seen["crash"], seen["test-crash"].failures) == "bad"
    assert kind_of(seen["crash"], seen["hang"].failures) == "skip"

    del plan["checks"]["child-hang"]
    greeters.write("samerun.toml", plan_bytes(plan))
    cells = greeters.samerun("run", "--json", status=None).cells
    assert {name: cell["error"] or cell["status"] for name, cell in cells.items()} == {
        f"{name}/new/3.11": "as-expected" for name in plan["checks"]
    }


def test_paths_are_short_and_a_missing_test_is_named_from_any_folder(greeters, observe):
    greeters.write("own/test_lib.py", "import iniconfig\ndef test_it(): iniconfig.IniConfig('x')")
    seen = observe(
        test='cwd = "own"\npytest = ["test_lib.py::test_typo"]',
        file='cwd = "own"\npytest = ["test_typo.py"]',
        library='cwd = "own"\npytest = ["test_lib.py"]',
    )
    assert seen["test"].trouble == "pytest finds no own/test_lib.py::test_typo"
    assert seen["file"].trouble == "pytest finds no test_typo.py"
    assert "\niniconfig/__init__.py:" in seen["library"].traceback
