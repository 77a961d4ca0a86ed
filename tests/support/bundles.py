"""Fixtures: signing keys, and bundles that they signed."""

import subprocess
import sys

import pytest

from samerun.signers.key_files import generate_key
from support.project import GREETERS
from support.simulator import Simulator, read_zip


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return [generate_key(folder / name) for name in "abc"]


@pytest.fixture(scope="session")
def key(keys):
    return keys[0]


@pytest.fixture(scope="session")
def honest_zip(key, tmp_path_factory):
    return Simulator(full=True).release(key, tmp_path_factory.mktemp("honest") / "hints.zip")


@pytest.fixture
def honest(honest_zip):
    """The files of a bundle that verifies."""
    return read_zip(honest_zip)


@pytest.fixture(scope="session")
def real(key, make_greeters_project, tmp_path_factory):
    """The files of a bundle from the real pipeline."""
    project = make_greeters_project(tmp_path_factory.mktemp("real") / "project")
    project.plan(GREETERS, '[checks.greets]\ncommand = ["python", "-c", "import greeter"]')
    project.samerun("release", "--key", key.public_path.with_suffix(""))
    return read_zip(project.folder / "dist/greetings.zip")


@pytest.fixture
def command(tmp_path):
    """Runs the real command line, and insists that it never shows a traceback."""

    def run(*arguments, **options):
        done = subprocess.run(
            [sys.executable, "-m", "samerun", *map(str, arguments)],
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            cwd=tmp_path,
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
