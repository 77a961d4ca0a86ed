"""pytest's own subtests, and plugins that change how tests are run and reported."""

import pytest

from support.project import GREETERS
from support.wheels import make_wheel

TESTS = """
import pytest
attempts = []

def test_known_twice(subtests):
    for _ in range(2):
        with subtests.test():
            pytest.fail("known bug")

def test_known_and_new(subtests):
    for said in ("known bug", "something new"):
        with subtests.test():
            pytest.fail(said)

@pytest.mark.flaky(reruns=2)
def test_passes_in_the_end():
    attempts.append(1)
    assert len(attempts) == 2
"""
CHECKS = """
[checks.{0}]
snapshots = ["new"]
inputs = ["test_it.py"]
pytest = ["test_it.py", "-n", "{1}"]
expect = [{{ tests = "*::test_known_*", match = "known bug" }}]
"""

pytestmark = pytest.mark.container


def test_every_failing_subtest_must_match_with_or_without_xdist(project):
    requirements = '"pytest>=9", "pytest-rerunfailures", "pytest-xdist"'
    project.write("test_it.py", TESTS)
    project.write("sub/greeter.py", "")
    project.write("sub/test_other.py", "def test_it(): import greeter")
    project.plan(
        GREETERS.replace('"pytest==8.3.5"', requirements),
        CHECKS.format("plain", 0),
        CHECKS.format("spread", 2),
        '[checks.hidden]\nsnapshots = ["new"]\ninputs = ["sub"]\npytest = ["sub", "-n", "1"]',
    )
    done = project.samerun("run", "--json", status=2)
    for check in ("plain", "spread"):
        assert done.cells[f"{check}/new/3.11"]["tests"] == {
            "test_it.py::test_known_twice": "failed",
            "test_it.py::test_known_and_new": "failed",
            "test_it.py::test_passes_in_the_end": "passed",
        }
    assert done.err.count("test_known_and_new failed, but") == 2
    assert "test_known_twice" not in done.err
    assert "imported from /src/sub/greeter.py" in done.cells["hidden/new/3.11"]["error"]


def test_equal_ids_stay_apart_and_a_coverage_gate_is_not_hidden(project, tmp_path):
    files = {f"{name}/test_a.py": f"def test_it(): assert {n}\n" for n, name in enumerate("xy")}
    files |= {"x/__init__.py": "def never():\n    pass\n", "y/__init__.py": ""}
    make_wheel(tmp_path / "links", "samerun-twins", "1.0", files)
    project.environment["PIP_FIND_LINKS"] = str(tmp_path / "links")
    gate = '"--pyargs", "x", "--cov=x", "--cov-fail-under=100"'
    arguments = {
        "plain": 'pytest = ["--pyargs", "x", "y"]',
        "spread": 'pytest = ["--pyargs", "x", "y", "-n", "2"]',
        "gate": f"pytest = [{gate}]",
        "gate_spread": f'pytest = [{gate}, "-n", "1"]',
        "gate_junit": f'command = ["pytest", {gate}, "--junitxml=/out/junit.xml"]',
        "gate_command": f'command = ["pytest", {gate}]',
    }
    project.plan(
        'name = "demo"\npython = "3.11"\nrequirements = ["pytest-cov", "pytest-xdist"]',
        'snapshots.s.pypi = "samerun-twins==1.0"',
        *(
            f'[checks.{name}]\n{line}\nexpect = [{{tests = "{"*" if "gate" in name else "x/*"}"}}]'
            for name, line in arguments.items()
        ),
    )
    done = project.samerun("run", "--json", status=1)
    for cell in done.json["cells"]:
        if "gate" in cell["check"]:
            assert (cell["status"], cell["tests"]["command"]) == ("unexpected", "failed"), cell
        else:
            apart = {"x/test_a.py::test_it": "failed", "y/test_a.py::test_it": "passed"}
            assert (cell["status"], cell["tests"]) == ("as-expected", apart)
    assert done.err.count("command failed with a coverage gate") == 4


def test_settings_beside_the_inputs_are_named_also_for_a_reused_cell(greeters):
    greeters.write("tests/test_it.py", "def test_it(): pass")
    greeters.plan(GREETERS, '[checks.c]\ninputs = ["tests/test_it.py"]\npytest = []')
    assert greeters.samerun("run", "--json").json["cells"][0]["warnings"] == []
    settings = {"tests/conftest.py": "", "tox.ini": "\ufeff[pytest]\r\n", "setup.cfg": "[flake8]"}
    for path, text in (settings | {"other/conftest.py": ""}).items():
        greeters.write(path, text)
    shown = greeters.samerun("run").out
    assert "2 reused" in shown
    assert shown.count("pytest would read tests/conftest.py, tox.ini, but") == 1


@pytest.mark.parametrize("path", ["greeter.py", "greeter/__init__.py"])
def test_an_input_may_not_hide_the_snapshot(greeters, path):
    greeters.write(path, "")
    greeters.plan(GREETERS, f'[checks.c]\ninputs = ["{path}"]\ncommand = ["true"]')
    assert f"The input {path}" in greeters.samerun("run", status=2).err
