"""The two stories in examples/, as the tutorial tells them."""

import shutil
from pathlib import Path

import pytest

from support.small_projects import bundle_of, commit, contents, digests, rerun, twine_check

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(make_project, tmp_path):
    leftovers = shutil.ignore_patterns("containers", "snapshots", "dist", ".samerun")
    return lambda name: make_project(
        shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=leftovers)
    )


def test_a_bug_report_reruns_to_the_same_bytes(example, project):
    reporter = example("bug-report")
    released = reporter.samerun("release", "--json")
    assert {
        name: cell["tests"]["test_hints.py::test_hint_survives"]
        for name, cell in released.cells.items()
    } == {
        "hints/before/3.11": "failed",
        "hints/before/3.12": "failed",
        "hints/after/3.11": "passed",
        "hints/after/3.12": "passed",
    }
    assert digests(rerun(project, reporter, "--json", name="sql-hints")) == digests(released)


def test_a_maintainer_needs_two_commands(example, project, tmp_path):
    maintainer = example("maintainer")
    commit(maintainer)
    maintainer.samerun("init", "--python", "3.11")
    first = maintainer.samerun("release", "--json")
    assert list(first.cells["tests/current/3.11"]["tests"].values()) == ["passed", "passed"]

    files = contents(bundle_of(maintainer, "initials"))
    built = "builds/snapshots/current/3.11-linux-64"
    names = ["initials-1.0-py3-none-any.whl", "initials-1.0.tar.gz"]
    twine_check({name: files[f"{built}/{name}"] for name in names}, tmp_path)

    # What samerun wrote is no part of the snapshot, whether Git tracks it or not.
    assert digests(rerun(maintainer, maintainer, "--json", name="initials")) == digests(first)
    assert digests(maintainer.samerun("release", "--json")) == digests(first)
    commit(maintainer)
    assert digests(maintainer.samerun("run", "--json")) == digests(first)


@pytest.mark.parametrize(
    ("arguments", "good", "bad"),
    [
        (["lookup_default.py", "--package", "click", "--bad", "8.3.1"], "8.2.2", "8.3.0"),
        (
            ["lookup_default.py", "--package", "click", "--good", "8.3.3", "--bad", "8.3.0"],
            "8.3.2",
            "8.3.1",
        ),
        (
            ["hints.py", "--package", "sqlparse", "--bad", "0.5.0", "--good", "0.5.3"],
            "0.5.2",
            "0.5.1",
        ),
    ],
)
def test_real_regressions_and_fixes_are_found(example, arguments, good, bad):
    found = example("regressions").samerun("bisect", *arguments, "--json").json
    assert found["culprits"] == [{"name": arguments[2], "good": good, "bad": bad}]
    assert found["bundle"]
