"""A Windows Python under wine reaches a real engine by a named pipe, by `ssh` and by TCP."""

import io
import json
import os
import shutil
import signal
import tempfile
import uuid
import zipfile
from contextlib import contextmanager
from pathlib import Path

import docker
import pytest

from hosts.own_docker import own_docker
from hosts.windows_project import WindowsProject, ended
from hosts.wine import windows, windows_path
from support.processes import running, wait_until
from support.project import GREETERS

RELAY = Path(__file__).with_name("windows_relay.py")
CHECK = """
[checks.c]
snapshots = ["new"]
inputs = "data"
command = ["cp", "data", "/out"]
outputs = "data"
"""

pytestmark = [
    pytest.mark.long,
    pytest.mark.needs("micromamba", "uv", "apt-get"),
    pytest.mark.xdist_group("wine"),
]


@pytest.fixture(scope="module")
def own_engine():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, own_docker(folder, True) as engine:
        yield engine


@pytest.fixture(scope="module")
def user(make_greeters_project, tmp_path_factory, own_engine):
    top = tmp_path_factory.mktemp("connections")
    greeters = make_greeters_project(top / "project")
    greeters.plan(GREETERS, CHECK)
    greeters.write("data", os.urandom(2**21))  # more than a pipe holds, in each direction
    variables = {
        "SAMERUN_CACHE": top / "cache",
        "PIP_FIND_LINKS": Path(greeters.environment["PIP_FIND_LINKS"]),
        "RELAY_PORT": own_engine.tcp_address.rpartition(":")[2],
    }
    return WindowsProject(greeters.folder, windows(), variables, [install_ssh(top / "bin")])


def install_ssh(folder):
    """Make the relay an `ssh.exe`, as pip makes a program of a script."""
    machine, script = windows(), io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        archive.write(RELAY, "__main__.py")
    (launcher,) = machine.packages.glob("*/site-packages/pip/_vendor/distlib/t64.exe")
    first_line = f"#!{windows_path(machine.python[1])}\n".encode()
    folder.mkdir()
    (folder / "ssh.exe").write_bytes(launcher.read_bytes() + first_line + script.getvalue())
    return folder


@contextmanager
def pipe(user, name):
    with user.start("--pipe", name, program=[RELAY]) as relay:
        assert relay.stdout.readline(), relay.stderr.read()
        yield f"npipe:////./pipe/{name}"
        relay.stdin.close()


@pytest.fixture(params=["npipe", "ssh", "tcp"])
def address(request, user, own_engine):
    if request.param == "npipe":
        with pipe(user, uuid.uuid4().hex) as served:
            yield served
    else:
        yield own_engine.tcp_address if request.param == "tcp" else "ssh://me@localhost"


def assert_runs(user, **variables):
    cell = user.samerun("run", "--fresh", "--json", env=variables).cells["c/new/3.11"]
    folder = user.folder / cell["folder"].replace("\\", "/")
    assert (folder / "out/data").read_bytes() == (user.folder / "data").read_bytes()
    assert json.loads((folder / "run.json").read_bytes())["runtime"].startswith("docker ")
    shutil.rmtree(folder)


def test_docker_desktops_pipe_is_found_without_a_setting(user):
    said = user.samerun("run", "--fresh", status=2).err
    assert "winget install" in said and "bubblewrap" not in said
    with pipe(user, "dockerDesktopLinuxEngine"):
        assert_runs(user)


def test_a_cells_files_pass_unchanged(user, address):
    assert_runs(user, DOCKER_HOST=address)


def test_ctrl_c_ends_a_silent_shell_and_removes_its_container(user, address, own_engine):
    marker = uuid.uuid4().hex
    with user.start("shell", env={"DOCKER_HOST": address}) as shell:
        shell.stdin.write(f"sh -c 'sleep 600; :' {marker}\n".encode())
        shell.stdin.flush()
        wait_until(lambda: running(marker) or shell.poll() is not None, 600)
        shell.send_signal(signal.SIGINT)
        shell.wait(120)
        ended(shell, 130)
    with docker.APIClient(own_engine.address, "1.41") as client:
        wait_until(lambda: not client.containers(all=True), 30)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("npipe:////./pipe/absent", "not found"), ("unix:///absent", "no Unix sockets on Windows")],
)
def test_a_wrong_address_is_named(user, setting, cause):
    said = user.samerun("run", "--fresh", status=2, env={"DOCKER_HOST": setting}).err
    assert cause in said and "DOCKER_HOST" in said and "bubblewrap" not in said
