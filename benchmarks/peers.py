"""samerun beside its peers, in one run: the figures of docs/explanation/performance.md."""

import argparse
import itertools
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import workloads
from images import CHANGING, RUNTIMES, ImageRace
from measure import SAMERUN, Command, Figure, race
from watching import watching
from workloads import Workload

ONE_TEST = "one test after an edit"  # it is compared in seconds, so the chart leaves it out


@dataclass(frozen=True)
class Row:
    work: str
    project: str
    contender: str
    figure: Figure
    peer: str
    peer_figure: Figure

    @property
    def ratio(self) -> float:
        return self.figure.seconds / self.peer_figure.seconds


def against(peer: str, figures: dict[str, Figure], work: str, project: str) -> Iterator[Row]:
    for name, figure in figures.items():
        if name != peer:
            yield Row(work, project, name, figure, peer, figures[peer])


def against_quickest(
    peers: Iterable[str], figures: dict[str, Figure], work: str, project: str
) -> Iterator[Row]:
    return against(min(peers, key=lambda peer: figures[peer].seconds), figures, work, project)


def images(workload: Workload, scratch: Path, rounds: int) -> Iterator[Row]:
    builds = ImageRace(workload, scratch)
    with builds.base_image():
        turns = [race(builds.from_nothing(), 1) for _ in range(rounds)]
        yield from against(
            "docker build --no-cache", _joined(turns), "image from nothing", workload.name
        )
        turns = [race(builds.after_one_change(number), 1) for number in range(rounds)]
        yield from against("docker build", _joined(turns), "one package changed", workload.name)


def _joined(turns: list[dict[str, Figure]]) -> dict[str, Figure]:
    return {name: Figure([run for turn in turns for run in turn[name].runs]) for name in turns[0]}


def ours(workload: Workload, *arguments: str) -> dict[str, Command]:
    command = workload.samerun(*arguments)
    return {
        name: replace(command, environment={"SAMERUN_RUNTIME": runtime})
        for name, runtime in RUNTIMES.items()
    }


def warm_race(contenders: dict[str, Command], rounds: int) -> dict[str, Figure]:
    """Race after two runs of each, which make the bytecode. All must pass the same tests."""
    for command in [*contenders.values()] * 2:
        command.run()
    figures = race(contenders, rounds)
    # `tox -p` hides the output of what passes, and exits with 0 only if all does.
    passed = {_passed(each.runs[0].output) for name, each in figures.items() if name != "tox -p"}
    if len(passed) != 1 or 0 in passed:
        sys.exit(f"The contenders did not pass the same number of tests: {passed}")
    return figures


def _passed(output: str) -> int:
    """The passed tests in samerun's table, or else in pytest's last lines."""
    counted = output.rpartition(" snapshot ")[2]
    return sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) passed", counted))


def adk_runs(workload: Workload, scratch: Path, rounds: int) -> Iterator[Row]:
    bare = {"bare pytest": workloads.peers(workload, scratch).pytest_on_all_cores()}
    figures = warm_race(ours(workload, "--fresh") | bare, rounds)
    yield from against("bare pytest", figures, "all executed", workload.name)


def small_runs(workload: Workload, scratch: Path, rounds: int) -> Iterator[Row]:
    peers, edits = workloads.peers(workload, scratch), itertools.count()

    def edit(folder: Path) -> None:
        copies = folder.glob("here*/sqlparse/utils.py")  # nox has one for each Python
        for file in [*folder.glob("sqlparse/utils.py"), *copies]:
            with open(file, "a") as source:
                source.write(f"# {scratch} {next(edits)}\n")

    def after_an_edit(commands: dict[str, Command]) -> dict[str, Command]:
        return {
            name: replace(each, before=partial(edit, each.folder))
            for name, each in commands.items()
        }

    runners = {"tox -p": peers.tox(workload), "nox -j": peers.nox()}
    figures = warm_race(ours(workload, "--fresh") | runners, rounds)
    yield from against_quickest(runners, figures, "all executed", workload.name)
    figures = warm_race({"samerun": workload.samerun()} | runners, rounds)
    yield from against_quickest(runners, figures, "nothing changed", workload.name)
    figures = warm_race(after_an_edit(ours(workload) | runners), rounds)
    yield from against_quickest(runners, figures, "after an edit", workload.name)
    for name, runtime in RUNTIMES.items():  # one at a time, or a save would start both
        save_here = partial(edit, workload.folder)
        with watching(workload, save_here, {"SAMERUN_RUNTIME": runtime}) as save:
            figures = race({name: SimpleNamespace(run=save)} | after_an_edit(runners), rounds)
        yield from against_quickest(runners, figures, "--watch, after a save", workload.name)
    test = "tests/test_split.py::test_split_semicolon"
    one = ours(workload, "--python", "3.12", "--", test)
    figures = warm_race(after_an_edit(one | {"bare pytest": peers.pytest("here312", test)}), rounds)
    yield from against("bare pytest", figures, ONE_TEST, workload.name)


