"""Sessions over samerun's own plan, and for working on samerun. `./noxw -l` lists them."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import nox

if find_spec("samerun") is None:
    # A nox that was installed on its own hands over to this checkout's.
    os.execv(Path(__file__).with_name("noxw"), sys.argv)

import samerun.sessions

samerun.sessions.register()

# With this set, an editable samerun would be compiled anew for every command.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def install_for_development(session: nox.Session) -> None:
    """Install the tools, unless this virtualenv got them from the same pyproject.toml."""
    wanted, had = Path("pyproject.toml"), Path(session.virtualenv.location, "pyproject.toml")
    if not had.exists() or had.read_bytes() != wanted.read_bytes():
        # `install` would do nothing under -R, and the copy would then be a false record.
        session.run("python", "-m", "pip", "install", "--quiet", "--editable", ".[dev]")
        had.write_bytes(wanted.read_bytes())


@nox.session(default=False, reuse_venv=True)
def failover(session: nox.Session) -> None:
    """Show what a model failover does to a result. It needs no account."""
    session.install("--quiet", "--editable", ".[gateway]")
    session.run("python", "-m", "failover", *session.posargs, env={"PYTHONPATH": "diagnostics"})


@nox.session(default=False, reuse_venv=True)
def benchmark(session: nox.Session) -> None:
    """Measure samerun beside its peers, and draw the chart. It needs Docker and GNU time."""
    session.install("--quiet", "--editable", ".[benchmark]")
    session.run(
        "python",
        "benchmarks/peers.py",
        *(session.posargs or ["--chart", "docs/explanation/performance.png"]),
    )


@nox.session(default=False, reuse_venv=True, venv_backend="virtualenv")
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after -- go to pytest."""
    install_for_development(session)
    session.run("pytest", "--numprocesses=auto", "--dist=loadgroup", *session.posargs)


@nox.session(default=False, reuse_venv=True, venv_backend="virtualenv")
def quick(session: nox.Session) -> None:
    """Run the quick tests, which need no container. Arguments after -- go to pytest."""
    install_for_development(session)
    session.run("pytest", "--quick", "--numprocesses=auto", "--dist=worksteal", *session.posargs)


@nox.session(default=False, reuse_venv=True, venv_backend="virtualenv")
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and strict mypy and the import contracts on the source."""
    install_for_development(session)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache", "--no-logo")
