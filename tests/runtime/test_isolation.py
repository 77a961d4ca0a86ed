"""One suite for all runtimes: what a cell can and cannot do."""

import os
import re
import socket

import pytest

from samerun import api
from samerun.runtime.bubblewrap import Bubblewrap
from support.project import GREETERS
from support.small_projects import rerun

PROBES = """
import errno, getpass, multiprocessing, os, socket, subprocess, sys, tempfile
import pytest

def test_there_is_no_route():
    assert open("/proc/net/route").read().splitlines()[1:] == []

def test_a_listener_on_the_hosts_loopback_is_out_of_reach():
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(os.environ["HOST_PORT"])), timeout=5)

def test_its_own_loopback_works():
    with socket.create_server(("localhost", 0)) as server:
        socket.create_connection(server.getsockname()).close()

def test_no_host_file_is_there():
    assert not os.path.exists(os.environ["HOST_FILE"])
    assert sorted(os.listdir("/src")) in (["test_probes.py"], ["__pycache__", "test_probes.py"])

def test_no_host_variable_is_there():
    assert "HOST_SECRET" not in os.environ
    for pid in filter(str.isdigit, os.listdir("/proc")):
        assert b"HOST_SECRET" not in open(f"/proc/{pid}/environ", "rb").read()

def test_the_root_is_mounted_read_only():
    assert os.statvfs("/").f_flag & os.ST_RDONLY
    assert os.statvfs(os.path.dirname(pytest.__file__)).f_flag & os.ST_RDONLY

def test_the_user_has_no_privileges():
    assert (os.getuid(), os.getgid(), getpass.getuser()) == (1000, 1000, "cell")
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    assert (int(status["CapEff"], 16), int(status["NoNewPrivs"])) == (0, 1)
    assert os.stat("/dev/null").st_uid != os.getuid()

def test_a_script_runs_from_the_temporary_folder():
    script = os.path.join(tempfile.mkdtemp(), "script")
    with open(script, "w") as file:
        file.write("#!/bin/sh\\necho ran")
    os.chmod(script, 0o755)
    assert subprocess.check_output([script]) == b"ran\\n"

@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_works(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]

def test_the_snapshot_is_installed_with_its_script():
    script = os.path.join(os.path.dirname(sys.executable), "greet")
    assert subprocess.check_output([script], env={}) == b"Hello you\\n"

def test_the_standard_library_is_whole():
    import bz2, ctypes, curses, lzma, readline, sqlite3, ssl, uuid, zoneinfo
    assert ssl.create_default_context().get_ca_certs()
    assert zoneinfo.ZoneInfo("Europe/Paris").key == "Europe/Paris"
"""

pytestmark = pytest.mark.container


def test_a_cell_is_cut_off_from_the_host_and_still_useful(greeters, runtime, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("only for the host")
    greeters.write("test_probes.py", PROBES)
    greeters.write("not-an-input.txt", "stays outside")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        greeters.plan(
            GREETERS,
            f"""
            [checks.probes]
            snapshots = ["new"]
            inputs = ["test_probes.py"]
            pytest = ["test_probes.py"]
            env = {{ HOST_PORT = "{listener.getsockname()[1]}", HOST_FILE = "{secret}" }}
            """,
        )
        done = greeters.samerun(
            "run",
            "--json",
            "--fresh",
            "--runtime",
            runtime,
            env={"HOST_SECRET": "1", "ftp_proxy": "HOST_SECRET"},
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert list(done.cells["probes/new/3.11"]["tests"].values()) == ["passed"] * 12


def test_a_bundle_from_bubblewrap_reruns_the_same_on_an_engine(greeters, engine):
    looking = "env; uname -n; id; umask; ls -A / /sys; cat /etc/{hosts,passwd,group}"
    looking += "; grep '^[^#]' /etc/resolv.conf"  # a newer Docker adds comments
    greeters.plan(
        GREETERS,
        f"""
        [checks.self]
        snapshots = ["new"]
        command = ["sh", "-c", "({looking}) > /out/self"]
        outputs = ["self"]
        """,
    )
    (cell,) = greeters.samerun("release", "--json", "--runtime", "bubblewrap").cells.values()
    assert "localhost\nuid=1000(cell)" in greeters.result(cell, "out/self").read_text()
    done = rerun(greeters, greeters, "--json", "--runtime", engine, name="greetings")
    (again,) = done.cells.values()
    assert f'"runtime": "{engine} ' in greeters.result(again, "run.json").read_text()
    assert again["verdict_digest"] == cell["verdict_digest"]


@pytest.mark.parametrize("runtime", ["bubblewrap"])
@pytest.mark.parametrize("kernel", ["usual", "without overlayfs"])
def test_a_cell_cannot_read_the_caches_path(greeters, runtime, kernel, monkeypatch):
    cache = greeters.environment["SAMERUN_CACHE"]
    greeters.plan(GREETERS, '[checks.c]\ncommand = ["cat", "/proc/self/mountinfo", "/proc/1/maps"]')
    for name, value in (greeters.environment | {"SAMERUN_RUNTIME": runtime}).items():
        monkeypatch.setenv(name, value)
    if kernel != "usual":
        monkeypatch.setattr(Bubblewrap, "stacks_layers", False)
    results = api.run(greeters.folder / "samerun.toml", reuse=api.ReusePolicy(fresh=True))
    log = (results.folders[results.cells[0].cell] / "log.txt").read_text()
    assert " /proc " in log and os.path.basename(cache) not in log and "roots" not in log
    copies = re.findall(r"/samerun-\w+/root", log)
    assert bool(copies) == (kernel != "usual")
    assert not any(os.path.exists(f"/var/tmp{copy}") for copy in copies)


# Each stops by itself, far past its limit, in case the guard does not.
HOGS = {
    "memory_mib": ("memory_mib = 64", "import time; held = b'x' * 300 * 2**20; time.sleep(30)"),
    "processes": (
        "processes = 20",
        "import os, time\n" + "try: os.fork()\nexcept OSError: pass\n" * 8 + "time.sleep(30)",
    ),
    "log_mib": ("log_mib = 1", "for _ in range(10**5): print('x' * 999)"),
    "disk_mib": ("disk_mib = 8", "open('/tmp/f', 'wb').write(b'x' * 99 * 2**20)"),
    "sparse": ("disk_mib = 8", "open('/out/f', 'wb').truncate(2**33)"),
}


def test_a_greedy_cell_is_an_error_and_harms_no_other(greeters, runtime):
    checks = [
        f'[checks.{name}]\nsnapshots = ["new"]\n{limit}\ncommand = ["python", "-c", """{code}"""]'
        for name, (limit, code) in HOGS.items()
    ]
    greeters.plan(GREETERS, *checks, '[checks.modest]\nsnapshots = ["new"]\ncommand = ["true"]')
    cells = greeters.samerun("run", "--json", "--fresh", "--runtime", runtime, status=2).cells
    for name, (limit, _) in HOGS.items():
        assert f"`{limit.split()[0]}`" in cells[f"{name}/new/3.11"]["error"]
    assert greeters.result(cells["log_mib/new/3.11"], "log.txt").stat().st_size == 2**20
    assert cells["modest/new/3.11"]["status"] == "as-expected"


def test_a_process_left_running_does_not_hold_the_cell(greeters, runtime):
    greeters.plan(
        GREETERS, '[checks.c]\ntimeout = 60\ncommand = ["sh", "-c", "sleep 600 & exit 0"]'
    )
    cells = greeters.samerun("run", "--json", "--fresh", "--runtime", runtime).cells
    assert cells["c/new/3.11"]["tests"] == {"command": "passed"}
