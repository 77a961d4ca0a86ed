"""Time the way from a breaking edit to its traceback, and a green run after a harmless edit.

    python benchmarks/breaking_edits.py --keep FOLDER [--edits N] [--rounds N] [NAME...]

Prints figures of docs/explanation/performance.md. breaking_edits.toml lists the projects, and
breaking_edits.jsonl the edits that `--search` found. The projects' builds run on this machine, so
each sdist is pinned by hash. Their tests get no network.
"""

import argparse
import json
import random
import re
import signal
import statistics
import sys
import tomllib
from collections import defaultdict
from dataclasses import asdict, replace
from fnmatch import fnmatch
from pathlib import Path

from edited_projects import TESTMON, EditedProject
from mutations import Kind, Mutation, mutations_of

REPORTED_SEED = 1  # tune with another
KINDS: dict[Kind, int] = {"function": 7, "module": 2, "test": 1}  # edits of each project
# The title that pytest or samerun prints together with a traceback.
_TRACEBACK = re.compile(rb"= (FAILURES|ERRORS) =|^___ \S|^\w+ while loading conftest", re.MULTILINE)
_MOST_SECONDS = 60  # for an edit to fail. Some make an endless loop

Times = dict[str, list[float]]  # by contender


def search(project: EditedProject, seed: int) -> list[Mutation]:
    """Draw mutations, all with the same chance, and keep the first ones that fail a test.

    They are tried with pytest-testmon, since that is quick. So it misses none of the kept ones.
    """
    candidates = defaultdict(list)
    for pattern, is_test in ((f"{project.package}/**/*.py", False), ("tests/**/test_*.py", True)):
        for file in sorted(project.original.glob(pattern)):
            name = file.relative_to(project.original).as_posix()
            if fnmatch(name, project.generated):
                continue
            for mutation in mutations_of(name, file.read_bytes(), is_test):
                candidates[mutation.kind].append(mutation)
    kept: list[Mutation] = []
    for kind, count in KINDS.items():
        random.Random(seed).shuffle(candidates[kind])
        wanted = len(kept) + count
        while len(kept) < wanted:
            if breaks(project, mutation := candidates[kind].pop()):
                kept.append(mutation)
    return kept


def breaks(project: EditedProject, mutation: Mutation) -> bool:
    try:
        compile(mutation.applied_to((project.original / mutation.file).read_bytes()), "", "exec")
    except SyntaxError:
        return False
    with (contender := project.contenders[TESTMON]).edited(mutation):
        outcome = contender.run(_TRACEBACK, _MOST_SECONDS)
    print(f"  {mutation}: status {outcome.status}, {outcome.seconds:.1f} s", file=sys.stderr)
    return outcome.was_seen and outcome.status > 0


def stored_edits(project: EditedProject, seed: int, file: Path, may_search: bool) -> list[Mutation]:
    edits = []
    for line in file.read_text().splitlines() if file.exists() else ():
        entry = json.loads(line)
        if (entry.pop("project"), entry.pop("seed")) == (project.name, seed):
            edits.append(Mutation(**entry))
    if edits:
        return edits
    if not may_search:
        sys.exit(f"{file} has no edits of {project.name} for the seed {seed}. Add --search.")
    edits = search(project, seed)
    with file.open("a") as lines:
        for edit in edits:
            print(json.dumps({"project": project.name, "seed": seed, **asdict(edit)}), file=lines)
    return edits


def time_tracebacks(project: EditedProject, edits: list[Mutation], names: list[str]) -> Times:
    times: Times = {name: [] for name in names}
    for edit in edits:
        outcomes, said = {}, []
        for name in names:
            with (contender := project.contenders[name]).edited(edit):
                outcome = outcomes[name] = contender.run(_TRACEBACK, _MOST_SECONDS)
            remark = " (early)" if " in an early look " in outcome.output else ""
            said.append(f"{name} {outcome.seconds:.2f} s{remark}")
        place = f"{edit.kind} in {edit.file}:{edit.start}"
        print(f"  {place}: {', '.join(said)}", file=sys.stderr)
        if blind := [name for name in names if not outcomes[name].was_seen]:
            print(f"Not counted, since {', '.join(blind)} showed no traceback: {place}")
            continue
        for name in names:
            times[name].append(outcomes[name].seconds)
    return times


