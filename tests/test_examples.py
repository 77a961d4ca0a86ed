"""The examples, and the tutorial that walks through them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.small_projects import bundle_of, commit, contents, digests, rerun, twine_check

EXAMPLES = Path(__file__).parents[1] / "examples"
TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"
LEFTOVERS = shutil.ignore_patterns("samerun.lock", "dist", ".samerun")

pytestmark = pytest.mark.container


@pytest.fixture
def example(make_project, tmp_path):
    return lambda name: make_project(
        shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=LEFTOVERS)
    )


def comparable(line):
    """A line of output without what depends on the reader: their keys, and bisect's Python."""
    line = re.sub(r"[0-9a-f]{64}", "KEY", line)
    return re.sub(r"Python 3\.\d+", "Python", line).rstrip()


def test_the_tutorial_prints_what_it_shows(make_project, tmp_path):
    reader = make_project(shutil.copytree(EXAMPLES, tmp_path / "tutorial", ignore=LEFTOVERS))
    blocks = re.findall(r"^```console\n(.*?)^```$", TUTORIAL.read_text(), re.M | re.S)
    steps = re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:]
    assert steps

    folder = reader.folder
    for step in steps:
        command, *shown = step.splitlines()
        if command.startswith("cd "):
            folder = (folder / command.removeprefix("cd ")).resolve()
            continue
        done = subprocess.run(
            command,
            shell=True,
            cwd=folder,
            env=os.environ | reader.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        printed = [comparable(line) for line in done.stdout.splitlines()]
        for line in shown:
            if line != "...":
                assert comparable(line) in printed, command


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
