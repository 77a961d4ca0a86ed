"""samerun beside its peers, in one run: the tables and the chart of docs/performance.md."""

import argparse
import itertools
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import workloads
from images import CHANGING, RUNTIMES, ImageRace
from measure import SAMERUN, Command, Figure, race
from workloads import Workload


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


def matrix(workload: Workload, scratch: Path, rounds: int) -> Iterator[Row]:
    ours = {f"samerun, {each}": workload.samerun("--fresh", "--runtime", each) for each in RUNTIMES}
    warm = [command.run() for command in ours.values()]
    figures = race(ours | workloads.peers(workload, scratch), rounds)
    passed = {
        _passed(run.output)
        for run in (*warm, figures["nox -R"].runs[0], figures["bare pytest"].runs[0])
    }
    if len(passed) != 1:
        sys.exit(f"The contenders did not pass the same number of tests: {passed}")
    yield from against("nox -R", figures, "matrix, all executed", workload.name)
    unchanged = race({"samerun": workload.samerun()}, rounds) | {"nox -R": figures["nox -R"]}
    yield from against("nox -R", unchanged, "matrix, nothing changed", workload.name)


def _passed(output: str) -> int:
    return sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) passed", output))


def after_an_edit(workload: Workload, rounds: int) -> None:
    """Prints what samerun adds to the tests' own time, which pytest states in each cell's log."""
    source, edits = workload.folder / "sqlparse/utils.py", itertools.count()

    def edit() -> None:
        source.write_text(f"{source.read_text()}# {workload.folder} {next(edits)}\n")

    print(
        "\n| after one edit | `samerun run` | the slower cell's tests | added |\n|---|---|---|---|"
    )
    for runtime in RUNTIMES:
        workload.samerun("--runtime", runtime, "--fresh").run()
        figure = race(
            {runtime: replace(workload.samerun("--runtime", runtime), before=edit)}, rounds
        )[runtime]
        logs = [log.read_text() for log in workload.folder.glob(".samerun/**/log.txt")]
        own = max(float(re.findall(r" in ([\d.]+)s", log)[-1]) for log in logs)
        print(f"| {runtime} | {figure} | {own:.2f} s | {figure.seconds - own:.2f} s |")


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
    for (work, project), group in itertools.groupby(rows, lambda row: (row.work, row.project)):
        first, *_ = contenders = list(group)
        print(f"| {work}, {project} | `{first.peer}` | {first.peer_figure} | 1 |")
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
    parts = ["images", "matrix", "edit", "verify"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, len(CHANGING)))
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--projects", nargs="+", choices=["adk", "small"], default=["adk", "small"])
    parser.add_argument("--chart", type=Path, help="where to draw the chart")
    asked = parser.parse_args()
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        projects = {each: getattr(workloads, each)(scratch) for each in asked.projects}
        for part, measure in (("images", images), ("matrix", matrix)):
            for workload in projects.values() if part in asked.only else ():
                rows += measure(workload, scratch, asked.rounds)
        if "verify" in asked.only:
            rows += verification(scratch, asked.rounds)
        print_table(rows)
        if "edit" in asked.only and "small" in projects:
            after_an_edit(projects["small"], asked.rounds)
    if asked.chart:
        draw(rows, asked.chart)


if __name__ == "__main__":
    main()
