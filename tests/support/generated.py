"""Seeded projects of many shapes, each a Git repository, with dependencies made to fit."""

import json
import os
import random
from dataclasses import dataclass
from unittest import mock

from support.wheels import make_wheel

SETUPTOOLS = "setuptools.build_meta"
# By back end and source of the version: its requirements, its module, and its settings.
BUILDS = {
    "setuptools": (["setuptools"], SETUPTOOLS, ""),
    "setuptools, scm": (["setuptools", "setuptools-scm"], SETUPTOOLS, "[tool.setuptools_scm]\n"),
    "setuptools, scm with its own tags": (
        ["setuptools", "setuptools-scm"],
        SETUPTOOLS,
        '[tool.setuptools_scm]\nversion_file = "{package}/_version.py"\n'
        'version_scheme = "post-release"\n'
        'git_describe_command = "git describe --dirty --tags --long --match core-v*"\n',
    ),
    "setuptools, versioningit": (
        ["setuptools", "versioningit"],
        SETUPTOOLS,
        '[tool.versioningit]\nvcs.match = ["v*"]\nwrite.file = "{package}/_version.py"\n',
    ),
    "setuptools, git-versioning": (
        ["setuptools", "setuptools-git-versioning"],
        SETUPTOOLS,
        '[tool.setuptools-git-versioning]\nenabled = true\ntag_filter = "^(?P<tag>v.*)$"\n',
    ),
    "setuptools, a setup.py that runs git": (["setuptools"], SETUPTOOLS, ""),
    "hatchling": (["hatchling"], "hatchling.build", ""),
    "hatchling, vcs": (
        ["hatchling", "hatch-vcs"],
        "hatchling.build",
        '[tool.hatch.version]\nsource = "vcs"\n',
    ),
    "hatchling, dunamai": (
        ["hatchling", "uv-dynamic-versioning"],
        "hatchling.build",
        '[tool.hatch.version]\nsource = "uv-dynamic-versioning"\n',
    ),
    "flit": (["flit_core"], "flit_core.buildapi", ""),
    "poetry": (["poetry-core"], "poetry.core.masonry.api", ""),
    "pdm, scm": (
        ["pdm-backend"],
        "pdm.backend",
        '[tool.pdm.version]\nsource = "scm"\ntag_filter = "v*"\n',
    ),
}
SETUP_PY = """\
import glob, os, setuptools, shutil, subprocess
for template in glob.glob("**/*.py.in", recursive=True):
    made = template.removesuffix(".in")
    if not os.path.exists(made) or os.path.getmtime(made) < os.path.getmtime(template):
        shutil.copy(template, made)
git = lambda *words: subprocess.check_output(["git", *words], text=True).strip()
count, commit = git("rev-list", "--count", "HEAD"), git("rev-parse", "--short", "HEAD")
data = [path.rpartition("/")[2] for path in git("ls-files", "*.txt").split()]
setuptools.setup(version=f"3.{count}+g{commit}", package_data={"": data})
"""
HISTORIES = ["at a tag", "after a tag", "after a merge", "edited"]
SHAPES = ["shares a package", "has data", "has the same file", "rivals", "asks for an extra"]


@dataclass
class Generated:
    """One project. `below` is its folder in its repository."""

    name: str
    build: str
    root: str
    below: str
    history: str
    shapes: list
    files: dict
    leftovers: dict  # what an earlier build left, when the code was different

    def __str__(self):
        return f"{self.name}: {self.build}; {self.history}; {', '.join(self.shapes)}"


def generate(seed):
    """One project for each way of building, and the rest by chance."""
    chance = random.Random(seed)
    return [
        _project(f"gen{number}", build, chance, HISTORIES[(number + seed) % len(HISTORIES)])
        for number, build in enumerate(BUILDS)
    ]