def verification(scratch: Path, rounds: int) -> Iterator[Row]:
    folder = scratch / "many"
    for number in range(10_000):
        file = folder / "data" / str(number % 100) / f"{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{number}\n" * 200)
    (folder / "samerun.toml").write_text(
        'name = "many"\npython = "3.12"\n[snapshots.any]\npypi = "six==1.17.0"\n'
        '[checks.none]\ninputs = ["data"]\ncommand = ["true"]\n'
    )
    for arguments in (["keygen", "key"], ["release", "--key", "key"]):
        Command([*SAMERUN, *arguments], folder).run()
    with zipfile.ZipFile(folder / "dist/many.zip") as bundle:
        bundle.extractall(folder)
    stock = [
        Path(sys.executable).with_name("in-toto-verify"),
        "--layout",
        "attestations/root.layout",
    ]
    contenders = {
        "samerun": Command([*SAMERUN, "verify", ".", "--trust", "../key.pub"], folder / "many"),
        "in-toto-verify": Command(
            [*stock, "--verification-keys", "../key.pub", "--link-dir", "attestations"],
            folder / "many",
        ),
    }
    yield from against("in-toto-verify", race(contenders, 3 * rounds), "verify", "10,000 files")


def print_table(rows: list[Row]) -> None:
    print("\n| work | who | median (range), peak memory | ratio |\n|---|---|---|---|")
    for _, group in itertools.groupby(rows, lambda row: row.peer_figure):
        first, *_ = contenders = list(group)
        print(f"| {first.work}, {first.project} | `{first.peer}` | {first.peer_figure} | 1 |")
        for row in contenders:
            print(f"| | {row.contender} | {row.figure} | {row.ratio:.2f} |")


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure as Canvas

    canvas = Canvas(figsize=(9, 0.3 * len(rows) + 1), layout="constrained")
    axes = canvas.subplots()
    places = range(len(rows))
    bars = axes.barh(
        places,
        [row.ratio for row in rows],
        color=["#2a6f97" if row.contender.startswith("samerun") else "#b8bcc2" for row in rows],
    )
    axes.bar_label(bars, fmt="%.2f", padding=4)
    axes.axvline(1, color="black", linewidth=1, label="the peer")
    axes.set_yticks(places, [f"{row.work}, {row.project}: {row.contender}" for row in rows])
    axes.set_xlabel("time, as a share of the peer's (less is better)")
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    canvas.savefig(path, dpi=80, metadata={"Software": None})


def main() -> None:
    parts = ["images", "runs", "verify"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, len(CHANGING)))
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--projects", nargs="+", choices=["small", "adk"], default=["small", "adk"])
    parser.add_argument("--chart", type=Path, help="where to draw the chart")
    asked = parser.parse_args()
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as name:
        scratch, runs = Path(name), {"small": small_runs, "adk": adk_runs}
        projects = {each: getattr(workloads, each)(scratch) for each in asked.projects}
        for project in projects if "runs" in asked.only else ():
            rows += runs[project](projects[project], scratch, asked.rounds)
        for workload in projects.values() if "images" in asked.only else ():
            rows += images(workload, scratch, asked.rounds)
        if "verify" in asked.only:
            rows += verification(scratch, asked.rounds)
        print_table(rows)
    if asked.chart:
        draw([row for row in rows if row.work != ONE_TEST], asked.chart)


if __name__ == "__main__":
    main()
