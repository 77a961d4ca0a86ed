"""pytest's own subtests, and plugins that change how tests are run and reported."""

import pytest

from support.project import GREETERS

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


@pytest.mark.parametrize("path", ["greeter.py", "greeter/__init__.py"])
def test_an_input_may_not_hide_the_snapshot(greeters, path):
    greeters.write(path, "")
    greeters.plan(GREETERS, f'[checks.c]\ninputs = ["{path}"]\ncommand = ["true"]')
    assert f"The input {path}" in greeters.samerun("run", status=2).err