def time_green_runs(project: EditedProject, edits: list[Mutation], rounds: int) -> Times:
    """Each edit puts brackets around an expression that a breaking edit would have changed."""
    harmless = [replace(edit, text="({})") for edit in edits if not edit.text.startswith(" ")]
    contenders = {"samerun": project.contenders["samerun"], "pytest": project.bare_pytest()}
    times: Times = {name: [] for name in contenders}
    for edit in harmless[:rounds]:
        for name, contender in contenders.items():
            with contender.edited(edit):
                times[name].append(contender.run_green())
            print(f"  green, {name}: {times[name][-1]:.2f} s", file=sys.stderr)
    return times


def print_tracebacks(by_project: dict[str, Times], names: list[str]) -> None:
    """The ratios are to the better of tox and nox, which is chosen for each edit."""
    total: Times = {name: [] for name in names}
    for times in by_project.values():
        for name in names:
            total[name] += times[name]
    columns = ["to the first traceback, mean (median)", "edits", *names, "ratio", "median ratio"]
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for project, times in (by_project | {"all": total}).items():
        cells = [project, str(len(times[names[0]]))]
        for seconds in times.values():
            cells.append(f"{statistics.mean(seconds):.2f} s ({statistics.median(seconds):.2f})")
        if {"samerun", "tox", "nox"} <= times.keys():
            ours, theirs = times["samerun"], list(map(min, times["tox"], times["nox"]))
            ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
            cells += [f"{sum(ours) / sum(theirs):.2f}", f"{statistics.median(ratios):.2f}"]
        print(f"| {' | '.join(cells)} |")


def print_green_runs(by_project: dict[str, Times]) -> None:
    print("\n| a green run after an edit, median | samerun | pytest | ratio |\n|---|---|---|---|")
    for project, times in by_project.items():
        ours, theirs = statistics.median(times["samerun"]), statistics.median(times["pytest"])
        print(f"| {project} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |")


def main() -> None:
    contenders = ["samerun", "tox", "nox", TESTMON]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the set-up")
    parser.add_argument("--edits", type=int, help="at most so many breaking edits of each project")
    parser.add_argument("--rounds", type=int, default=3, help="green runs of each project")
    parser.add_argument("--only", action="append", choices=contenders, help="for breaking edits")
    parser.add_argument("--seed", type=int, default=REPORTED_SEED, help="of the edits")
    parser.add_argument("--search", action="store_true", help="find and store missing edits")
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    # A shell's `&` has SIGINT ignored, which samerun would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    if unknown := set(arguments.names) - listed.keys():
        sys.exit(f"No project is called {min(unknown)}. There are {', '.join(listed)}.")
    keep, names = arguments.keep.resolve(), arguments.only or contenders
    stored = keep / "edits.jsonl"
    if arguments.seed == REPORTED_SEED:
        stored = Path(__file__).with_suffix(".jsonl")

    tracebacks, green_runs = {}, {}
    for name in arguments.names or listed:
        print(name, file=sys.stderr)
        project = EditedProject(name, **listed[name], folder=keep / name)
        project.set_up()
        edits = stored_edits(project, arguments.seed, stored, arguments.search)
        if arguments.rounds or edits[: arguments.edits]:
            project.warm_up()
        if arguments.rounds:
            green_runs[name] = time_green_runs(project, edits, arguments.rounds)
        times = time_tracebacks(project, edits[: arguments.edits], names)
        if any(times.values()):
            tracebacks[name] = times
    if tracebacks:
        print_tracebacks(tracebacks, names)
    if green_runs:
        print_green_runs(green_runs)


if __name__ == "__main__":
    main()
