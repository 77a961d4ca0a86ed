"""A real project that breaking_edits.py edits, set up for samerun and for its peers."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from re import Pattern
from uuid import uuid4

import virtualenvs
import workloads
from common import GIT, call, without_network
from measure import SAMERUN
from mutations import Mutation

from samerun.api.options import Options
from samerun.api.steps import open_stages
from samerun.project.plan import Project
from samerun.run.plan_home import PlanHome
from samerun.run.result_store import ResultStore

TESTMON = "pytest-testmon"
_UV = Path(sys.executable).with_name("uv")
_MOST_SECONDS = 1200
_PLAN = """\
name = "{name}"
python = ["3.11", "3.12"]
requirements = {requires}
[snapshots.here]
path = "."
[checks.tests]
pytest = {pytest}
"""
# The project is installed as editable, so with `-R` nox neither builds nor installs anything.
_NOXFILE = """\
import nox

for name, job in {jobs!r}.items():
    @nox.session(name=name, python=job["python"], venv_backend="uv", allow_parallel=True)
    def tests(session, job=job):
        session.install("--no-index", "--no-deps", *job["wheels"][:-1])
        session.install("--no-deps", "--editable", ".")
        session.run("python", "-m", "pytest", "-x", *{pytest!r})
"""
_TOX_SECTION = """\
[testenv:{name}]
base_python = {python}
package = wheel
wheel_build_env = .pkg
deps = {deps}
set_env = PYTHONHASHSEED = 0
commands = python -m pytest -x {arguments}
"""
_AT_ONCE = """\
import json, subprocess, sys

