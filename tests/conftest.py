import functools
import gc
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from platformdirs import user_cache_path

from support.engines import install_podman
from support.index import LoopbackIndex
from support.project import GREETERS, Project
from support.provider import Provider
from support.wheels import make_greeters

pytest_plugins = ["support.bundles", "support.channel", "support.two_platforms", "support.ssh"]
pytest_plugins += ["hosts.engine_option"]

CACHE = Path(os.environ.get("SAMERUN_TEST_CACHE") or user_cache_path("samerun-tests"))

gc.set_threshold(50_000)  # most objects belong to modules and to collected tests, and stay
# A shell's `&` has Ctrl-C ignored, and the commands that tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out containers and slow tests")
    parser.addoption("--all", action="store_true", help="also run the tests marked `long`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    if config.getoption("--quick"):
        heavy = {"container", "docker", "needs", "slow"}
        items[:] = [item for item in items if heavy.isdisjoint(m.name for m in item.iter_markers())]


def pytest_collection_finish():
    gc.freeze()


@functools.cache
def _has(tool):
    if tool == "a Docker engine":
        return (
            _has("docker")
            and not subprocess.run(["docker", "info"], capture_output=True).returncode
        )
    return os.path.isfile(tool) if os.path.isabs(tool) else bool(shutil.which(tool))


def pytest_runtest_setup(item):
    """A missing tool skips its tests on a developer's machine, and fails them in CI."""
    tools = [tool for marker in item.iter_markers("needs") for tool in marker.args]
    for tool in tools + ["a Docker engine"] * bool(item.get_closest_marker("docker")):
        _require(tool)


def _require(tool):
    if not _has(tool):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {tool}")


ENGINES = [pytest.param("docker", marks=pytest.mark.docker), "podman"]


@pytest.fixture(params=["bubblewrap", *ENGINES])
def runtime(request):
    """The name of each runtime in turn."""
    return _made_ready(request)


@pytest.fixture(params=ENGINES)
def engine(request):
    """The name of each runtime but bubblewrap."""
    return _made_ready(request)


def _made_ready(request):
    if request.param == "podman":
        _require("podman")
        if not request.config.getoption("--engine"):
            request.getfixturevalue("podman")
    return request.param


@pytest.fixture
def podman(shared_folder, monkeypatch):
    """The path of a `podman` with images of its own, which is also the first on PATH."""
    _require("podman")
    with FileLock(shared_folder / "podman.lock"):
        if not (saved := shared_folder / "podman").exists():
            saved.symlink_to(install_podman(CACHE / "podman-home"))
    monkeypatch.setenv("PATH", f"{saved.resolve().parent}:{os.environ['PATH']}")
    return saved.resolve()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for the whole test run, also under pytest-xdist."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def make_project(shared_folder, pytestconfig):
    """Projects share one cache, which outlives the test run so that images are built once."""

    def make(folder):
        environment = {
            "SAMERUN_CACHE": str(CACHE),
            "SAMERUN_CACHE_LIMIT": "50GB",  # or the images of one test would evict another's
            "PYTHONDONTWRITEBYTECODE": "",  # or every command would compile samerun again
            "SAMERUN_RUNTIME": pytestconfig.getoption("--engine") or "bubblewrap",
            "XDG_DATA_HOME": str(folder.parent / f"{folder.name}-data"),
            "PIP_FIND_LINKS": str(shared_folder / "wheels"),
        }
        if pytestconfig.getoption("--quick"):  # so that a test without its mark fails
            environment |= {"SAMERUN_RUNTIME": "docker", "DOCKER_HOST": "unix:///no-container"}
        return Project(folder, environment)

    with FileLock(shared_folder / "wheels.lock"):
        if not (shared_folder / "wheels").exists():
            make_greeters(shared_folder / "wheels")
            # Results are kept by path, and pytest's temporary paths can come round again.
            shutil.rmtree(CACHE / "results", ignore_errors=True)
    return make


@pytest.fixture
def project(make_project, tmp_path):
    """An empty folder. pip's settings lead to the greeter wheels, besides the usual index."""
    return make_project(tmp_path / "project")


@pytest.fixture(scope="session")
def make_greeters_project(make_project, shared_folder):
    template = shared_folder / "greeters"
    with FileLock(shared_folder / "greeters.lock"):
        if not (template / "samerun.lock").exists():
            first = make_project(template)
            first.plan(GREETERS, '[checks.any]\ncommand = ["true"]')
            first.samerun("lock")
    return lambda folder: make_project(shutil.copytree(template, folder, dirs_exist_ok=True))


@pytest.fixture
def greeters(make_greeters_project, tmp_path):
    """A project with the locks of GREETERS. Write `greeters.plan(GREETERS, checks)`."""
    return make_greeters_project(tmp_path / "project")


@pytest.fixture
def index(project, tmp_path):
    """An empty index on loopback, which becomes the only one that `project` knows."""
    with LoopbackIndex(tmp_path / "index") as served:
        project.environment |= {
            "PIP_INDEX_URL": served.url,
            "PIP_EXTRA_INDEX_URL": "",
            "PIP_FIND_LINKS": "",
        }
        yield served


@pytest.fixture
def provider():
    with Provider() as serving:
        yield serving
