"""pytest's option `--engine`, which runs the container tests on an engine that it starts."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption(
        "--engine",
        choices=["docker", "podman"],
        help="run only the container tests, on a Docker with the containerd store and no shared "
        "folders, or on a rootless Podman. It needs root and Debian",
    )


def pytest_configure(config):
    """Start the engine. pytest-xdist's workers start later, and inherit its address."""
    if not (name := config.getoption("--engine")) or hasattr(config, "workerinput"):
        return
    from hosts.own_docker import own_docker
    from hosts.own_podman import own_podman

    stack = ExitStack()
    config.add_cleanup(stack.close)
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="samerun-", dir="/var/tmp"))
    start = own_docker if name == "docker" else own_podman
    engine = stack.enter_context(start(Path(folder)))
    for variable in ("DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "CONTAINER_CONNECTION"):
        os.environ.pop(variable, None)
    if name == "docker":
        os.environ["DOCKER_HOST"] = engine.address
    else:
        os.environ["CONTAINER_HOST"] = engine.address
        os.environ["DOCKER_HOST"] = f"unix://{folder}/no-docker"


def pytest_collection_modifyitems(config, items):
    if name := config.getoption("--engine"):
        items[:] = [item for item in items if _runs_on(item, name)]


def _runs_on(item, engine):
    """Whether the test starts containers, and names no other runtime for them."""
    if item.get_closest_marker("docker"):
        return engine == "docker"
    if "podman" in item.fixturenames:  # it changes the settings of a Podman of its own
        return False
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    named = parameters.get("runtime") or parameters.get("engine") or engine
    return named == engine and bool(item.get_closest_marker("container"))
