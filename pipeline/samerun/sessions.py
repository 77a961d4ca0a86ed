"""Nox sessions for any project that has a plan. Each runs the command of the same purpose."""

import atexit
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import nox
import nox.registry
from nox.logger import logger

from samerun.errors import SamerunError
from samerun.project.plan import Project


def register(plan: str | Path = "samerun.toml", *, prefix: str = "") -> None:
    """Add build, verify_sources, matrix, release, verify, rerun and compare to a noxfile.

    Arguments after `--` go to the command. `prefix` keeps the names apart from other sessions. A
    session of the noxfile's own always keeps its name.
    """
    try:
        project = Project(Path(plan))
    except SamerunError as error:
        raise SystemExit(f"Error: {error}") from None
    with_plan = ("--plan", str(plan))
    ours: dict[str, object] = {}  # by name: the session, or None if the name was taken
    # Only at the end is it known which sessions the noxfile defines after this call.
    atexit.register(_warn_of_taken_names, ours)

    def offer(name: str, run: Callable[[nox.Session], None], default: bool) -> None:
        name = prefix + name
        ours[name] = None
        if name not in nox.registry.get():
            # The images bring the interpreters, so nox must not look for one on the host.
            ours[name] = nox.session(name=name, venv_backend="none", default=default)(run)

    def add(name: str, summary: str, *command: str, takes_bundle: bool = False) -> None:
        """Add a session that runs only when it is named."""

        def run(session: nox.Session) -> None:
            arguments = session.posargs
            if takes_bundle and arguments[:1] in ([], ["--file"]):
                # It loads cryptography, which would slow every call of nox.
                from samerun.signers.key_files import personal_key_path  # noqa: PLC0415

                # The plan's own bundle, under the key that `release` uses by itself.
                own = [str(project.default_bundle), "--trust", f"{personal_key_path()}.pub"]
                arguments = [*own, *arguments]
            samerun(session, *command, *arguments)

        run.__doc__ = summary
        offer(name, run, default=False)

    add("build", "Build the images from the lock.", "build", *with_plan)
    summary = "Hash every snapshot afresh, and show each locked hash."
    add("verify_sources", summary, "verify-sources", *with_plan)

    @nox.parametrize("python", project.plan.python, ids=project.plan.python)
    def matrix(session: nox.Session) -> None:
        """Run the plan's checks on one Python."""
        samerun(session, "run", *with_plan, "--python", str(session.python), *session.posargs)

    offer("matrix", matrix, default=True)
    add("release", "Execute every cell, and sign and bundle the results.", "release", *with_plan)
    summary = "Verify a bundle, then ask in-toto too. By default the one that `release` wrote."
    add("verify", summary, "verify", "--in-toto", takes_bundle=True)
    summary = "Rerun a bundle and compare: by default the one that `release` wrote."
    add("rerun", summary, "rerun", takes_bundle=True)
    add("compare", "Compare bundles: -- BUNDLE BUNDLE... --trust PUB", "compare")


def _warn_of_taken_names(ours: Mapping[str, object]) -> None:
    sessions = nox.registry.get()
    if taken := [name for name in ours if name in sessions and sessions[name] is not ours[name]]:
        logger.warning(
            f"The noxfile has its own {', '.join(taken)}, so samerun's is left out. To have both, "
            'call register(prefix="samerun_").'
        )


def samerun(session: nox.Session, *arguments: str) -> None:
    """Run a samerun command from the environment that nox itself runs in."""
    session.run(sys.executable, "-P", "-m", "samerun", *arguments, external=True)
