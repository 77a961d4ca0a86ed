"""Every `programs` line that samerun advises can be locked from the real channel."""

import pytest

from samerun.advice import programs
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.lock.conda import solve_conda
from samerun.store.cache import open_cache
from support.small_projects import HEAD, python_check


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.9", "3.12", "3.14t"])
def test_every_advised_package_locks(project, monkeypatch, python):
    monkeypatch.setenv("SAMERUN_CACHE", project.environment["SAMERUN_CACHE"])
    problems = {}
    with open_cache(rehash=False) as cache:
        archives = Archives(cache)
        for line in sorted(set(programs._PACKAGES.values())):
            try:
                solve_conda(archives, python, "linux-64", line.split(), [])
            except SamerunError as error:
                problems[line] = error.problem
    assert problems == {}


@pytest.mark.container
def test_the_line_for_glibs_libraries_makes_the_cell_pass(project):
    check = python_check("import ctypes; ctypes.CDLL('libgthread-2.0.so.0')")
    project.plan(HEAD, check)
    (cell,) = project.samerun("run", "--json", status=1).json["cells"]
    project.plan(HEAD, cell["warnings"][0].rpartition(": ")[2], check)
    project.samerun("lock")
    project.samerun("run")
