"""The platform, cores and memory are the engine's, and other platforms run under its emulation."""

import json
import subprocess
from contextlib import ExitStack, closing

import pytest

from samerun.fetch.archives import Archives
from samerun.host.processor import host_platform, usable_cores
from samerun.runtime import emulation
from samerun.runtime.choose import RuntimeChoice
from samerun.runtime.protocol import RuntimeName, RuntimeUnavailable
from samerun.store.cache import open_cache
from support.engines import EngineProxy
from support.project import GREETERS

HERE = host_platform()
OTHER, OTHER_ARCH = ("linux-aarch64", "arm64") if HERE == "linux-64" else ("linux-64", "amd64")
CHECK = '[checks.c]\nsnapshots = ["new"]\ncommand = ["true"]'


@pytest.fixture
def choose(project, monkeypatch):
    """Makes a `RuntimeChoice`, for a user whose Podman is nowhere."""
    monkeypatch.setenv("SAMERUN_CACHE", project.environment["SAMERUN_CACHE"])
    monkeypatch.delenv("SAMERUN_RUNTIME", raising=False)
    with ExitStack() as stack:
        cache = stack.enter_context(open_cache(rehash=False))

        def make(name=None, fastest=False):
            choice = RuntimeChoice(name, cache, Archives(cache).file, print, fastest)
            return stack.enter_context(closing(choice))

        yield make


@pytest.fixture
def claiming(tmp_path_factory, monkeypatch):
    """Puts an engine at DOCKER_HOST that describes itself with other values."""
    with ExitStack() as stack:

        def start(edit=lambda request: request, **claims):
            path = tmp_path_factory.mktemp("p") / "s"
            proxy = stack.enter_context(EngineProxy(path, edit=edit, claims=claims))
            monkeypatch.setenv("DOCKER_HOST", proxy.address)
            return proxy

        yield start


def test_with_default_settings_on_linux_no_runtime_is_looked_for(choose, monkeypatch, tmp_path):
    for variable in ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr(RuntimeChoice, "_choose", lambda _: pytest.fail("it looked for one"))
    for name in (None, *RuntimeName):
        choice = choose(name)
        assert (choice.platform, choice.default_jobs()) == (HERE, usable_cores())


def test_without_an_engine_the_platform_is_the_hosts(choose, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/nothing")
    choice = choose(RuntimeName.DOCKER)
    assert (choice.platform, choice.default_jobs()) == (HERE, usable_cores())
    with pytest.raises(RuntimeUnavailable, match="could not be reached"):
        choice()


@pytest.mark.container
@pytest.mark.docker
def test_the_platform_is_that_of_the_runtime_that_is_used(choose, claiming):
    claiming(Arch=OTHER_ARCH)
    assert choose().platform == choose(RuntimeName.DOCKER).platform == OTHER
    assert choose(fastest=True).platform == choose(RuntimeName.BUBBLEWRAP).platform == HERE


@pytest.mark.container
@pytest.mark.docker
def test_no_runtime_gives_way_to_one_of_another_platform(choose, claiming, monkeypatch, tmp_path):
    monkeypatch.setenv("CONTAINER_HOST", f"unix://{tmp_path}/nothing")
    claiming(Arch=OTHER_ARCH)
    for fastest, platform in ((False, OTHER), (True, HERE)):
        choice = choose(fastest=fastest)
        first = choice()
        with pytest.raises(RuntimeUnavailable, match="It broke"):
            choice.replace(first, RuntimeUnavailable("It broke.", "Mend it."))
        assert (choice(), choice.platform) == (first, platform)


@pytest.mark.docker
@pytest.mark.parametrize(("cores", "mib", "jobs"), [(7, 900, 1), (7, 1950, 2), (3, 7900, 3)])
def test_the_default_jobs_fit_the_engines_machine(choose, claiming, cores, mib, jobs):
    claiming(NCPU=cores, MemTotal=mib * 2**20)
    assert choose().default_jobs() == jobs


@pytest.mark.container
@pytest.mark.docker
def test_cells_run_under_emulation_and_the_runtime_says_so(choose, claiming):
    """An engine that claims the other platform runs this machine's programs, as if emulated."""
    requests = []
    claiming(lambda request: requests.append(request[:200]) or request, Arch=OTHER_ARCH)
    choice = choose()
    assert choice.emulates(HERE) and not choice.emulates(OTHER)
    assert any(b"/containers/create?platform=linux" in request for request in requests)
    assert choice.platform == OTHER and "emulating" not in choice().description
    choice.use_platform(HERE)
    assert choice.platform == HERE and not choice.is_on_trial(choice())
    assert choice().description.endswith(f", emulating {HERE} on {OTHER}")


@pytest.mark.container
def test_a_runtime_without_emulation_is_found_out(choose, runtime, tmp_path):
    (program := tmp_path / "other").write_bytes(emulation.greeter_program(OTHER))
    program.chmod(0o755)
    try:
        subprocess.run([program])
    except OSError:
        pass
    else:
        pytest.skip(f"this machine emulates {OTHER}")
    choice = choose(RuntimeName(runtime))
    assert not choice.emulates(OTHER)
    cause = "does not emulate" if runtime == "bubblewrap" else "(?i)exec format error"
    with pytest.raises(RuntimeUnavailable, match=cause):
        choice.use_platform(OTHER)
    assert choice.platform == HERE


def test_the_probe_is_a_program(tmp_path):
    (program := tmp_path / "greet").write_bytes(emulation.greeter_program(HERE))
    program.chmod(0o755)
    assert subprocess.check_output([program]) == emulation.GREETING


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "qemu"), [("linux-64", "x86_64"), ("linux-aarch64", "aarch64")]
)
def test_the_probe_runs_under_qemu(tmp_path, platform, qemu):
    from hosts.debian_root import debian_root

    emulator = debian_root("qemu-user", ["qemu-user"]) / f"usr/bin/qemu-{qemu}"
    (program := tmp_path / "greet").write_bytes(emulation.greeter_program(platform))
    program.chmod(0o755)
    assert subprocess.check_output([emulator, program]) == emulation.GREETING


@pytest.mark.container
@pytest.mark.docker
def test_a_killed_cell_is_explained_by_the_engines_memory(greeters, claiming):
    greeters.plan(GREETERS, CHECK.replace('["true"]', '["sh", "-c", "kill -9 $$"]'))
    greeters.environment["SAMERUN_RUNTIME"] = "docker"
    claiming(MemTotal=2000 * 2**20)
    done = greeters.samerun("run", "--json", status=None)
    assert "signal 9" in json.dumps(done.json) and "has 2,000 MiB of memory" in done.err
    assert (
        "MiB of memory"
        not in greeters.samerun("run", "--fresh", "--runtime=bubblewrap", status=None).err
    )
