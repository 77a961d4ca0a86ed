"""Nox sessions for any project that has a plan. Each runs the command of the same purpose."""

import sys
from pathlib import Path

import nox

from samerun.errors import SamerunError
from samerun.project.plan import Project
from samerun.signers.key_files import personal_key_path


def register(plan: str | Path = "samerun.toml", *, prefix: str = "") -> None:
    """Add build, verify_sources, matrix, release, verify, rerun and compare to a noxfile.

    Arguments after `--` go to the command. `prefix` keeps the names apart from other sessions.
    """
    try:
        project = Project(Path(plan))
    except SamerunError as error:
        raise SystemExit(f"Error: {error}") from None
    with_plan = ("--plan", str(plan))

    def last_bundle(session: nox.Session) -> list[str]:
        """With no arguments: the plan's own bundle, under the key that `release` uses by itself."""
        return session.posargs or [
            str(project.default_bundle),
            "--trust",
            f"{personal_key_path()}.pub",
        ]

    @nox.session(name=f"{prefix}build", venv_backend="none", default=False)
    def build(session: nox.Session) -> None:
        """Build the images from the lock."""
        samerun(session, "build", *with_plan, *session.posargs)

    @nox.session(name=f"{prefix}verify_sources", venv_backend="none", default=False)
    def verify_sources(session: nox.Session) -> None:
        """Hash every snapshot afresh, and show each locked hash."""
        samerun(session, "verify-sources", *with_plan, *session.posargs)

    # The images bring the interpreters, so nox must not look for one on the host.
    @nox.session(name=f"{prefix}matrix", venv_backend="none")
    @nox.parametrize("python", project.plan.python, ids=project.plan.python)
    def matrix(session: nox.Session) -> None:
        """Run the plan's checks on one Python."""
        samerun(session, "run", *with_plan, "--python", str(session.python), *session.posargs)

    @nox.session(name=f"{prefix}release", venv_backend="none", default=False)
    def release(session: nox.Session) -> None:
        """Execute every cell, and sign and bundle the results."""
        samerun(session, "release", *with_plan, *session.posargs)

    @nox.session(name=f"{prefix}verify", venv_backend="none", default=False)
    def verify(session: nox.Session) -> None:
        """Verify a bundle, then ask in-toto too. By default the one that `release` wrote."""
        samerun(session, "verify", "--in-toto", *last_bundle(session))

    @nox.session(name=f"{prefix}rerun", venv_backend="none", default=False)
    def rerun(session: nox.Session) -> None:
        """Rerun a bundle and compare: by default the one that `release` wrote."""
        samerun(session, "rerun", *last_bundle(session))

    @nox.session(name=f"{prefix}compare", venv_backend="none", default=False)
    def compare(session: nox.Session) -> None:
        """Compare bundles: -- BUNDLE BUNDLE... --trust PUB"""
        samerun(session, "compare", *session.posargs)


def samerun(session: nox.Session, *arguments: str) -> None:
    """Run a samerun command from the environment that nox itself runs in."""
    session.run(sys.executable, "-P", "-m", "samerun", *arguments, external=True)
