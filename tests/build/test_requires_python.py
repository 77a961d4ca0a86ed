"""No cell runs on a Python that its snapshot excludes, whatever the locks say."""

import pytest

from support.small_projects import ANY_CHECK, HEAD, HERE, commit

pytestmark = pytest.mark.container

PROJECT = '[project]\nname = "a"\nversion = "1"\ndescription = "x"\nrequires-python = "%s"\n'
FLIT = '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
POETRY = '[tool.poetry]\npackage-mode = false\ndependencies.python = "%s"\n'


@pytest.mark.parametrize(
    ("settings", "fitting", "excluding"),
    [
        (FLIT + PROJECT, ">=3.11.1", [">=3.12", ">=3.11.99"]),
        (PROJECT + "[tool.uv]\npackage = false\n", "no range", ["<3.11"]),
        (POETRY, "~3.9 || ^3.11", ["~3.10 || ^3.12"]),
    ],
    ids=["built", "not built", "poetry"],
)
def test_a_later_change_of_requires_python_stops_the_run(project, settings, fitting, excluding):
    commit(project, {"a.py": "", "pyproject.toml": settings % fitting})
    project.plan(HEAD, HERE, ANY_CHECK)
    project.samerun("run")
    for stated in excluding:
        commit(project, {"pyproject.toml": settings % stated})
        for command in ("run", "release"):
            assert "'here' needs Python" in project.samerun(command, status=2).err
