"""Time whole commands, as a user would meet them."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

SAMERUN = [str(Path(sys.executable).with_name("samerun"))]


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_mib: float  # of the largest single process; a Docker engine's are not among them
    output: str


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    folder: Path
    environment: Mapping[str, object] = field(default_factory=dict)
    before: Callable[[], object] = lambda: None  # not timed
    status: int = 0
    within: Sequence[object] = ()  # starts the command in a sandbox, whose own time is taken off

    def run(self) -> Run:
        self.before()
        variables = {"PYTHONDONTWRITEBYTECODE": "", "SAMERUN_RUNTIME": "", **self.environment}
        with tempfile.TemporaryDirectory() as scratch:
            log, usage = Path(scratch, "log"), Path(scratch, "usage")
            # GNU time, since a child of this process would start out with this process's peak.
            words = ["time", "--format=%U %S %M", f"--output={usage}", *map(str, self.words)]
            sandbox = [*map(str, self.within)]
            if sandbox:
                sandbox += ["--bind", scratch, scratch]
            with open(log, "w") as output:
                started = time.perf_counter()
                if sandbox:
                    subprocess.check_call([*sandbox, "true"])
                    started += 2 * (time.perf_counter() - started)
                status = subprocess.call(
                    [*sandbox, *words],
                    cwd=self.folder,
                    env=os.environ | {key: str(value) for key, value in variables.items()},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
                seconds = time.perf_counter() - started
            if status != self.status:
                sys.exit(f"{words[3:]} exited {status}:\n{log.read_text()[-4000:]}")
            user, system, peak_kib = map(float, usage.read_text().split()[-3:])
            return Run(seconds, user + system, peak_kib / 1024, log.read_text())


@dataclass(frozen=True)
class Figure:
    runs: list[Run]

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def peak_mib(self) -> float:
        return max(run.peak_mib for run in self.runs)

    def __str__(self) -> str:
        times = [run.seconds for run in self.runs]
        return (
            f"{self.seconds:.2f} s ({min(times):.2f} to {max(times):.2f}), {self.peak_mib:.0f} MiB"
        )


class Contender(Protocol):
    def run(self) -> Run: ...


def race(contenders: Mapping[str, Contender], rounds: int) -> dict[str, Figure]:
    """The contenders take turns, so that a change in the machine's load falls on all of them."""
    figures = {name: Figure([]) for name in contenders}
    for _ in range(rounds):
        for name, command in contenders.items():
            figures[name].runs.append(command.run())
    for name, figure in figures.items():
        print(f"  {name}: {figure}", file=sys.stderr)
    return figures
