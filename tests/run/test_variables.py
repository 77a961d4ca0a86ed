"""Cells and builds see `CI` only where the plan sets it, whatever the lock's recipe says."""

import json

import pytest

from samerun.core.rules import RULES
from samerun.lock.recipe import recipe
from support.small_projects import HEAD, HERE, commit, lock_of, pyproject, python_check

SETUP = """
    import os, setuptools
    open("seen.py", "w").write(f"CI = {os.environ.get('CI')!r}")
    setuptools.setup(py_modules=["seen"])
"""


def test_stored_bundles_keep_the_variable():
    new = recipe("3.12", "linux-64", False)
    old = new.model_copy(update={"environment": new.environment | {"CI": "true"}})
    assert "CI" not in new.environment
    assert [RULES[number].environment(old).get("CI") for number in RULES] == ["true", "true", None]


@pytest.mark.container
def test_an_old_lock_gives_it_to_neither_cell_nor_build(project, runtime):
    settings = pyproject("seen", ["setuptools"], "setuptools.build_meta")
    commit(project, {"pyproject.toml": settings, "README.md": "", "setup.py": SETUP})
    plain = python_check("import os, seen; assert (seen.CI, os.getenv('CI')) == (None, None)")
    own = '[checks.own]\nenv.CI = "true"\ncommand = ["sh", "-c", "test $CI = true"]'
    project.plan(HEAD, HERE, plain, own)
    project.samerun("lock")
    lock = lock_of(project, "containers")
    for image in lock["images"]:
        image["spec"]["recipe"]["environment"]["CI"] = "true"
    project.write("samerun.lock/containers/demo.lock.json", json.dumps(lock))
    project.samerun("run", "--runtime", runtime)
