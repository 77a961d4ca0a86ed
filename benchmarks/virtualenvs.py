"""Run a project's tests as its maintainers do, without samerun. This is projects.py's oracle."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from common import GIT, call, unpack_sdist, without_network

Outcomes = dict[str, str]  # by test

TOTALS = "(totals)"  # in the outcomes of unittest, such as "Ran 5 tests OK (skipped=1)"
TOOLS = Path(sys.executable).parent
_UNITTEST_TEST = re.compile(r"^(FAIL: |ERROR: |)\w+ \(([\w.]+)\)", re.MULTILINE)
_UNITTEST_TOTALS = re.compile(r"^(Ran \d+ tests?) in .*\n\n(.*)", re.MULTILINE)
# A .pth file runs this in each Python of the virtualenv, since tox passes no variables on.
_START = """\
if "TALLY" not in os.environ:
    os.environ["TALLY"] = os.environ.get("PYTEST_ADDOPTS", "")
    os.environ["PYTEST_ADDOPTS"] = os.environ["TALLY"] + " -p tally " + {part!r}
"""
# pytest's own tally, so that the two sides share no code of ours.
_PLUGIN = """\
import json
import os
import pytest

@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop():  # by now any workers have started
    os.environ["PYTEST_ADDOPTS"] = os.environ["TALLY"]

def pytest_terminal_summary(terminalreporter):
    kinds = ["passed", "xpassed", "skipped", "xfailed", "error", "failed"]
    tests = {{r.nodeid: kind for kind in kinds for r in terminalreporter.stats.get(kind, [])}}
    if not os.path.exists({file!r}) and not hasattr(terminalreporter.config, "workerinput"):
        with open({file!r}, "w", encoding="utf-8") as file:
            json.dump(tests, file)
"""


@dataclass(frozen=True)
class Project:
    """An entry of projects.toml, which explains the keys."""

    name: str
    version: str
    sha256: str
    tox: str | None = None
    sync: str | None = None
    install: str | None = None
    pytest: str = ""
    part: str = ""
    options: str = ""
    guessed: bool = False


def check_out(project: Project, folder: Path) -> Path:
    """The sdist as a maintainer's repository: committed and tagged, without its PKG-INFO."""
    top = unpack_sdist(project.name, project.version, project.sha256, folder)
    for words in ("init", "add --force .", "commit --message import", f"tag {project.version}"):
        call(top, *GIT, *words.split())
    return top


def unittest_outcomes(log: str) -> Outcomes:
    """The tests that `python -m unittest --verbose` named, and its totals.

    A test's output may hide the word for its outcome. Only failures are listed again, so the totals
    alone tell skipped tests from passed ones.
    """
    words = {"": "passed", "FAIL: ": "failed", "ERROR: ": "error"}
    outcomes = {test: words[word] for word, test in _UNITTEST_TEST.findall(log)}
    totals = _UNITTEST_TOTALS.findall(log)
    return outcomes | {TOTALS: " ".join(totals[-1])} if totals else {}


def in_virtualenv(project: Project, python: Path, folder: Path, log: Path) -> Outcomes:
    """Set the project up with the interpreter `python`, and run its tests without a network."""
    top = check_out(project, folder / "source")
    venv, command = _set_up(project, python, top, folder)
    (packages,) = venv.glob("lib/*/site-packages")
    if not (python.parents[1] / "lib" / packages.parent.name).is_dir():
        raise RuntimeError(f"the virtualenv has {packages.parent.name}")
    add_tally(venv, project.part)
    run_offline(command, top, folder, {"PATH": f"{venv}/bin:{python.parent}:{os.defpath}"}, log)
    tally = read_tally(venv, top)
    return unittest_outcomes(log.read_text(errors="replace")) if tally is None else tally


def add_tally(venv: Path, part: str = "") -> None:
    """Make the first run of pytest in `venv` note its outcomes. It also gets `part`."""
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "tally.py").write_text(_PLUGIN.format(file=str(venv / "tally.json")))
    (packages / "tally.pth").write_text(f"import os; exec({_START.format(part=part)!r})\n")


def read_tally(venv: Path, top: Path) -> Outcomes | None:
    """What pytest noted in `venv`, with paths as in a cell. None if it never got that far."""
    tally = venv / "tally.json"
    if not tally.exists():
        return None
    text = tally.read_text().replace(str(venv), "/venv").replace(str(top), "/src")
    outcomes: Outcomes = json.loads(text)
    return outcomes


def run_offline(
    command: list[str], start: Path, writable: Path, variables: dict[str, str], log: Path
) -> int:
    """Run a command in `start` with only loopback and `variables`. Return its exit status."""
    (home := writable / "home").mkdir(exist_ok=True)
    with log.open("w") as output:
        done = subprocess.run(
            [*without_network(writable), *command],
            cwd=start,
            env={"HOME": str(home), "LANG": "C.UTF-8"} | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            timeout=600,
        )
    return done.returncode


def version_of(python: Path) -> str:
    """An interpreter's version, such as "3.12"."""
    script = "import sys; print(*sys.version_info[:2], sep='.')"
    return call(python.parent, python, "-c", script).strip()


def _set_up(project: Project, python: Path, top: Path, folder: Path) -> tuple[Path, list[str]]:
    """Make the virtualenv. Return it, and the command that runs the tests."""
    if project.tox:
        tox = [str(TOOLS / "tox"), "run", "-e", project.tox, "--workdir", str(folder / "tox")]
        tox += shlex.split(project.options)
        path = f"PATH={python.parent}:{os.environ['PATH']}"
        call(top, "env", path, f"UV_PYTHON={python}", *tox, "--notest")
        command = [*tox, "--skip-env-install", "--skip-uv-sync"]
        return folder / "tox" / project.tox, ["env", f"UV_PYTHON={python}", *command]
    venv = folder / "venv"
    uv = ["env", f"VIRTUAL_ENV={venv}", str(TOOLS / "uv")]
    call(top, *uv, "venv", "--python", python, venv)
    wanted = (project.install or "").split()
    if project.sync is not None:
        # `uv sync` would fetch from the addresses in the lock, and not from pip's index.
        pinned = folder / "pinned.txt"
        call(top, *uv, "export", "--frozen", "--no-hashes", "-o", pinned, *project.sync.split())
        wanted = ["--no-deps", "-r", str(pinned)]
    call(top, *uv, "pip", "install", *wanted)
    return venv, [str(venv / "bin/python"), "-m", "pytest", *shlex.split(project.pytest)]
