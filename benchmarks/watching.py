"""Time `samerun run --watch` from a save to its green summary."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from measure import Run
from workloads import Workload

_SETTLING_SECONDS = 1.5  # a user takes longer between two saves, and the next containers start
_WARMING_SAVES = 2  # the second has the tests' bytecode compiled


@contextmanager
def watching(
    workload: Workload, edit: Callable[[], object], environment: Mapping[str, object] = {}
) -> Iterator[Callable[[], Run]]:
    """Start `--watch`, and yield a function that calls `edit` and waits for the green summary."""
    command = workload.samerun("--watch")
    variables = {"PYTHONDONTWRITEBYTECODE": "", "SAMERUN_RUNTIME": "", **environment}
    process = subprocess.Popen(
        list(map(str, command.words)),
        cwd=command.folder,
        env=os.environ | {key: str(value) for key, value in variables.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    def read_summary() -> str:
        assert process.stdout
        output = ""
        while "Waiting for a save" not in output:
            if not (line := process.stdout.readline()):
                sys.exit(f"--watch has ended:\n{output[-4000:]}")
            output += line
        return output

    def save() -> Run:
        started = time.perf_counter()
        edit()
        output = read_summary()
        seconds = time.perf_counter() - started
        totals = output.splitlines()[-2].split()
        if totals[1:] != ["of", totals[0], "cells", "as", "expected."]:
            sys.exit(f"Not every cell was executed and green:\n{output[-4000:]}")
        time.sleep(_SETTLING_SECONDS)
        return Run(seconds, 0, _peak_mib(process.pid), output)

    try:
        read_summary()
        for _ in range(_WARMING_SAVES):
            save()
        yield save
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate()


def _peak_mib(process: int) -> float:
    with open(f"/proc/{process}/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) / 1024
