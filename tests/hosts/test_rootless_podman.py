"""samerun runs as a user who has no root and no service, only the `podman` command."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import samerun
from hosts.own_podman import as_podmans_user, home_in
from support.project import GREETERS
from support.small_projects import public_key

pytestmark = [pytest.mark.long, pytest.mark.container, pytest.mark.needs("apt-get")]


@pytest.mark.parametrize("engine", ["podman"])
def test_a_bundle_reruns_the_same_and_no_network_is_needed(greeters, tmp_path, engine):
    greeters.plan(GREETERS, '[checks.c]\nsnapshots = ["new"]\ncommand = ["greet"]')
    greeters.samerun("release", "--full", "--runtime", "bubblewrap")
    home = home_in(tmp_path)
    shutil.copy(greeters.folder / "dist/greetings.zip", home)
    shutil.copy(greeters.folder / public_key(greeters), home / "author.pub")
    rerun = [sys.executable, "-m", "samerun", "rerun", "greetings.zip", "--trust", "author.pub"]
    shared = [sys.prefix, sys.base_prefix, Path(samerun.__file__).parents[1]]
    command = as_podmans_user(tmp_path, [*rerun, "--runtime", engine, "--json"], shared)
    done = subprocess.run(
        command, env={"PATH": "/usr/sbin:/usr/bin"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["comparison"]["result"] == "same"
    assert list(home.glob(".local/share/containers/storage/*-images/*/manifest"))
