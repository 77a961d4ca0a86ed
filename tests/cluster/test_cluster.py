import hashlib
import json
import signal
import socket
import subprocess
import uuid

import pytest

from samerun.cluster.address import require_tls_off_loopback
from samerun.errors import SamerunError
from support.agents import write_agent
from support.cluster import cluster
from support.processes import descends_from, running, wait_until
from support.project import GREETERS
from support.provider import Provider


@pytest.mark.container
@pytest.mark.long
def test_three_workers_give_a_local_runs_bundle_although_one_is_killed(greeters, tmp_path):
    marker = uuid.uuid4().hex
    greeters.write("data/large", bytes(range(256)) * 20_000)
    (greeters.folder / "data/link").symlink_to("large")
    greeters.write("data/script", "#!/bin/sh\nsleep 1; greet; sha256sum data/link").chmod(0o755)
    checks = [
        f"""
        [checks.c{number}]
        inputs = ["data"]
        command = ["sh", "-c", "data/script > /out/said; seq {number**6} > /out/long", "{marker}"]
        outputs = ["said", "long"]
        """
        for number in range(12)
    ]
    greeters.plan(GREETERS, *checks)
    for key in "ab":
        greeters.samerun("keygen", f"../{key}")
    caches = [tmp_path / f"cache-{number}" for number in range(3)]

    with cluster(tmp_path, greeters.environment, caches) as (address, workers):
        remote = greeters.start(
            "release", "--json", "--key", "../a", "--output", "remote.zip", "--scheduler", address
        )
        victim = workers[0]
        wait_until(
            lambda: any(descends_from(pid, victim.pid) for pid in running(marker)) or remote.poll()
        )
        victim.kill()
        out, err = remote.communicate()
    assert remote.returncode == 0, err

    cells = json.loads(out)["cells"]
    records = [json.loads(greeters.result(cell, "run.json").read_text()) for cell in cells]
    assert len(cells) == 24
    assert all(record["worker"].startswith("tcp://127.0.0.1:") for record in records)
    assert all(list(cache.glob("trees/*")) for cache in caches)
    secret = (tmp_path / "a").read_bytes().split(b"\n")[1]
    assert not any(secret in file.read_bytes() for file in caches[1].glob("blobs/*"))

    greeters.samerun("release", "--key", "../b", "--output", "local.zip", "--jobs", "6")
    compared = greeters.samerun(
        "compare", "remote.zip", "local.zip", "--trust", "../a.pub", "--trust", "../b.pub"
    )
    assert "2 keys claim the same verdict in every cell" in compared.out


@pytest.mark.container
@pytest.mark.needs("openssl")
def test_a_cluster_with_tls_takes_only_a_client_that_has_its_settings(greeters, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(certificate)}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        tls[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(certificate)
        tls[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = str(key)
    greeters.plan(GREETERS, '[checks.c]\ncommand = ["greet"]')

    with cluster(
        tmp_path, greeters.environment | tls, [greeters.environment["SAMERUN_CACHE"]], "tls"
    ) as (address, _):
        run = ("run", "--json", "--fresh", "--scheduler", address)
        assert "distributed.comm.tls.ca-file" in greeters.samerun(*run, status=2).err
        cell = greeters.samerun(*run, env=tls).cells["c/new/3.11"]
    assert json.loads(greeters.result(cell, "run.json").read_text())["worker"].startswith("tls://")


@pytest.mark.container
def test_a_scheduler_that_does_not_answer_is_named(greeters):
    greeters.plan(GREETERS, '[checks.c]\ncommand = ["greet"]')
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        said = greeters.samerun("run", "--fresh", "--scheduler", address, status=2).err
    assert f"{address} cannot be reached" in said


@pytest.mark.parametrize(
    ("address", "refusal"),
    [
        ("127.0.0.1:8786", None),
        ("tcp://[::1]:8786", None),
        ("tcp://localhost:8786", None),
        ("tls://scheduler.example:8786", None),
        ("scheduler.example:8786", "does not use TLS"),
        ("tcp://localhost.example:8786", "does not use TLS"),
        ("tcp://0.0.0.0:8786", "does not use TLS"),
        ("tcp://127.0.0.1", "not the address"),
        ("ws://127.0.0.1:8786", "not the address"),
    ],
)
def test_off_loopback_an_address_must_be_tls(address, refusal):
    if refusal is None:
        assert require_tls_off_loopback(address, "scheduler") is None
    else:
        with pytest.raises(SamerunError, match=refusal):
            require_tls_off_loopback(address, "scheduler")


@pytest.fixture
def one_worker(greeters, tmp_path):
    with cluster(
        tmp_path, greeters.environment, [greeters.environment["SAMERUN_CACHE"]]
    ) as started:
        yield started


@pytest.mark.container
def test_a_worker_gets_a_checks_own_packages_and_downloads(greeters, index, tmp_path):
    (index.folder / "obs.csv").write_bytes(data := uuid.uuid4().hex.encode())
    greeters.plan(
        GREETERS,
        f'[downloads."obs.csv"]\nurl = "{index.url}files/obs.csv"',
        f'sha256 = "{hashlib.sha256(data).hexdigest()}"',
        '[checks.c]\nsnapshots = "new"\ninputs = "obs.csv"\nrequirements = "six"',
        'before = [["python", "-c", "import six"]]\ncommand = ["cat", "obs.csv"]',
    )
    greeters.samerun("lock")
    with cluster(tmp_path, greeters.environment, [tmp_path / "its-cache"]) as (address, _):
        run = greeters.samerun("run", "--json", "--allow-downloads", "--scheduler", address)
    (cell,) = run.cells.values()
    assert greeters.result(cell, "log.txt").read_bytes().endswith(data)
    assert '"worker"' in greeters.result(cell, "run.json").read_text()


@pytest.mark.container
def test_a_routed_cell_never_leaves_the_client(greeters, one_worker):
    with Provider() as provider:
        write_agent(greeters, provider.url, "primary:a")
        with open(greeters.folder / "samerun.toml", "a") as plan:
            plan.write('\n[checks.plain]\ncommand = ["true"]')
        cells = greeters.samerun(
            "run", "--json", "--allow-routes", "--scheduler", one_worker[0]
        ).cells
    remote = {
        name
        for name, cell in cells.items()
        if '"worker"' in greeters.result(cell, "run.json").read_text()
    }
    assert remote == {"plain/old/3.11", "plain/new/3.11"}
    assert len(provider.log) == 1


@pytest.mark.container
@pytest.mark.parametrize("fault", ["Ctrl-C", "Ctrl-C while the worker hangs", "scheduler lost"])
def test_a_run_on_a_cluster_can_end_early(greeters, one_worker, fault):
    address, (worker, scheduler), marker = *one_worker, uuid.uuid4().hex
    greeters.plan(GREETERS, f'[checks.c]\ncommand = ["sh", "-c", "sleep 600; :", "{marker}"]')
    with greeters.start("run", "--scheduler", address) as client:
        wait_until(lambda: running(marker))
        if "hangs" in fault:
            worker.send_signal(signal.SIGSTOP)
        scheduler.kill() if fault == "scheduler lost" else client.terminate()
        said = client.communicate(timeout=120)[1]
    assert "Traceback" not in said
    if fault == "scheduler lost":
        assert (client.returncode, "scheduler was lost" in said) == (2, True), said
    else:
        assert client.returncode == 130
    if fault == "Ctrl-C":
        wait_until(lambda: not running(marker), 30)