def _project(name, build, chance, history):
    requires, backend, settings = BUILDS[build]
    root, shapes = chance.choice(["", "src/"]), chance.sample(SHAPES, 3)
    below = "packages/core" if "own tags" in build or "," not in build else ""
    if below and "scm" in settings:
        settings += 'root = "../.."\n'
    if backend == SETUPTOOLS:
        settings += f'[tool.setuptools.packages.find]\nwhere = ["{root or "."}"]\n'
        settings += f'include = ["{name}*"]\n'
        settings += '[tool.setuptools.data-files]\n"share/own" = ["table.csv"]\n'
    if backend == "hatchling.build":
        settings += (
            '[tool.hatch.build.targets.wheel.shared-data]\n"table.csv" = "share/table.csv"\n'
        )
    needs = [f"{name}-{SHAPES.index(shape)}" for shape in shapes]
    version = 'dynamic = ["version"]' if "," in build else 'version = "1.0"'
    files = {
        "pyproject.toml": f"[build-system]\nrequires = {json.dumps(requires)}\n"
        f'build-backend = "{backend}"\n[project]\nname = "{name}"\ndescription = "A sample."\n'
        f"{version}\ndependencies = {json.dumps(needs)}\n"
        f'[project.optional-dependencies]\nfast = ["{name}-speedy"]\n'
        f'[project.scripts]\n{name} = "{name}.cli:main"\n' + settings.format(package=root + name),
        "table.csv": "a,b\n",
        f"{root}{name}/__init__.py": "",
        f"{root}{name}/cli.py": "def main(): pass\n",
        f"{root}{name}/inner/__init__.py": "",
        f"{root}{name}/edition.py": "EDITION = 'own'\n",
        f"{root}{name}/data.txt": "tracked",
        f"{root}{name}/notes.rst": "tracked",
    } | ({"setup.py": SETUP_PY} if "runs git" in build else {})
    stale = {
        f"build/lib/{name}/__init__.py": "STALE = True\n",
        f"build/lib/{name}/removed.py": "",
        f"build/bdist.linux-x86_64/wheel/{name}/interrupted.py": "",
        f"{root}{name}.egg-info/SOURCES.txt": f"{root}{name}/notes.rst\n",
        f"{root}{name}/cli.cpython-311-x86_64-linux-gnu.so": "stale",
    }
    leftovers = dict(chance.sample(sorted(stale.items()), 4))
    if "runs git" in build:
        files[f"{root}{name}/made.py.in"] = "NEW = True\n"
        leftovers[f"{root}{name}/made.py"] = "NEW = False\n"
    return Generated(name, build, root, below, history, shapes, files, leftovers)


def make_dependencies(project, folder):
    """Write the wheels that the project's shapes name."""
    name = project.name

    def wheel(suffix, files=None, requires=()):
        make_wheel(folder, f"{name}-{suffix}", "1.0", files, requires=requires)

    wheel(0, {f"{name}/inner/plugin.py": "", f"{name}/more/__init__.py": ""})
    data = f"{name}_1-1.0.data"
    wheel(
        1,
        {
            f"{data}/data/share/one/a.json": "{}",
            f"{data}/scripts/one": "#!/bin/sh\n",
            f"{data}/headers/one.h": "",
        },
    )
    wheel(2, {f"{name}/edition.py": "EDITION = 'dependency'\n"})
    wheel(3, {"colour.py": "full"}, [f"{name}-a", f"{name}-z"])
    for rival in "az":
        wheel(rival, {"colour.py": rival, "shade.py": rival})
    wheel(4, requires=[f"{name}[fast]"])
    wheel("speedy")


def make_repository(project, repository):
    """Give the project its history. `repository` is a `Project` in an empty folder."""

    def commit(files):
        for path, text in files.items():
            repository.write(f"{project.below or '.'}/{path}", text)
        repository.git("add", "--force", ".")
        repository.git("commit", "--allow-empty", "--message", "A private message")

    repository.git("init", "--initial-branch=main")
    with mock.patch.dict(os.environ, GIT_COMMITTER_DATE="2020-01-01T00:00:00Z"):
        commit({".gitignore": "/build\n*.egg-info\n_version.py\n" * ("," in project.build)})
    repository.git("tag", "v0.9")
    commit(project.files | project.leftovers)
    repository.git("tag", "--annotate", "--message", "A private message", "v1.2.0")
    repository.git("tag", "core-v1.4.0")
    if project.history == "after a merge":
        repository.git("switch", "--create", "side", "HEAD~")
        commit({"side.md": ""})
        commit({"side.md": "more"})
        repository.git("switch", "main")
        repository.git("merge", "--no-ff", "--message", "A private message", "side")
    if project.history == "after a tag":
        commit({})
        if "own tags" in project.build:
            repository.git("tag", "--annotate", "--message", "Another product", "cli-v9.0.0")
        commit({})
    if project.history == "edited":
        repository.write(
            f"{project.below or '.'}/{project.root}{project.name}/cli.py", "main = 1\n"
        )
