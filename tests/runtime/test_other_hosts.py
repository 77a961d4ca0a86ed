"""How an engine is found on macOS and Windows. The host is faked, and so is the engine."""

import json
import os
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from samerun.host import engines
from samerun.runtime.choose import RuntimeChoice
from samerun.runtime.endpoints import endpoints
from samerun.runtime.protocol import RuntimeName, RuntimeUnavailable
from samerun.store.cache import open_cache
from support.engines import described_engine, ssh_server
from support.processes import running, wait_until

SETTINGS = ("DOCKER_", "CONTAINER_", "PODMAN_", "COLIMA_", "XDG_", "SAMERUN_RUNTIME")
COLIMA = ".colima/default/docker.sock"


class Laptop:
    """A host with an empty home folder, whose only programs are those in `home/bin`."""

    def __init__(self, stack, monkeypatch):
        self._stack, self._monkeypatch = stack, monkeypatch
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.notes = []
        for name in [name for name in os.environ if name.startswith(SETTINGS)]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("SAMERUN_CACHE", str(self.home / "cache"))
        monkeypatch.setattr(engines, "SYSTEM_SOCKET", f"{self.home}/system.sock")
        self._cache = stack.enter_context(open_cache(rehash=False))

    def serve(self, path, **claims):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        self._stack.enter_context(described_engine(self.home / path, **claims))

    def choose(self, name=None, system="darwin"):
        host = self._stack.enter_context(self._monkeypatch.context())
        host.setenv("PATH", str(self.home / "bin"))
        host.setattr(sys, "platform", system)
        choice = RuntimeChoice(name, self._cache, pytest.fail, self.notes.append, fastest=True)
        return self._stack.enter_context(closing(choice))

    def failure(self, name=None):
        with pytest.raises(RuntimeUnavailable) as raised:
            self.choose(name)()
        return raised.value

    def install_podman(self, forwarded, state="running", program="podman"):
        """A `podman` that answers `machine inspect`."""
        machines = json.dumps([{"Name": "vm", "State": state, "ConnectionInfo": forwarded}])
        (self.home / "bin").mkdir()
        (self.home / "bin" / program).write_text(f"#!/bin/sh\nprintf %s '{machines}'\n")
        (self.home / "bin" / program).chmod(0o755)


@pytest.fixture
def laptop(monkeypatch):
    import samerun.runtime.engine  # noqa: F401 (its libraries must see the real host)

    with ExitStack() as stack:
        yield Laptop(stack, monkeypatch)


@pytest.mark.parametrize(
    "socket",
    [
        "system.sock",
        ".docker/run/docker.sock",
        ".orbstack/run/docker.sock",
        ".rd/docker.sock",
        COLIMA,
        ".config/colima/default/docker.sock",
    ],
)
def test_an_engine_is_found_at_its_products_socket(laptop, socket):
    laptop.serve(socket)
    assert laptop.choose()().name == "docker" and not laptop.notes


def test_a_socket_that_a_stopped_engine_left_is_passed_over(laptop):
    with described_engine(laptop.home / "system.sock", Version="1"):
        pass
    laptop.serve(COLIMA, Version="2")
    assert laptop.choose()().description == "docker 2" and not laptop.notes


@pytest.mark.parametrize(("cores", "mib", "jobs"), [(61, 2**17, 61), (61, 1950, 2)])
def test_the_platform_and_the_jobs_are_those_of_the_virtual_machine(laptop, cores, mib, jobs):
    laptop.serve(COLIMA, Arch="arm64", NCPU=cores, MemTotal=mib * 2**20)
    choice = laptop.choose()
    assert (choice.platform, choice.default_jobs()) == ("linux-aarch64", jobs)


def test_podmans_machine_is_asked_for_its_socket(laptop):
    laptop.serve("api.sock", Components=[{"Name": "Podman Engine"}])
    laptop.install_podman({"PodmanSocket": {"Path": f"{laptop.home}/api.sock"}, "PodmanPipe": None})
    assert laptop.choose()().name == "podman"


def test_podmans_machine_on_windows_is_asked_for_its_pipe(laptop):
    laptop.install_podman({"PodmanPipe": {"Path": r"\\.\pipe\podman-vm"}}, program="podman.exe")
    laptop.choose(system="win32")
    assert [found.address for found in endpoints(RuntimeName.PODMAN)] == [
        "npipe:////./pipe/podman-vm"
    ]


def test_a_stopped_machine_is_named(laptop):
    laptop.install_podman({"PodmanSocket": {"Path": f"{laptop.home}/api.sock"}}, "stopped")
    assert "`podman machine start vm`" in laptop.failure().next_step


@pytest.mark.parametrize("name", [None, *RuntimeName])
def test_without_an_engine_it_says_what_to_install(laptop, name):
    step = laptop.failure(name).next_step
    assert "brew install" in step and "bubblewrap" not in step


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("DOCKER_HOST", "unix://{home}/stopped.sock", "which DOCKER_HOST names"),
        ("DOCKER_HOST", "npipe:////./pipe/docker_engine", "only on Windows"),
        ("DOCKER_HOST", "ssh://localhost", "`ssh` is not installed"),
        ("DOCKER_CONTEXT", "gone", "'gone' does not exist"),
        ("CONTAINER_CONNECTION", "gone", "'gone' does not exist"),
    ],
)
def test_a_wrong_setting_is_named(laptop, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value.format(home=laptop.home))
    error = laptop.failure()
    assert cause in error.problem and "bubblewrap" not in error.problem + error.next_step


def test_an_engine_that_refuses_is_not_taken_for_none(laptop):
    laptop.serve(".docker/run/docker.sock", status=503, message="Docker Desktop is paused")
    assert "Docker Desktop is paused" in laptop.failure().problem


def test_an_engine_for_windows_containers_is_refused(laptop):
    laptop.serve("system.sock", Os="windows")
    assert "Switch to Linux containers" in laptop.failure().next_step


@pytest.mark.needs("docker", "ssh", "sshd", "ssh-keygen")
def test_an_engine_behind_ssh_is_reached_and_no_ssh_stays(laptop, monkeypatch):
    laptop.serve("far.sock", NCPU=61, MemTotal=2**40)
    with ssh_server(laptop.home / "ssh") as (address, programs):
        (laptop.home / "bin").symlink_to(programs)
        monkeypatch.setenv("DOCKER_HOST", f"{address}{laptop.home}/far.sock")
        choice = laptop.choose()
        assert choice.default_jobs() == 61 and running(f"{laptop.home}/ssh/user")
        choice.close()
        wait_until(lambda: not running(f"{laptop.home}/ssh/user"), 30)
