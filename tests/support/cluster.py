"""A Dask cluster on loopback, started with Dask's own commands."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from support.processes import wait_until


@contextmanager
def _process(arguments, environment, log):
    with open(log, "w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *map(str, arguments)],
            env=os.environ | environment,
            cwd=log.parent,
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def cluster(folder, environment, caches, protocol="tcp"):
    """Yields the address and the processes: a worker for each cache, then the scheduler."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"{protocol}://127.0.0.1:{port}"
    # Without --host, Dask looks up an outside address to learn its own.
    loopback = [
        "--host",
        "127.0.0.1",
        "--protocol",
        protocol,
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    logs = [folder / f"worker-{number}.log" for number in range(len(caches))]
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            _process(
                ["scheduler", "--port", port, *loopback], environment, folder / "scheduler.log"
            )
        )
        worker = [
            "worker",
            address,
            "--nthreads",
            1,
            "--no-nanny",
            "--local-directory",
            folder,
            *loopback,
        ]
        workers = [
            stack.enter_context(_process(worker, environment | {"SAMERUN_CACHE": str(cache)}, log))
            for cache, log in zip(caches, logs, strict=True)
        ]
        wait_until(lambda: all("Registered to" in log.read_text() for log in logs))
        yield address, [*workers, scheduler]
