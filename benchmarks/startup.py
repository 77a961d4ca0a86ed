"""What samerun itself costs: the start of its commands, and reading projects of three sizes."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from measure import SAMERUN, Command, race

from samerun.api.options import Options
from samerun.api.steps import open_stages, project_inputs
from samerun.project.files import ProjectFiles
from samerun.project.plan import Project
from samerun.store.stamps import TICK_NS

SAMPLES = Path(__file__).parent.parent / "attestations/samples/format-1"
PLAN = """\
name = "files"
python = "3.12"
[snapshots.here]
path = "."
[checks.none]
command = ["true"]
"""


def project_of(count: int, scratch: Path) -> Path:
    folder = scratch / str(count)
    for number in range(count):
        file = folder / str(number // 30) / f"m{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"x = {number}\n" * 200)
    (folder / "samerun.toml").write_text(PLAN)
    for words in (["git", "init"], ["git", "add", "."], [*SAMERUN, "run"]):
        Command(words, folder).run()
    return folder


def reading_seconds(folder: Path, rounds: int) -> float:
    """The least time to read the plan, the locks and the files again after a save."""
    times, earlier = [], None
    with open_stages(Options()) as stages:
        for number in range(rounds + 1):
            (folder / "0/m0.py").write_text(f"x = {number}\n")
            scratch = Path(tempfile.mkdtemp(dir=stages.cache.scratch))
            started = time.perf_counter()
            project = Project(folder / "samerun.toml")
            files = ProjectFiles(project, scratch, earlier=earlier)
            cell = project.plan.cells(stages.platform)[0]
            inputs = project_inputs(stages, files, [cell])
            inputs.experiment.tree_digest(cell.variant)
            times.append(time.perf_counter() - started)
            earlier = files.copies
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--files", type=int, nargs="+", default=[50, 3000, 30_000])
    asked = parser.parse_args()
    commands = {
        "python -c pass": Command([sys.executable, "-c", "pass"], SAMPLES),
        "import samerun.api": Command([sys.executable, "-c", "import samerun.api"], SAMPLES),
        "--version": Command([*SAMERUN, "--version"], SAMPLES),
        "--help": Command([*SAMERUN, "--help"], SAMPLES),
        "verify": Command([*SAMERUN, "verify", "path.zip", "--trust", "path.pub"], SAMPLES),
        "why": Command([*SAMERUN, "why", "path.zip", "*", "--trust", "path.pub"], SAMPLES),
        "compare": Command(
            [*SAMERUN, "compare", "routes.zip", "rerun.zip", "--trust", "."], SAMPLES, status=1
        ),
    }
    with tempfile.TemporaryDirectory() as scratch:
        projects = {count: project_of(count, Path(scratch)) for count in asked.files}
        time.sleep(TICK_NS / 10**9)  # files that have only just been written are always read
        for count, folder in projects.items():
            commands[f"run, all reused, {count:,} files"] = Command([*SAMERUN, "run"], folder)
        figures = race(commands, asked.rounds)
        print("\n| work | time |\n|---|---|")
        for name, figure in figures.items():
            print(f"| {name} | {figure} |")
        for count, folder in projects.items():
            seconds = reading_seconds(folder, asked.rounds)
            print(f"| reading {count:,} files after a save | {seconds:.3f} s |")


if __name__ == "__main__":
    main()
