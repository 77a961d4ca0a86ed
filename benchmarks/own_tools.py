"""Run a checkout's tests with its own tool, without samerun. This is repositories.py's oracle."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from typing import TypedDict

from common import GIT, call
from packaging.utils import canonicalize_name
from virtualenvs import Outcomes, add_tally, read_tally, run_offline, unittest_outcomes, version_of


@dataclass(frozen=True)
class Repository:
    """An entry of repositories.toml, which explains the keys."""

    name: str
    source: str
    commit: str
    shape: str
    folder: str = "."
    python: str = "3.12"
    held_out: bool = False
    locked: bool = False
    pinned: list[str] = field(default_factory=list)
    git: dict[str, str] = field(default_factory=dict)
    waiting: str = ""


@dataclass(frozen=True)
class Commands:
    """A repository's own shell commands. The head of repositories.toml explains the keys."""

    set_up: str
    test: str
    checks: dict[str, list[str]] = field(default_factory=dict)


class Installed(TypedDict):
    """A package in an environment. `source` is "index", "path" or a Git commit."""

    version: str
    source: str


class Run(TypedDict):
    """One run of the tests, such as in one environment of a matrix."""

    name: str
    tests: Outcomes
    packages: dict[str, Installed]


class Oracle(TypedDict):
    """What the own tool did. `checks` says how each of its other commands ended."""

    green: bool
    runs: list[Run]
    checks: dict[str, str]


def fresh_copy(repository: Repository, checkouts: Path, folder: Path) -> Path:
    """Clone a checkout into `folder`, at its listed commit. Return the folder to start in."""
    top = folder / repository.name
    call(checkouts, *GIT, "clone", "--no-checkout", checkouts / repository.name, top)
    call(top, *GIT, "checkout", "-B", "benchmark", repository.commit)
    # With only `file` allowed, a submodule that is not among the checkouts is an error.
    call(top, "env", "GIT_ALLOW_PROTOCOL=file", *GIT, "submodule", "update", "--init")
    return top / repository.folder


def with_own_tool(
    commands: Commands, start: Path, folder: Path, python: Path, tools: Path, logs: Path
) -> Oracle:
    """Set up the copy in `folder` with the network, then run its tests and checks without."""
    variables = {
        # UV_PYTHON is no use: under Hatch, it makes uv install into the interpreter itself.
        "PATH": f"{python.parent}:{tools}:{os.defpath}",
        "UV_PYTHON_DOWNLOADS": "never",
        "HATCH_PYTHON": str(python),
        "HATCH_DATA_DIR": str(folder / "hatch"),
        "PDM_CHECK_UPDATE": "false",
        "POETRY_VIRTUALENVS_IN_PROJECT": "true",
        "POETRY_VIRTUALENVS_USE_POETRY_PYTHON": "false",
        "POETRY_KEYRING_ENABLED": "false",
        "POETRY_SYSTEM_GIT_CLIENT": "true",  # its own client may not heed `insteadOf`
    }
    offline = variables | {"UV_OFFLINE": "1", "UV_NO_SYNC": "1"}
    if not _set_up(commands.set_up, start, variables, logs / "own-set-up.log"):
        raise RuntimeError(f"its own tool cannot install; see {logs / 'own-set-up.log'}")
    venvs = _virtualenvs(folder)
    for venv in venvs:
        add_tally(venv)
    log = logs / "own-tests.log"
    status = run_offline(["bash", "-exc", commands.test], start, folder, offline, log)
    runs = _runs(venvs, version_of(python), start, log)
    if not any("passed" in run["tests"].values() for run in runs):
        raise RuntimeError(f"no test passed with its own tool; see {log}")

    checks = {}
    for name, (set_up, command) in commands.checks.items():
        log = logs / f"own-{name}.log"
        if not _set_up(set_up, start, variables, log):
            checks[name] = "cannot install"
        elif run_offline(["bash", "-exc", command], start, folder, offline, log):
            checks[name] = "red"
        else:
            checks[name] = "green"
    return Oracle(green=status == 0, runs=runs, checks=checks)


def _set_up(command: str, start: Path, variables: dict[str, str], log: Path) -> bool:
    environment = os.environ | variables
    environment.pop("VIRTUAL_ENV", None)  # or the tools would install into the caller's
    with log.open("w") as output:
        done = subprocess.run(
            ["bash", "-exc", command],
            cwd=start,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            timeout=900,
        )
    return done.returncode == 0


def _virtualenvs(folder: Path) -> list[Path]:
    found = [settings.parent for settings in sorted(folder.rglob("pyvenv.cfg"))]
    return [venv for venv in found if any(venv.glob("lib/*/site-packages"))]


def _runs(venvs: list[Path], version: str, start: Path, log: Path) -> list[Run]:
    """A run for each virtualenv in which pytest ran, or else the one that unittest logged."""
    runs = []
    for venv in venvs:
        tests = read_tally(venv, start)
        if tests is not None:
            if not (venv / f"lib/python{version}").is_dir():
                raise RuntimeError(f"its own tool did not use Python {version} in {venv.name}")
            runs.append(Run(name=venv.name, tests=tests, packages=_installed(venv)))
    if not runs and len(venvs) == 1:
        tests = unittest_outcomes(log.read_text(errors="replace"))
        runs.append(Run(name=venvs[0].name, tests=tests, packages=_installed(venvs[0])))
    return runs


def _installed(venv: Path) -> dict[str, Installed]:
    (packages,) = venv.glob("lib/*/site-packages")
    found: dict[str, Installed] = {}
    for package in distributions(path=[str(packages)]):
        address = json.loads(package.read_text("direct_url.json") or "{}")
        if "vcs_info" in address:
            source = address["vcs_info"]["commit_id"]
        elif address.get("url", "").startswith("file:"):
            source = "path"
        else:
            source = "index"
        found[canonicalize_name(package.name)] = Installed(version=package.version, source=source)
    return found
