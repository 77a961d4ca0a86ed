"""This repository's own GitHub workflow."""

import subprocess

import pytest
import yaml

from hosts.this_machine import CHECKOUT

WORKFLOW = CHECKOUT / ".github/workflows/ci.yml"


@pytest.mark.needs("actionlint", "shellcheck")
def test_actionlint_accepts_it():
    done = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_it_covers_the_three_systems():
    machines = yaml.safe_load(WORKFLOW.read_text())["jobs"]["hosts"]["strategy"]["matrix"]["os"]
    assert {name.partition("-")[0] for name in machines} == {"ubuntu", "macos", "windows"}
