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


def install_for_development(session: nox.Session) -> None:
    session.install("--quiet", "--editable", ".[dev]")


@nox.session(default=False, reuse_venv=True)
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after -- go to pytest."""
    install_for_development(session)
    session.run("pytest", "--numprocesses=auto", "--dist=loadgroup", *session.posargs)


@nox.session(default=False, reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and strict mypy on the source."""
    install_for_development(session)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
