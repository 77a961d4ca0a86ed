"""What a user sees of a failed command, and how arguments after `--` reach it."""

from xml.etree import ElementTree

import pytest

from samerun.core.formats.cells import Cell
from samerun.core.judge.evidence import SnapshotCode
from samerun.core.judge.outcomes import END_OF_OUTPUT
from samerun.errors import SamerunError
from samerun.project.plan import Project
from samerun.reporting.failures import group_failures
from samerun.run.selection import Selection
from samerun.run.workdir import HostPaths, Workdir
from samerun.store.tree import File
from support.project import GREETERS
from support.small_projects import HEAD

SITE = "/venv/lib/python3.11/site-packages"


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("/src/src/tiny.py:3: error: no", "py/src/tiny.py:3: error: no"),
        (f'  File "{SITE}/tiny.py", line 3, in f', '  File "py/src/tiny.py", line 3, in f'),
        (" --> ../src/tiny.py:3:1", " --> py/src/tiny.py:3:1"),
        ("Would reformat /src/src/tiny.py.", "Would reformat py/src/tiny.py."),
        ("/src/docs/my page.rst:3: WARNING", "py/docs/my page.rst:3: WARNING"),
        (f"{SITE}/other.py:3 /src/new.py /usr/src/src/tiny.py", None),
        ("open('../src/tiny.py') at 12:30", None),
    ],
)
def test_the_output_has_the_users_paths(tmp_path, printed, shown):
    tree = dict.fromkeys(["src/tiny.py", "docs/my page.rst"], File("0", 0, False, tmp_path))
    code = SnapshotCode(frozenset({"tiny.py"}), [SITE])
    workdir = Workdir(tree, ["tiny"], ["src/"], frozenset(tree), code, cwd="docs")
    assert HostPaths(workdir, [("py", tree)]).in_output(printed) == (shown or printed)


def test_cells_share_an_output_only_if_it_says_the_same():
    outputs = ["a.py:1: unused\nin 0.1s", "a.py:1: unused\nin 0.25s", "a.py:1: untyped\nin 0.1s"]
    cells = [Cell("lint", "here", f"3.1{number}", "linux-64") for number in range(3)]
    tracebacks = {cell: {END_OF_OUTPUT: text} for cell, text in zip(cells, outputs, strict=True)}
    assert [failure.cells for failure in group_failures(tracebacks)] == [cells[:2], cells[2:]]


CHECKS = """
checks.tests.pytest = []
checks.lint.command = ["ruff", "check"]
checks.script.command = ["sh", "-ec", 'mypy "$@"', "sh"]
checks.unnamed.command = ["sh", "-c", 'mypy "$@"']
checks.deaf.command = ["bash", "-c", "mypy", "bash"]
"""


def selected(project, *checks):
    plan = Project(project.plan(HEAD, CHECKS)).plan
    cells = Selection(checks=checks, pytest_arguments=["a.py"]).cells(plan, "linux-64")
    return [cell.check for cell in cells]


def test_arguments_go_to_pytest_or_else_to_the_one_command(project):
    assert selected(project) == selected(project, "tests", "lint") == ["tests"]
    assert selected(project, "lint") == ["lint"]
    assert selected(project, "script") == ["script"]
    with pytest.raises(SamerunError, match="go to one command"):
        selected(project, "lint", "script")
    for check in ("unnamed", "deaf"):
        with pytest.raises(SamerunError, match="would drop arguments"):
            selected(project, check)


LINTER = r"""
import sys
print("noise\n" * 40 + "/src/lint.py:1: wrong \x1b]0;title\x07\n::error::x\n1 problem")
sys.exit(3)
"""
SUITE = """
import unittest
class T(unittest.TestCase):
    def test_bad(self): self.fail("as meant")
    def test_good(self): pass
"""


@pytest.mark.container
def test_a_failed_command_shows_its_output_once(greeters):
    greeters.write("lint.py", LINTER)
    greeters.plan(GREETERS, '[checks.lint]\ninputs = "lint.py"\ncommand = ["python", "lint.py"]')
    for _ in range(2):
        shown = greeters.samerun("run", "--markdown", "s.md", "--junit", "j.xml", status=1).out
        assert shown.count("\nlint.py:1: wrong") == 1 and shown.count("noise") < 30
        assert "exit status 3" in shown and "\x1b" not in shown and "\n::error" not in shown
        assert (greeters.folder / "s.md").read_text().count("\nlint.py:1: wrong") == 1
        junit = ElementTree.parse(greeters.folder / "j.xml")
        assert "\nlint.py:1: wrong" in junit.findtext("testsuite/system-out")


@pytest.mark.container
def test_a_command_with_arguments_never_stands_for_its_cell(greeters):
    greeters.write("test_t.py", SUITE)
    command = 'command = ["python", "-m", "unittest"]'
    greeters.plan(GREETERS, f'[checks.unit]\ninputs = "test_t.py"\n{command}')

    def run(*arguments, status):
        done = greeters.samerun("run", "--json", "--snapshot", "new", *arguments, status=status)
        assert END_OF_OUTPUT not in done.err  # the test's traceback says it all
        return done.cells["unit/new/3.11"]["tests"]

    assert run("--", "test_t.T.test_good", status=0) == {"test_t.T.test_good": "passed"}
    assert run("--", "--failfast", status=1) == {"test_t.T.test_bad": "failed"}
    assert len(run(status=1)) == 2
