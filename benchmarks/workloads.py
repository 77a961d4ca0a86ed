"""The two projects that are measured, set up for samerun and for its peers from the same lock."""

import json
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import without_network
from measure import SAMERUN, Command

from samerun.api.options import Options
from samerun.api.steps import open_stages, project_executor
from samerun.core.formats.cells import Cell, Variant
from samerun.core.formats.locks import ImageSpec, Package
from samerun.image.conda import unpack_conda
from samerun.project.files import ProjectFiles
from samerun.project.locks import read_locks
from samerun.project.plan import Project
from samerun.run.stages import Stages
from samerun.store.tree import File, Link, Tree

REPOSITORY = Path(__file__).parent.parent
SMALL_PLAN = """\
name = "small"
python = ["3.11", "3.12"]
requirements = ["pytest==8.3.5"]
[snapshots.here]
{source}
[checks.tests]
pytest = ["tests"]
"""
NOXFILE = """\
import json, nox

for name, job in json.load(open("jobs.json")).items():
    @nox.session(name=name, python=job["python"], venv_backend="uv", allow_parallel=True)
    def run(session, job=job):
        session.install("--no-index", "--no-deps", *job["wheels"])
        session.chdir(job["folder"])
        for arguments, env in job["checks"]:
            session.run("python", "-m", "pytest", *arguments, env=env, success_codes=[0, 1])
"""
BARE = """\
import json, os, subprocess
from concurrent.futures import ThreadPoolExecutor

calls = [
    dict(args=[os.path.abspath(f".nox/{name}/bin/python"), "-m", "pytest", *arguments],
         cwd=job["folder"], env=os.environ | env)
    for name, job in json.load(open("jobs.json")).items() for arguments, env in job["checks"]
]
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    assert set(pool.map(lambda call: subprocess.call(**call), calls)) <= {0, 1}
"""


@dataclass(frozen=True)
class Workload:
    name: str
    folder: Path
    snapshots: list[str]

    def samerun(self, *arguments: str) -> Command:
        chosen = [word for snapshot in self.snapshots for word in ("--snapshot", snapshot)]
        return Command([*SAMERUN, "run", *chosen, *arguments], self.folder)

    def spec(self, python: str) -> ImageSpec:
        locks = read_locks(Project(self.folder / "samerun.toml"))
        assert locks
        return locks.locks.image(Cell("", self.snapshots[0], python, "linux-64"))


def adk(scratch: Path) -> Workload:
    """This repository's plan, less the mutants and old readers, which the peers cannot express."""
    folder = scratch / "adk"
    for part in ("diagnostics", "docs", "containers", "snapshots"):
        shutil.copytree(REPOSITORY / part, folder / part)
    shutil.copy(REPOSITORY / "samerun.toml", folder)
    return Workload("ADK", folder, ["baseline", "candidate"])


def small(scratch: Path) -> Workload:
    """sqlparse 0.5.3 as its maintainer would have it: a Git checkout with its own 464 tests."""
    folder = scratch / "small"
    folder.mkdir()
    plan = folder / "samerun.toml"
    plan.write_text(SMALL_PLAN.format(source='pypi = "sqlparse==0.5.3"\nsdist = true'))
    Command([*SAMERUN, "lock"], folder).run()
    locks = read_locks(Project(plan))
    sdist = locks and locks.locks.source(Variant("here", "3.12", "linux-64")).archive
    assert sdist
    with open_stages(Options()) as stages:
        write_tree(stages.archives.tree(sdist), folder)
    plan.write_text(SMALL_PLAN.format(source='path = "."'))
    for words in (["git", "init"], ["git", "add", "."], [*SAMERUN, "lock"]):
        Command(words, folder).run()
    return Workload("small", folder, ["here"])


