"""Time `run` after single edits of compiled projects, and count what it builds and compiles.

    python benchmarks/rebuilds.py [--rounds N] [NAME...]

Prints the figures of docs/reference/cache.md. Each time is the median of several `samerun run`.
The one check only imports the project, so the times are those of getting its wheel. The last row
of a project is `run --fresh`, whose wheel must have the same bytes as that of `run`.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from common import GIT, call, unpack_sdist

PLAN = """\
name = "rebuilds"
python = "3.12"
snapshots.here.path = "."
checks.imports.command = ["python", "-I", "-c", "import {module}"]
"""
# samerun's command line, which also notes each build: how much it compiled, and how much it reused.
COUNTING = """\
import json, runpy, sys
from samerun.runtime.sandbox import Sandbox

notes, run = open(sys.argv.pop(1), "w", buffering=1), Sandbox.run
def noting(sandbox, job):
    result = run(sandbox, job)
    if "build_wheel" in job.command:
        kept = [f.size for p, f in result.files.items() if "/compiled/" in p and "." not in p]
        print(json.dumps([sum(map(bool, kept)), kept.count(0)]), file=notes)
    return result
Sandbox.run = noting
runpy.run_module("samerun", run_name="__main__")
"""
# Lines that change what a compiler makes, as a comment might not.
NEW_LINES = {
    ".c": "int added_{};",
    ".cpp": "int added_{};",
    ".rs": "#[no_mangle] pub static ADDED_{}: u8 = 1;",
}


@dataclass(frozen=True)
class Sample:
    version: str
    sha256: str  # its start
    module: str
    test: str
    python: str | None  # a file that the wheel has, and that is not compiled
    compiled: str


@dataclass(frozen=True)
class Measured:
    seconds: float
    builds: list[list[int]]
    wheel: str


SAMPLES = {
    "markupsafe": Sample(
        "3.0.4",
        "2e9ad7dd851bf45fab9f75cb",
        "markupsafe._speedups",
        "tests/test_escape.py",
        "src/markupsafe/_native.py",
        "src/markupsafe/_speedups.c",
    ),
    "ujson": Sample(
        "5.10.0",
        "b3cd8f3c5d8c7738257f1018",
        "ujson",
        "tests/test_ujson.py",
        None,
        "lib/ultrajsondec.c",
    ),
    "levenshtein": Sample(
        "0.27.1",
        "3e18b73564cfc846eec94dd1",
        "Levenshtein",
        "tests/test_median.py",
        "src/Levenshtein/__init__.py",
        "src/Levenshtein/Levenshtein-c/_levenshtein.cpp",
    ),
    "rpds-py": Sample(
        "0.27.1", "26a1c73171d10b7acccbded8", "rpds", "tests/test_list.py", "rpds.pyi", "src/lib.rs"
    ),
}


def run(top: Path, *options: str) -> Measured:
    notes, started = top.parent / "builds", time.perf_counter()
    printed = call(top, sys.executable, "-P", "-c", COUNTING, notes, "run", "--json", *options)
    seconds = time.perf_counter() - started
    (cell,) = json.loads(printed)["cells"]
    record = json.loads((top / cell["folder"] / "run.json").read_text())
    builds = [json.loads(line) for line in notes.read_text().splitlines()]
    return Measured(seconds, builds, record["wheel_sha256"])


def edit(file: Path) -> None:
    line = NEW_LINES.get(file.suffix, "# {}").format(uuid.uuid4().hex.upper())
    file.write_text(f"{file.read_text()}\n{line}\n")


def print_row(name: str, after: str, runs: list[Measured]) -> None:
    builds = max((measured.builds for measured in runs), key=lambda found: (len(found), found))
    compiled, reused = sum(build[0] for build in builds), sum(build[1] for build in builds)
    share = f"{compiled} of {compiled + reused}" if compiled + reused else ""
    seconds = statistics.median(measured.seconds for measured in runs)
    print(f"| {name} | {after} | {seconds:.1f} s | {len(builds)} | {share} |", flush=True)


def measure(name: str, sample: Sample, rounds: int, folder: Path) -> None:
    top = unpack_sdist(name, sample.version, sample.sha256, folder)
    (top / "samerun.toml").write_text(PLAN.format(module=sample.module))
    for words in (
        ["init"],
        ["add", "--force", "."],
        ["commit", "-m", "First"],
        ["tag", sample.version],
    ):
        call(top, *GIT, *words)
    edit(top / sample.test)  # a checkout's first edit changes what Git says of it
    run(top)
    edit(top / sample.compiled)  # the lock's build has kept nothing that it compiled
    run(top)
    edits = {"a test": sample.test, "a Python file": sample.python}
    for kind, path in (edits | {"one compiled file": sample.compiled}).items():
        if path:
            runs = []
            for _ in range(rounds):
                edit(top / path)
                runs.append(run(top))
            print_row(name, kind, runs)
    fresh = run(top, "--fresh")
    print_row(name, "the same, with `--fresh`", [fresh])
    if fresh.wheel != runs[-1].wheel:
        sys.exit(f"The wheel of {name} is not that of a build from nothing.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="edits of each kind")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SAMPLES))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - SAMPLES.keys():
        parser.error(f"there is no project {min(unknown)}")
    print("| project | after an edit of | `run` | builds | compiled |\n|---|---|---|---|---|")
    for name in arguments.names or SAMPLES:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, SAMPLES[name], arguments.rounds, Path(folder))


if __name__ == "__main__":
    main()
