"""The check keys `cwd` and `git`, in a project whose package lies in a subfolder."""

import json

import pytest

from support.small_projects import HERE, WITH_PYTEST, commit, pyproject, python_check

pytestmark = pytest.mark.container

FLIT = pyproject("tiny", ["flit_core"], "flit_core.buildapi")
FILES = {
    "py/pyproject.toml": FLIT,
    "README.md": "top\n",
    "py/src/tiny/__init__.py": "def half(number):\n    return 1 / number\n",
    "py/suite/pytest.ini": "[pytest]\npython_files = check_*.py\n",
    "py/suite/unit/check_a.py": """\
        import os, tiny
        def test_folder(): assert os.listdir("data") == ["made-before"]
        def test_zero(): tiny.half(0)
        """,
}


def test_a_check_runs_in_its_cwd(project):
    (project.folder / "py").mkdir()
    (project.folder / "py/README.md").symlink_to("../README.md")
    commit(project, FILES)
    head = WITH_PYTEST + '[snapshots.here]\npath = "py"\n'
    before = 'before = [["mkdir", "-p", "data/made-before"]]'
    edits = "open('../../README.md', 'w'); open('new.txt', 'w')"
    tests = f'[checks.tests]\npytest = []\ncwd = "suite/unit"\n{before}'
    project.plan(head, tests, python_check(edits), 'cwd = "suite/unit"\nmay_change = "*.md"')

    def tests_of(*arguments, status):
        done = project.samerun("run", "--json", "--check", "tests", *arguments, status=status)
        return done.cells["tests/here/3.11"]["tests"], done.err

    found, shown = tests_of(status=1)
    folder, zero = "unit/check_a.py::test_folder", "unit/check_a.py::test_zero"
    assert found == {folder: "passed", zero: "failed"}
    assert "\npy/suite/unit/check_a.py:3: in" in shown
    assert "\npy/src/tiny/__init__.py:2: in" in shown
    assert tests_of("--", "--lf", status=1)[0] == {zero: "failed"}
    for path in ("check_a.py", "suite/unit/check_a.py"):
        assert tests_of("--", f"{path}::test_folder", status=0)[0] == {folder: "passed"}
    assert "/src/suite/unit\n" in project.samerun("shell", "--check", "code", typed="pwd").out

    done = project.samerun("run", "--check", "code", "--write", status=2)
    assert "Wrote py/suite/unit/new.txt" in done.out and "Did not write py/README.md" in done.out
    assert (project.folder / "README.md").read_text() == "top\n"

    project.plan(head, tests.replace("suite/unit", "siute"))
    assert "has `cwd = 'siute'`, but neither" in project.samerun("run", status=2).err


BACKEND = """\
import zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.write("tiny/__init__.py")
        wheel.writestr("tiny/version.py", "built = True")
        wheel.writestr("tiny/made [1].py", "")
        about = "tiny-1.0.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{about}/RECORD", "")
    return "tiny-1.0-py3-none-any.whl"
"""
ASKS_GIT = """\
set -e
python -c 'from tiny.version import built'
git diff-index --exit-code HEAD
{ git rev-parse --show-toplevel; git ls-files; git status --short; git show HEAD:tiny/version.py
  git log --format='%an %ae %at %ct'; echo x >> README.md; git diff --name-only; } > /out/said
git checkout -q README.md
"""


def test_a_check_gets_a_stand_in_repository(project):
    settings = pyproject("tiny", [], "backend").replace(
        "[project]", 'backend-path = ["."]\n[project]'
    )
    files = {"README.md": "", "backend.py": BACKEND, "pyproject.toml": settings}
    commit(project, files | {"tiny/__init__.py": "", "tiny/version.py": "unbuilt\n"})
    check = f'[checks.git]\ngit = true\ncommand = ["sh", "-c", {json.dumps(ASKS_GIT)}]'
    project.plan(WITH_PYTEST, HERE, check, '[checks.plain]\ncommand = ["git", "ls-files"]')
    done = project.samerun("run", "--json", status=2)
    cell = done.cells["git/here/3.11"]
    assert cell["status"] == "as-expected" and not cell["warnings"]
    assert done.json["edits"]["discarded"] == []
    assert project.result(cell, "out/said").read_text().splitlines() == [
        "/src",
        *("README.md", "backend.py", "pyproject.toml", "tiny/__init__.py", "tiny/version.py"),
        "unbuilt",
        "samerun samerun@localhost 946684800 946684800",
        "README.md",
    ]
    assert "under [checks.plain]: git = true" in done.err
