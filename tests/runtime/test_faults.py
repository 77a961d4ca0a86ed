"""Each fault ends in a clear error or a recovery, and the next run gives the same verdict bytes."""

import os
import signal
import subprocess
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from support.engines import EngineProxy
from support.processes import running, wait_until
from support.small_projects import ANY_CHECK, HEAD, HERE, commit, pyproject
from support.surroundings import host_with
from support.wheels import make_greeters, make_wheel

PLAN = """
name = "faults"
python = "3.11"
requirements = ["helper"]
[snapshots.new]
pypi = "greeter==2.0"
[checks.c]
command = [
  "sh", "-c", "greet > /out/said; head -c 64M /dev/zero > /out/big; sleep {pause}; :", "{marker}",
]
outputs = ["said", "big"]
"""

pytestmark = pytest.mark.container


class Story:
    """A small project, whose verdict is known from an undisturbed run on the shared cache."""

    def __init__(self, project, cache):
        self.project = project
        self.cache = cache
        self.marker = uuid.uuid4().hex

    def begin(self, pause=0, own_cache=True):
        self.project.plan(PLAN.format(pause=pause, marker=self.marker))
        self.verdict = self.digest()
        if own_cache:
            self.project.environment["SAMERUN_CACHE"] = str(self.cache)

    def digest(self):
        return self.project.samerun("run", "--json", "--fresh").cells["c/new/3.11"][
            "verdict_digest"
        ]

    def recovers(self):
        assert self.digest() == self.verdict

    def cell_runs(self):
        return running(self.marker)


