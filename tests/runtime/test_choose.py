"""Which runtime is used, and how samerun reaches an engine. The `docker` command is the oracle."""

import json
import os
import shutil
import subprocess

import pytest

from support.engines import EngineProxy, mutual_tls, ssh_server
from support.project import GREETERS
from support.small_projects import public_key
from support.surroundings import host_with

RUN = ("run", "--fresh")
# It passes samerun's first look, and then starts nothing.
BROKEN_BWRAP = """#!/bin/sh
case "$*" in
  --version) echo bubblewrap 0.11.0 ;;
  *samerun-probe) echo "execvp /samerun-probe" >&2 ;;
  *) echo "no room for you" >&2 ;;
esac
"""
NO_DOCKER = "Docker could not be reached at unix://"


@pytest.fixture
def user(greeters, tmp_path, monkeypatch):
    """Someone who names no runtime, and has neither Docker nor Podman."""
    monkeypatch.setenv("SAMERUN_CACHE", greeters.environment["SAMERUN_CACHE"])
    monkeypatch.delenv("CONTAINER_HOST", raising=False)
    # More than one piece of TLS goes in each direction.
    greeters.write("data", os.urandom(2**20))
    check = 'inputs = "data"\ncommand = ["cp", "data", "/out"]\noutputs = "data"'
    greeters.plan(GREETERS, f'[checks.c]\nsnapshots = ["new"]\n{check}')
    greeters.environment |= {
        "SAMERUN_RUNTIME": "",
        "DOCKER_HOST": f"unix://{tmp_path}/nothing",
        "DOCKER_CONFIG": str(tmp_path / "docker"),
        "XDG_RUNTIME_DIR": "",
        "HOME": str(tmp_path),
        "PATH": str(tmp_path / "bin"),
    }
    return greeters


def run(project, *arguments, command=("release",), **options):
    """The runtime that was used, and what samerun said."""
    done = project.samerun(*command, "--json", *arguments, **options)
    cell = done.cells["c/new/3.11"]
    assert project.result(cell, "out/data").read_bytes() == (project.folder / "data").read_bytes()
    return json.loads(project.result(cell, "run.json").read_text())["runtime"], done.err


def docker(project, *arguments):
    command = [shutil.which("docker"), *arguments]
    return subprocess.run(command, env=os.environ | project.environment, capture_output=True)


@pytest.mark.container
@pytest.mark.docker
def test_run_takes_the_fastest_runtime_and_what_signs_takes_the_strongest(user):
    del user.environment["DOCKER_HOST"]
    used, said = run(user, command=RUN)
    assert used.startswith("bubblewrap ") and "instead" not in said
    assert run(user)[0].startswith("docker ")
    rerun = ("rerun", "dist/greetings.zip", "--trust", public_key(user))
    assert run(user, command=rerun)[0].startswith("docker ")


@pytest.mark.container
@pytest.mark.docker
def test_run_takes_an_engine_where_bubblewrap_is_forbidden(user):
    del user.environment["DOCKER_HOST"]
    used, said = run(user, command=RUN, within=host_with("--unshare-user", "--disable-userns"))
    assert used.startswith("docker ") and "instead" not in said


@pytest.mark.container
@pytest.mark.docker
def test_a_bubblewrap_that_cannot_run_a_cell_gives_way_to_an_engine(user, tmp_path):
    (tmp_path / "usr/bin").mkdir(parents=True)
    (tmp_path / "usr/bin/bwrap").write_text(BROKEN_BWRAP)
    (tmp_path / "usr/bin/bwrap").chmod(0o755)
    user.environment["PATH"] = str(tmp_path / "usr/bin")
    alone = user.samerun(*RUN, status=2).err
    assert "could not run a container" in alone and "no room for you" in alone
    del user.environment["DOCKER_HOST"]
    used, said = run(user, command=RUN)
    assert used.startswith("docker ") and "no room for you. Using Docker instead" in said


@pytest.mark.container
def test_podman_is_found_without_a_service(user, podman):
    user.environment["PATH"] = f"{podman.parent}:{os.environ['PATH']}"
    used, said = run(user)
    assert used.startswith("podman ") and NO_DOCKER in said and "Using Podman instead" in said
    # With its images in the home folder, as without root, it would show a cell the user's name.
    assert run(user, env={"HOME": podman.parent.parent})[0].startswith("bubblewrap ")


@pytest.mark.container
def test_podman_behind_dockers_variable_is_used_as_podman(user, podman, tmp_path_factory):
    socket = tmp_path_factory.mktemp("p") / "s"
    with subprocess.Popen([podman, "system", "service", "--time=0", f"unix://{socket}"]) as service:
        try:
            user.environment["DOCKER_HOST"] = f"unix://{socket}"
            while docker(user, "version").returncode:
                assert service.poll() is None
            for arguments in ([], ["--runtime", "podman"]):
                assert run(user, *arguments)[0].startswith("podman ")
        finally:
            service.terminate()