@dataclass(frozen=True)
class Peers:
    """nox, tox and bare pytest, with the image's own builds of Python and the same wheels."""

    folder: Path
    jobs: dict[str, Any]

    def nox(self) -> Command:
        """nox on all cores. It installs nothing, and tests each job's copy of the source."""
        return self._offline([sys.executable, "-m", "nox", "-R", "-j", "auto"], self.folder)

    def pytest_on_all_cores(self) -> Command:
        return self._offline([sys.executable, "bare.py"], self.folder)

    def pytest(self, job: str, *arguments: str) -> Command:
        python = self.folder / ".nox" / job / "bin/python"
        return self._offline([python, "-m", "pytest", *arguments], self.folder / job)

    def tox(self, workload: Workload) -> Command:
        """tox in a copy of the project. It builds one wheel for all Pythons, as its docs advise."""
        folder = self.folder / "tox"
        shutil.copytree(workload.folder, folder, ignore=shutil.ignore_patterns(".samerun"))
        lines = ["[tox]", f"env_list = {','.join(self.jobs)}"]
        for name, job in self.jobs.items():
            *dependencies, _own = job["wheels"]
            ((arguments, _),) = job["checks"]
            lines += [
                f"[testenv:{name}]\nbase_python = {job['python']}",
                "package = wheel\nwheel_build_env = .pkg",
                "\n  ".join(["deps =", *dependencies]),
                f"commands = python -m pytest {shlex.join(arguments)}",
            ]
        (folder / "tox.ini").write_text("\n".join(lines) + "\n")
        local = {"UV_NO_INDEX": 1, "UV_OFFLINE": 1, "UV_FIND_LINKS": self.folder / "wheels"}
        return self._offline([sys.executable, "-m", "tox", "-p"], folder, **local)

    def _offline(self, words: list[object], folder: Path, **variables: object) -> Command:
        writable = {"HOME": self.folder / "home", "UV_CACHE_DIR": self.folder / "home/uv"}
        return Command(words, folder, writable | variables, within=without_network(self.folder))


def peers(workload: Workload, scratch: Path) -> Peers:
    folder = scratch / f"{workload.name}-peers"
    project = Project(workload.folder / "samerun.toml")
    cells = [cell for cell in project.plan.cells("linux-64") if cell.snapshot in workload.snapshots]
    jobs = {}
    with open_stages(Options()) as stages:
        locks = read_locks(project)
        assert locks
        executor = project_executor(stages, ProjectFiles(project, stages.cache.scratch), cells)
        for cell in cells:
            name, spec = (
                f"{cell.snapshot}{cell.python.replace('.', '')}",
                locks.locks.image(cell),
            )
            if name not in jobs:
                archive = locks.locks.source(cell.variant).archive
                wheels = {
                    each.file: stages.archives.file(each)
                    for each in (*spec.wheels, archive)
                    if each
                }
                wheels |= dict(filter(None, [executor.snapshots.install(cell).wheel]))
                builder = locks.locks.builder(cell.variant)
                tools = (
                    {each.file: stages.archives.file(each) for each in builder.wheels}
                    if builder
                    else {}
                )
                write_tree(wheels | tools, folder / "wheels")
                shutil.copytree(workload.folder, folder / name, ignore=shutil.ignore_patterns(".*"))
                jobs[name] = {
                    "python": str(_python(stages, spec.conda, folder / f"python{cell.python}")),
                    "wheels": [str(folder / "wheels" / file) for file in wheels],
                    "folder": str(folder / name),
                    "checks": [],
                }
            check, out = project.plan.checks[cell.check], folder / "out" / str(cell)
            out.mkdir(parents=True)
            variables = {"PYTHONHASHSEED": "0", "LIVE_TRACE_OUT": str(out)}
            jobs[name]["checks"].append([check.pytest, variables | check.env])
    for name, text in (("jobs.json", json.dumps(jobs)), ("noxfile.py", NOXFILE), ("bare.py", BARE)):
        (folder / name).write_text(text)
    compiled = {"UV_COMPILE_BYTECODE": 1}
    Command([sys.executable, "-m", "nox", "--install-only"], folder, compiled).run()
    return Peers(folder, jobs)


def _python(stages: Stages, packages: list[Package], prefix: Path) -> Path:
    if not prefix.exists():
        for package in packages:
            if not package.name.startswith("sysroot"):
                write_tree(
                    unpack_conda(
                        package, stages.archives.file(package), str(prefix), stages.cache.scratch
                    ),
                    prefix,
                )
    return prefix / "bin/python3"


def write_tree(tree: Tree, folder: Path) -> None:
    for path, node in tree.items():
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if isinstance(node, Link):
            target.symlink_to(node.target)
        elif isinstance(node, File):
            target.write_bytes(node.read())
            target.chmod(node.mode)