@pytest.fixture
def story(project, index, tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", project.environment["SAMERUN_CACHE"])
    make_greeters(index.folder)
    make_wheel(index.folder, "helper", "1")
    return Story(project, tmp_path / "cache")


@pytest.mark.long
def test_sigkill_at_every_stage(story, index):
    story.begin(pause=1)
    project, held, released = story.project, threading.Event(), threading.Event()

    def stall_a_download(handler):
        if not handler.path.endswith(".whl") or released.is_set():
            return False
        handler.send_response(200)
        handler.send_header("Content-Length", "500")
        handler.end_headers()
        handler.wfile.write(b"PK")
        held.set()
        return released.wait(120)

    def writes_bundle(pid):
        with suppress(OSError):
            return any("/dist/" in os.readlink(file) for file in Path(f"/proc/{pid}/fd").iterdir())

    def spools_much(pid):
        with suppress(FileNotFoundError):
            return any(f.stat().st_size > 2**24 for f in story.cache.glob("scratch/*/spool-*"))

    index.interfere = stall_a_download
    locks = {path: path.read_bytes() for path in project.folder.glob("samerun.lock/*/*.lock.json")}
    stages = [
        (["lock", "--update"], lambda pid: held.is_set()),
        (["release"], lambda pid: held.is_set()),
        (["release"], spools_much),
        (["release"], lambda pid: list(story.cache.glob("scratch/*/tmp*/usr"))),
        (["release"], lambda pid: story.cell_runs()),
        (["release"], writes_bundle),
    ]
    for number, (command, reached) in enumerate(stages):
        held.clear()
        if number == 2:
            released.set()
        with project.start(*command) as process:
            wait_until(lambda: reached(process.pid) or process.poll() is not None)  # noqa: B023
            assert process.poll() is None, (number, process.communicate())
            process.kill()
        wait_until(lambda: not story.cell_runs())
        assert {path: path.read_bytes() for path in locks} == locks
        assert list(project.folder.glob("dist/*")) == []

    released_now = project.samerun("release", "--json")
    assert released_now.cells["c/new/3.11"]["verdict_digest"] == story.verdict
    assert list(story.cache.glob("scratch/*")) == []


def test_a_container_that_waits_for_a_failing_build_is_removed(project, runtime):
    marker = uuid.uuid4().hex
    backend = pyproject("shop", ["flit_core"], "flit_core.buildapi")
    commit(project, {"pyproject.toml": backend, "README.md": "", "shop.py": ""})
    project.plan(HEAD, HERE, ANY_CHECK)
    project.samerun("lock")
    slow = f"import subprocess; subprocess.run(['sh', '-c', 'sleep 3; false', '{marker}'], check=1)"
    project.write("backend.py", slow)
    own = backend.replace('"flit_core.buildapi"', '"backend"\nbackend-path = ["."]')
    project.write("pyproject.toml", own)
    project.write("shop.py", f"# {marker}")
    # An odd limit tells the cell's container from any other test's.
    project.plan(HEAD, HERE, ANY_CHECK, "disk_mib = 4001")

    def waiting():
        found = []
        for mounts in Path("/proc").glob("[0-9]*/mounts"):
            with suppress(OSError):
                found += [mounts] * (f"size={(4001 + 256) * 1024}k" in mounts.read_text())
        return found

    with project.start("run", "--runtime", runtime) as process:
        wait_until(lambda: running(marker) and waiting())
        assert "Could not build the wheel" in process.communicate()[1]
    wait_until(lambda: not waiting(), 30)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_ending_samerun_leaves_no_container_or_process(story, runtime, ending):
    story.project.plan(PLAN.format(pause=600, marker=story.marker))

    def listed():
        if runtime == "bubblewrap":
            return False
        listing = [runtime, "ps", "--all", "--quiet", "--no-trunc"]
        return any(name in mounts for name in subprocess.check_output(listing, text=True).split())

    with story.project.start("run", "--runtime", runtime) as process:
        (pid, *_) = wait_until(story.cell_runs)
        mounts = Path(f"/proc/{pid}/mountinfo").read_text()  # they hold the container's id
        was_listed = listed()
        process.send_signal(ending)
        said = process.communicate()[1]
    assert was_listed or runtime == "bubblewrap"
    assert process.returncode == (-ending if ending == signal.SIGKILL else 130)
    assert "Traceback" not in said
    wait_until(lambda: not story.cell_runs(), 30)
    wait_until(lambda: not listed(), 30)


@pytest.mark.parametrize("full", ["cache", "dist"])
@pytest.mark.long
def test_a_full_disk(story, full):
    story.begin(own_cache=full == "cache")
    folder = story.cache if full == "cache" else story.project.folder / "dist"
    folder.mkdir()
    tiny = host_with("--size", str(2**25 if full == "cache" else 2**16), "--tmpfs", folder)
    listed = ["sh", "-c", f'"$@"; status=$?; ls -A {story.project.folder}/dist; exit $status', "sh"]
    done = story.project.samerun("release", status=2, within=[*tiny, *listed])
    assert "No space left on device" in done.err and "Free some space" in done.err
    assert f"The disk that is mounted at {folder} is full" in done.err
    assert ("cache --prune" in done.err) == (full == "cache")
    assert "partial" not in done.out and ".zip" not in done.out
    story.recovers()


@pytest.mark.long
def test_two_runs_share_an_empty_cache_and_damaged_entries_are_made_again(story):
    story.begin()
    both = [story.project.start("run", "--json", "--fresh") for _ in range(2)]
    assert all(story.verdict in process.communicate()[0] for process in both)

    def edit_unseen(file, old, new):
        before = file.stat()
        file.write_bytes(file.read_bytes().replace(old, new))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    blobs = [file for file in story.cache.glob("blobs/*") if not file.suffix]
    greetings = [
        file
        for file in blobs
        if file.stat().st_size < 2**20 and b"Hello {name}" in file.read_bytes()
    ]
    assert len(greetings) >= 3  # the wheel, its tree, and its installed files
    for file in greetings:
        edit_unseen(file, b"Hello", b"Hullo")
    for file in story.cache.glob("roots/*/usr/lib/python3.11/__pycache__/os.*.pyc"):
        edit_unseen(file, b"environ", b"unviron")
    story.recovers()

    for file in (max(blobs, key=os.path.getsize), *story.cache.glob("trees/*")):
        os.truncate(file, file.stat().st_size // 2)
    story.recovers()


@pytest.mark.docker
def test_a_docker_engine_that_goes_away(story, tmp_path_factory):
    story.project.environment["SAMERUN_RUNTIME"] = "docker"
    story.begin(pause=2, own_cache=False)
    address = tmp_path_factory.mktemp("p") / "s"
    proxy = EngineProxy(address)
    with story.project.start("run", "--fresh", env={"DOCKER_HOST": f"unix://{address}"}) as process:
        wait_until(story.cell_runs)
        proxy.cut()
        said = "".join(process.communicate())
    assert process.returncode == 2
    assert "the Docker engine went away" in said and "Traceback" not in said
    wait_until(lambda: not story.cell_runs(), 30)
    story.recovers()
