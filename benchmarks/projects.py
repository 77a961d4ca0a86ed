"""Run `init` and `run` on much-used projects, and hold each test's outcome against a virtualenv's.

    python benchmarks/projects.py --python PATH --keep FOLDER [--jobs N] [NAME...]

Prints the figures of docs/reference/projects.md. projects.toml lists the projects. Their builds run
on this machine, so each sdist is pinned by hash. Their tests get no network.
"""

import argparse
import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from common import print_totals
from virtualenvs import (
    TOTALS,
    Outcomes,
    Project,
    check_out,
    in_virtualenv,
    unittest_outcomes,
    version_of,
)

MOST_ROUNDS = 5  # of running, and adding the lines that samerun printed
_PRINTED_LINE = re.compile(r'top of the plan.*?\b(\w+) = (\[(?:"(?:[^"\\]|\\.)*",?\s*)*\])')
_PRINTED_VALUE = re.compile(r'add ("[^"]+") to `(\w+)`')


@dataclass(frozen=True)
class Comparison:
    """What became of one project. `verdict` is "no edit", "printed lines" or "differs"."""

    verdict: str
    tests: int
    added: list[str]
    differing: int


def samerun(top: Path, log: Path, *arguments: str) -> tuple[str, str]:
    """Run a command, whatever its exit status. Return what it printed on each stream."""
    command = [sys.executable, "-P", "-m", "samerun", *arguments]
    done = subprocess.run(
        command, cwd=top, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    with log.open("a") as output:
        output.write(f"$ samerun {shlex.join(arguments)}\n{done.stderr}")
    return done.stdout, done.stderr


def in_cell(project: Project, top: Path, log: Path) -> tuple[Outcomes, str]:
    """Run the plan's first cell. Return its outcomes, and the advice that samerun gave."""
    plan = tomllib.loads((top / "samerun.toml").read_text())
    name, check = next(iter(plan["checks"].items()))
    snapshot = next(iter(check.get("snapshots") or plan["snapshots"]))
    cell = [f"--check={name}", f"--snapshot={snapshot}", "--runtime=bubblewrap"]
    printed, said = samerun(top, log, "run", "--json", *cell, "--", *shlex.split(project.part))
    if not printed:
        return {}, said
    (result,) = json.loads(printed)["cells"]
    cell_log = "".join(each.read_text() for each in (top / result["folder"]).glob("log*"))
    advice = "\n".join([said, result["error"] or "", *result["warnings"]])
    with log.open("a") as output:
        output.write(f"{cell_log}\n{advice}\n")
    if result["status"] == "error":
        return {}, advice
    return unittest_outcomes(cell_log) if "command" in check else result["tests"], advice


def count(outcomes: Outcomes) -> int:
    return int(outcomes[TOTALS].split()[1]) if TOTALS in outcomes else len(outcomes)


def comparable(outcomes: Outcomes) -> Counter[tuple[str, str]]:
    """The outcomes, without memory addresses. Tests that share an id count once, as in pytest."""
    by_id = {
        re.sub(r" #\d+$", "", test): outcome
        for test, outcome in sorted(outcomes.items(), key=lambda each: each[1] != "passed")
    }
    return Counter((re.sub(r" at 0x\w+", "", test), each) for test, each in by_id.items())


def follow(advice: str, plan_file: Path) -> list[str]:
    """Put the plan lines of `advice` at the top of the plan. Return the values that are new."""
    text, added = plan_file.read_text(), []
    lines = [*_PRINTED_LINE.findall(advice)]
    lines += [(key, f"[{value}]") for value, key in _PRINTED_VALUE.findall(advice)]
    for key, printed in lines:
        old = tomllib.loads(text).get(key, [])
        values = list(dict.fromkeys([*old, *json.loads(printed)]))
        added += [f"{key}: {value}" for value in values if value not in old]
        top, tables = text.split("\n[", 1)
        top = re.sub(rf"(?ms)^{key} = \[(\n.*?^\]|[^\n]*)", "", top)
        text = f"{key} = {json.dumps(values)}\n{top}\n[{tables}"
    plan_file.write_text(text)
    return added


def compare(project: Project, theirs: Outcomes, version: str, log: Path, top: Path) -> Comparison:
    log.write_text("")
    samerun(top, log, "init", f"--python={version}")
    plan_file, added, differing = top / "samerun.toml", list[str](), list(theirs)
    if not plan_file.exists():
        return Comparison("differs", count(theirs), added, len(differing))
    # This only makes unittest's log name each test.
    plan_file.write_text(plan_file.read_text().replace('"discover"', '"discover", "-v"'))
    for _ in range(MOST_ROUNDS):
        ours, advice = in_cell(project, top, log)
        one, other = comparable(ours), comparable(theirs)
        differing = sorted({test for test, _ in (one - other) + (other - one)})
        with log.open("a") as output:
            output.write(plan_file.read_text())
            output.writelines(f"differs: {t}: {ours.get(t)}, {theirs.get(t)}\n" for t in differing)
        if not differing or not (new := follow(advice, plan_file)):
            break
        added += new
        samerun(top, log, "lock")
    verdict = "differs" if differing else "printed lines" if added else "no edit"
    return Comparison(verdict, count(theirs), added, len(differing))


def measure(project: Project, python: Path, kept: Path) -> Comparison:
    """Compare one project. The virtualenv's outcomes stay in `kept`, and are used again."""
    version = version_of(python)
    key = hashlib.sha256(repr((project, version)).encode()).hexdigest()[:8]
    oracle, log = kept / f"{project.name}.{key}.json", kept / f"{project.name}.samerun.log"
    with tempfile.TemporaryDirectory() as name:
        if not oracle.exists():
            (folder := Path(name, "virtualenv")).mkdir()
            theirs = in_virtualenv(project, python, folder, oracle.with_suffix(".log"))
            if "passed" not in theirs.values() and TOTALS not in theirs:
                raise RuntimeError("no test passed in the virtualenv")
            oracle.write_text(json.dumps(theirs))
        top = check_out(project, Path(name, "cells"))
        return compare(project, json.loads(oracle.read_text()), version, log, top)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="the virtualenvs' interpreter")
    parser.add_argument("--keep", type=Path, required=True, help="a folder for logs and outcomes")
    parser.add_argument("--jobs", type=int, default=1, help="projects at once")
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    arguments.keep.mkdir(exist_ok=True)
    python = Path(shutil.which(arguments.python) or sys.exit(f"There is no {arguments.python}."))
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["projects"]
    projects = [
        Project(name, **listed[name]) for name in listed if name in (arguments.names or listed)
    ]

    def row(project: Project) -> str:
        try:
            found = measure(project, python, arguments.keep.resolve())
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            print(f"{project.name}: {error}", file=sys.stderr)
            return "not compared"
        name = f"{project.name} {project.version}" + "\\*" * project.guessed
        cells = [name, f"{found.tests:,}" + " (part)" * bool(project.part), found.verdict]
        cells += [f"{found.differing:,}", ", ".join(found.added)]
        print(f"| {' | '.join(cells)} |", flush=True)
        return found.verdict

    print("| project | tests | result | tests that differ | added |\n|---|---|---|---|---|")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        print_totals(Counter(pool.map(row, projects)), "project")


if __name__ == "__main__":
    main()