sys.exit(max([process.wait() for process in [*map(subprocess.Popen, json.loads(sys.argv[1]))]]))
"""


@dataclass(frozen=True)
class Outcome:
    """How a command went. `seconds` end at the output that was awaited, or else at its exit."""

    seconds: float
    was_seen: bool
    status: int
    output: str


@dataclass(frozen=True)
class Contender:
    """A command in its own copy of the project. `memory` is what it keeps of earlier runs."""

    words: Sequence[str | Path]
    folder: Path
    memory: Sequence[Path] = ()
    can_be_interrupted: bool = False

    def run(self, awaited: Pattern[bytes] | None = None, most: float = _MOST_SECONDS) -> Outcome:
        variables = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONHASHSEED": "0"}
        started, seen, output = time.perf_counter(), None, bytearray()
        with subprocess.Popen(
            self.words,
            cwd=self.folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            assert process.stdout
            watchdog = threading.Timer(most, process.kill)
            watchdog.daemon = True
            watchdog.start()
            while chunk := os.read(process.stdout.fileno(), 2**16):
                output += chunk
                if awaited and not seen and awaited.search(output):
                    seen = time.perf_counter()
                    if self.can_be_interrupted:
                        process.send_signal(signal.SIGINT)
            watchdog.cancel()
        seconds = (seen or time.perf_counter()) - started
        return Outcome(seconds, bool(seen), process.returncode, output.decode(errors="replace"))

    def run_green(self) -> float:
        outcome = self.run()
        if outcome.status:
            sys.exit(f"{self.folder} is not green:\n{outcome.output[-4000:]}")
        return outcome.seconds

    @contextmanager
    def edited(self, mutation: Mutation) -> Iterator[None]:
        """Make the edit. Afterwards all is as after the green run before it, bytecode included."""
        file, saved = self.folder / mutation.file, self.folder.with_name("saved")
        paths = [file, file.with_name("__pycache__"), *self.memory]
        saved.mkdir()
        for number, path in enumerate(paths):
            _copy(path, saved / str(number))
        # With this comment, no cache has seen the file before.
        file.write_bytes(mutation.applied_to(file.read_bytes()) + f"\n# {uuid4()}\n".encode())
        try:
            yield
        finally:
            for number, path in enumerate(paths):
                _copy(saved / str(number), path)
            shutil.rmtree(saved)


def _copy(source: Path, target: Path) -> None:
    """Make `target` like `source`, which may be a file, a folder or missing."""
    shutil.rmtree(target, ignore_errors=True)
    target.unlink(missing_ok=True)
    if source.is_dir():
        shutil.copytree(source, target)
    elif source.exists():
        shutil.copy2(source, target)


@dataclass(frozen=True)
class EditedProject:
    """An entry of breaking_edits.toml, and the `folder` in which it is set up."""

    name: str
    package: str
    requires: list[str]
    pytest: list[str]
    folder: Path
    generated: str = ""

    @property
    def original(self) -> Path:
        return self.folder / "original"

    def set_up(self) -> None:
        """Make the copies and virtualenvs, unless that was done before. This needs the index."""
        was_killed_in_an_edit = (self.folder / "saved").exists()
        if (done := self.folder / "done").exists() and not was_killed_in_an_edit:
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        self._check_out()
        jobs = workloads.peers(workloads.Workload("for", self.original, ["here"]), self.folder).jobs
        for copy in ("samerun", "tox", "nox", TESTMON):
            shutil.copytree(self.original, self.folder / copy, symlinks=True)

        (self.folder / "nox/noxfile.py").write_text(_NOXFILE.format(jobs=jobs, pytest=self.pytest))
        call(self.folder / "nox", sys.executable, "-m", "nox", "--install-only")

        sections = [f"[tox]\nenv_list = {','.join(jobs)}\n"]
        for name, job in jobs.items():
            deps, arguments = "\n  ".join(job["wheels"][:-1]), shlex.join(self.pytest)
            fields = {"name": name, "python": job["python"], "deps": deps, "arguments": arguments}
            sections.append(_TOX_SECTION.format(**fields))
        (self.folder / "tox/tox.ini").write_text("".join(sections))

        *_, newest = jobs.values()
        call(self.folder / TESTMON, _UV, "venv", f"--python={newest['python']}")
        packages = [*newest["wheels"][:-1], "pytest-testmon==2.4.2", "--editable=."]
        call(self.folder / TESTMON, _UV, "pip", "install", "--python=.venv", *packages)
        # It crashes on a test whose file has no suffix, of which Pygments has some.
        (core,) = self.folder.glob(f"{TESTMON}/.venv/lib/*/site-packages/testmon/testmon_core.py")
        mended = core.read_text().replace('rsplit(".", 1)[1]', 'rsplit(".", 1)[-1]')
        core.unlink()  # it may be a hard link into uv's cache
        core.write_text(mended)
        self.contenders[TESTMON].run_green()
        done.touch()

    def warm_up(self) -> None:
        """Give each contender the green run that the edits follow."""
        self.contenders["samerun"].run_green()
        if not (done := self.folder / "warm").exists():
            self.contenders["tox"].run_green()
            self.contenders["nox"].run_green()
            done.touch()

    def _check_out(self) -> None:
        listed = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())["projects"]
        project = virtualenvs.Project(self.name, **listed[self.name])
        virtualenvs.check_out(project, self.folder / "sdist").rename(self.original)
        lists = {"requires": json.dumps(self.requires), "pytest": json.dumps(self.pytest)}
        (self.original / "samerun.toml").write_text(_PLAN.format(name=self.name, **lists))
        call(self.original, *SAMERUN, "lock")
        call(self.original, *GIT, "add", ".")
        call(self.original, *GIT, "commit", "--message=plan")

    @cached_property
    def _offline(self) -> list[str | Path]:
        variables = {
            "HOME": self.folder / "tmp",
            "UV_CACHE_DIR": self.folder / "uv-cache",
            "UV_NO_INDEX": "1",
            "UV_OFFLINE": "1",
            "UV_FIND_LINKS": self.folder / "for-peers/wheels",
        }
        words = without_network(self.folder)
        for name, value in variables.items():
            words += ["--setenv", name, value]
        return words

    @cached_property
    def contenders(self) -> dict[str, Contender]:
        """samerun, and its peers with all that makes them stop and report at the first failure."""
        python, ours = [*self._offline, sys.executable, "-m"], self.folder / "samerun"
        tox = [*python, "tox", "run-parallel", "-c", "tox.ini", "--fail-fast", "--parallel-live"]
        nox = [*python, "nox", "-R", "--parallel=auto", "--stop-on-first-error"]
        # Plain --testmon stops selecting tests if there is a `-k`.
        testmon = [*self._offline, ".venv/bin/python", "-m", "pytest", "--testmon-forceselect"]
        data = [self.folder / TESTMON / f".testmondata{end}" for end in ("", "-wal", "-shm")]
        return {
            "samerun": Contender([*SAMERUN, "run"], ours, _stored_results(ours), True),
            "tox": Contender(tox, self.folder / "tox"),
            "nox": Contender(nox, self.folder / "nox"),
            TESTMON: Contender([*testmon, "-x", *self.pytest], self.folder / TESTMON, data),
        }

    def bare_pytest(self) -> Contender:
        """pytest in nox's virtualenvs, all at once."""
        commands = []
        for python in sorted(self.folder.glob("nox/.nox/*/bin/python")):
            commands.append([str(python), "-m", "pytest", *self.pytest])
        words = [*self._offline, sys.executable, "-c", _AT_ONCE, json.dumps(commands)]
        return Contender(words, self.folder / "nox")


def _stored_results(folder: Path) -> list[Path]:
    """The folders of the cache in which samerun keeps what it knows of the plan's last run."""
    project = Project(folder / "samerun.toml")
    with open_stages(Options()) as stages:
        store = ResultStore(stages.cache, PlanHome(stages.cache, project).owner)
        return [store.folder(cell) for cell in project.plan.cells(stages.platform)]