@pytest.mark.container
def test_a_podman_that_would_show_a_folder_of_the_host_is_not_used(user, podman, tmp_path):
    (tmp_path / "more.conf").write_text(f'[containers]\nvolumes = ["{user.folder}:/home/me"]')
    user.environment["PATH"] = f"{podman.parent}:{os.environ['PATH']}"
    used, said = run(user, env={"CONTAINERS_CONF_OVERRIDE": tmp_path / "more.conf"})
    assert used.startswith("bubblewrap ") and "mounts a folder of the host at /home/me" in said


@pytest.mark.container
def test_bubblewrap_is_fetched_when_there_is_neither_it_nor_an_engine(user):
    used, said = run(user)
    assert used == "bubblewrap 0.11.1" and NO_DOCKER in said and "which DOCKER_HOST names" in said


@pytest.mark.parametrize("name", ["docker", "podman"])
def test_a_missing_engine_says_what_to_do(user, name):
    said = user.samerun("run", "--fresh", "--runtime", name, status=2).err
    assert f"{name.capitalize()} could not be reached" in said and "--runtime bubblewrap" in said


def test_a_kernel_that_forbids_user_namespaces_says_what_to_do(user):
    strict = host_with("--unshare-user", "--disable-userns", "--uid", "1234")
    said = user.samerun("run", "--fresh", status=2, within=strict).err
    assert "user namespace" in said and "apparmor_restrict_unprivileged_userns=0" in said


@pytest.mark.container
@pytest.mark.docker
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"no-new-privileges"', b'"no-old-privileges"', "Docker could not create a container"),
        (b'"-I", "-S"', b'"-I", "-Y"', "could not run a container: the container ended early"),
    ],
)
def test_an_engine_that_cannot_run_a_cell_gives_way_unless_it_was_named(
    user, tmp_path_factory, old, new, cause
):
    socket = tmp_path_factory.mktemp("p") / "s"
    with EngineProxy(socket, edit=lambda request: request.replace(old, new)) as proxy:
        user.environment["DOCKER_HOST"] = proxy.address
        used, said = run(user)
        assert used.startswith("bubblewrap ") and cause in said and "Using bubblewrap" in said
        named = user.samerun("run", "--fresh", "--runtime", "docker", status=2)
        assert "Using bubblewrap" not in named.text


@pytest.mark.container
@pytest.mark.docker
@pytest.mark.needs("openssl")
def test_tls_by_variables_and_by_context(user, tmp_path):
    keys, others = tmp_path / "keys", tmp_path / "others"
    mutual_tls(others)
    # These are for pip, and must not reach the connection to the engine.
    for_pip = {"REQUESTS_CA_BUNDLE": others / "ca.pem", "https_proxy": "http://127.0.0.1:9"}

    def works():
        ours = user.samerun("run", "--fresh", "--runtime", "docker", status=None, env=for_pip)
        assert (ours.status == 0) == (docker(user, "version").returncode == 0), ours.text
        return ours.status == 0 or ours.err

    with EngineProxy(tls=mutual_tls(keys)) as proxy:
        secured = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(keys)}
        user.environment |= secured | {"DOCKER_HOST": proxy.address}
        assert works() is True
        user.environment["DOCKER_CERT_PATH"] = str(others)
        assert "certificate verify failed" in works()

        user.environment |= {"DOCKER_HOST": "", "DOCKER_TLS_VERIFY": "", "DOCKER_CONTEXT": "far"}
        assert "The Docker context 'far' does not exist" in works()
        user.environment["DOCKER_CONTEXT"] = ""
        files = ",".join(f"{name}={keys}/{name}.pem" for name in ("ca", "cert", "key"))
        docker(user, "context", "create", "far", "--docker", f"host={proxy.address},{files}")
        docker(user, "context", "use", "far")
        assert works() is True
    assert "which the context 'far' names: Connection refused" in works()


@pytest.mark.container
@pytest.mark.docker
@pytest.mark.needs("ssh", "sshd", "ssh-keygen")
def test_an_engine_behind_ssh(user, tmp_path):
    with ssh_server(tmp_path / "ssh") as (address, programs):
        user.environment |= {"DOCKER_HOST": address}
        assert "`ssh` is not installed" in run(user)[1]
        user.environment["PATH"] = str(programs)
        assert docker(user, "version").returncode == 0
        assert run(user)[0].startswith("docker ")
        (tmp_path / "ssh/user.pub").write_text("")
        used, said = run(user)
        assert used.startswith("bubblewrap ") and "Permission denied" in said
