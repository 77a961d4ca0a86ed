"""What each command must not load, since imports are most of its start-up."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from samerun.cli import make_app
from samerun.cli.help import description_of
from support.project import GREETERS

SAMPLES = Path(__file__).parents[2] / "attestations/samples"
LIST_AT_EXIT = """
import atexit, json, sys
atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr))
"""
SAMERUN = "from samerun.cli import main; main()"
NETWORK = {"ssl", "http.client", "httpx2", "requests", "docker", "aiohttp", "rattler", "unearth"}
RARE = {"unidiff", "defusedxml", "pathspec", "jinja2", "yaml", "in_toto", "sigstore"}
RARE |= {"conda_package_streaming", "xml", "watchfiles", "coverage", "nox"}


def loaded(code, *arguments, folder=SAMPLES, environment=None, status=0):
    command = [sys.executable, "-c", LIST_AT_EXIT + code, *arguments]
    variables = os.environ | (environment or {})
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return set(json.loads(done.stderr.splitlines()[-1]))


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_load_no_command(option):
    assert not loaded(SAMERUN, option) & {"pydantic", "rich", "samerun.cli.commands"}


def test_the_help_has_each_commands_own_description():
    for name, command in get_command(make_app([])).commands.items():
        assert description_of(name) == command.help


def test_importing_the_api_loads_nothing_else():
    ours = {name for name in loaded("import samerun.api") if name.startswith("samerun")}
    assert ours == {"samerun", "samerun.api"}


def test_the_sessions_for_nox_load_no_command():
    unused = {"typer", "rich", "cryptography", "samerun.run", "samerun.runtime"}
    assert not loaded("import samerun.sessions") & unused


@pytest.mark.parametrize(
    "command",
    [
        "verify format-1/path.zip --trust format-1/path.pub",
        "why format-2/rules.zip *",
        "compare format-1/routes.zip format-1/rerun.zip --trust format-1",
    ],
)
def test_reading_a_bundle_loads_only_what_it_needs(command):
    unused = {"installer", "platformdirs", "rich.progress", "samerun.project"}
    status = 1 if command.startswith("compare") else 0
    assert not loaded(SAMERUN, *command.split(), status=status) & (NETWORK | RARE | unused)


@pytest.mark.container
def test_a_run_with_a_warm_cache_loads_only_what_it_needs(greeters):
    greeters.environment["SAMERUN_RUNTIME"] = "bubblewrap"
    greeters.plan(GREETERS, '[checks.c]\nsnapshots = ["new"]\ncommand = ["true"]')
    greeters.samerun("run")
    place = {"folder": greeters.folder, "environment": greeters.environment}
    unused = {"cryptography", "samerun.lock", "samerun.release", "samerun.bisect", "samerun.init"}
    assert loaded(SAMERUN, "run", "--fresh", **place) & (NETWORK | RARE | unused) == set()


def test_verify_needs_no_rich_for_a_pipe():
    arguments = ("verify", "format-1/path.zip", "--trust", "format-1/path.pub")
    assert "rich" not in loaded(SAMERUN, *arguments, environment={"FORCE_COLOR": ""})
