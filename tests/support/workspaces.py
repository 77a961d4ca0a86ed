"""Small packages that depend on each other, and plans that print what a cell has of them."""

import json

from support.small_projects import python_check

HEAD = 'name = "demo"\npython = "3.11"\n'
HERE = '[snapshots.here]\npath = "."\n'


def package(name, dependencies=(), rest="", version="1.0", code="WHO = 'ours'\n"):
    """The files of a flit project with one module."""
    settings = (
        '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
        f'[project]\nname = "{name}"\nversion = "{version}"\ndescription = "A sample."\n'
        f"dependencies = {json.dumps(list(dependencies))}\n{rest}"
    )
    return {"pyproject.toml": settings, f"{name.replace('-', '_')}.py": code}


def application(dependencies=(), rest=""):
    """The settings of a project that is not built."""
    return (
        f'[project]\nname = "app"\nversion = "1"\ndependencies = {json.dumps(list(dependencies))}\n'
        f"[tool.uv]\npackage = false\n{rest}"
    )


# Prints each installed package with its version.
LISTING = python_check(
    "from importlib.metadata import distributions as d; "
    "print(*sorted(f'{p.name}=={p.version}' for p in d()))"
)


def output(project, *arguments, cell="code/here/3.11"):
    """What one cell of a run has printed."""
    done = project.samerun("run", "--json", *arguments)
    return project.result(done.cells[cell], "log.txt").read_text().split()


def lock_texts(project):
    return [file.read_text() for file in sorted(project.folder.glob("samerun.lock/*/*.json"))]
