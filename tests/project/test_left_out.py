"""Tests and settings that plain pytest would see, and a cell does not."""

import shutil

import pytest

from support.small_projects import HEAD, HERE, commit, write_files

pytestmark = pytest.mark.container

CHECK = '[checks.c]\ncommand = ["echo", "pytest"]\n'


def named(project, is_reused=True):
    (cell,) = project.samerun("run", "--json").json["cells"]
    assert cell["reused"] == is_reused
    return [warning.partition(", but")[0].split(" read ")[1] for warning in cell["warnings"]]


def test_what_git_hides_is_named_unless_it_is_excluded_or_installed(project):
    ignored = "lib/\nenv/\nnode_modules/\n.tox/\nscratch/\ncheck_*\ntox.ini\nsetup.cfg\n"
    settings = '[tool.pytest.ini_options]\npython_files = [\n  "check_*.py",\n]\n'
    commit(project, {".gitignore": ignored, "pyproject.toml": settings})
    project.write("more/x", "")
    for words in (["init"], ["add", "x"], ["commit", "-m", "x"]):
        project.git("-C", "more", *words)
    commit(project)
    shutil.rmtree(project.folder / "more/.git")
    project.plan(HEAD, HERE, 'exclude = "scratch"', CHECK)
    assert named(project, is_reused=False) == []

    quiet = ["env/pyvenv.cfg", "env/test_a.py", "node_modules/test_a.py", ".tox/test_a.py"]
    quiet += ["scratch/test_a.py", "tests/lib/helper.py", "setup.cfg"]
    write_files(project, dict.fromkeys(quiet, ""))
    assert named(project) == []
    hidden = ["check_a.py", "more/conftest.py", "tests/lib/test_é.py", "tox.ini"]
    write_files(project, dict.fromkeys(hidden, "\ufeff[pytest]\r\n"))
    assert named(project) == [", ".join(hidden)]


def test_what_include_and_inputs_miss_is_named(project):
    write_files(project, {"src/a.py": "", "tests/test_a.py": "", "tests/.gitignore": "lib/"})
    other = '[checks.other]\ncommand = ["true"]\ninputs = "slow"\n'
    project.write("slow/test_b.py", "")
    project.plan(HEAD, HERE, 'include = "src"', CHECK, 'inputs = "tests"', other)
    hidden = ["integration/test_new.py", "pytest.ini", "tests/lib/test_c.py"]
    write_files(project, dict.fromkeys(hidden, ""))
    assert f"would read {', '.join(hidden)}, but" in project.samerun("run", "--check", "c").out
