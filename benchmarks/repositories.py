"""Run `init` and `run` in real Git repositories, and hold each against its own tool.

    python benchmarks/repositories.py --checkouts FOLDER --commands FILE --tools FOLDER \\
        --python PATH... --keep FOLDER [--own-only] [NAME...]

repositories.toml lists the repositories, and explains the file of their own commands. Nothing is
fetched: each must be checked out as FOLDER/NAME. Their set-up commands run on this machine, with
its network. Their tests get no network. The own tools' results are kept, and used again.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from agreement import NO_EDIT, PRINTED_LINES, SILENTLY_WRONG, Attempt, Cell, classify, differences
from common import print_totals
from own_tools import Commands, Oracle, Repository, fresh_copy, with_own_tool
from packaging.utils import canonicalize_name
from projects import MOST_ROUNDS, count, follow, samerun
from virtualenvs import version_of

_COLUMNS = [
    "repository",
    "shape",
    "own tool",
    "result",
    "added",
    "differences in tests, packages",
    "packages absent, extra",
    "samerun's other checks",
    "its own other checks",
]


def oracle_of(repository: Repository, arguments: argparse.Namespace, logs: Path) -> Oracle:
    """What the repository's own tool does. It runs only if `logs` has no result for it yet."""
    listed = tomllib.loads(arguments.commands.read_text())
    if repository.name not in listed:
        raise RuntimeError(f"{arguments.commands} has no table [{repository.name}]")
    commands = Commands(**listed[repository.name])
    inputs = (repository.commit, repository.folder, repository.python, commands)
    kept = logs / f"own.{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}.json"
    if not kept.exists():
        pythons = {version_of(python): python for python in arguments.python}
        if repository.python not in pythons:
            raise RuntimeError(f"no --python is a Python {repository.python}")
        with tempfile.TemporaryDirectory() as name:
            start = fresh_copy(repository, arguments.checkouts, Path(name))
            python = pythons[repository.python]
            found = with_own_tool(commands, start, Path(name), python, arguments.tools, logs)
        kept.write_text(json.dumps(found, indent=1))
    oracle: Oracle = json.loads(kept.read_text())
    return oracle


def run_plan(plan_file: Path, options: list[str], log: Path) -> Attempt:
    """Run all of a plan's cells, and tell those that run tests from the other checks."""
    start = plan_file.parent
    printed, said = samerun(start, log, "run", "--json", "--runtime=bubblewrap", *options)
    if not printed:
        return Attempt(said)
    settings = tomllib.loads(plan_file.read_text())["checks"]
    (image_lock,) = start.glob("samerun.lock/containers/*.json")
    images = json.loads(image_lock.read_text())["images"]
    cells, checks = [], {}
    for result in json.loads(printed)["cells"]:
        check, tests = result["check"], result["tests"] or {}
        name = f"{check}/{result['snapshot']}"
        is_green = result["status"] == "as-expected"
        said += "\n".join(["", result["error"] or "", *result["warnings"]])
        with log.open("a") as output:
            for cell_log in (start / result["folder"]).glob("log*"):
                output.write(f"--- {name}\n{cell_log.read_text(errors='replace')}\n")
        if "pytest" in settings[check] or "test" in check or set(tests) - {"command"}:
            cells.append(Cell(name, is_green, tests, _versions(images, result)))
        elif checks.get(check) != "red":
            checks[check] = "green" if is_green else "red"
    locks = "".join(lock.read_text() for lock in start.glob("samerun.lock/*/*.json"))
    return Attempt(said, cells, checks, locks)


def _versions(images: list[dict[str, Any]], cell: dict[str, Any]) -> dict[str, str]:
    """The version of each package that the cell's image takes from an index."""
    spec = {}
    for image in images:
        if image["purpose"] != "run" or cell["snapshot"] not in image["snapshots"]:
            continue
        if cell["check"] in image.get("checks", ()) or not (spec or image.get("checks")):
            spec = image["spec"]
    packages = spec["wheels"] + [built["sdist"] for built in spec["sdists"] if "git" not in built]
    return {canonicalize_name(package["name"]): package["version"] for package in packages}


def compare(repository: Repository, oracle: Oracle, start: Path, logs: Path) -> list[str]:
    """Run samerun in `start`, following its advice. Return the row's cells from `result` on."""
    log, plan_file = logs / "samerun.log", start / "samerun.toml"
    log.write_text("")
    from_init = "".join(samerun(start, log, "init", f"--python={repository.python}"))
    added: list[str] = []
    options: list[str] = []
    report = []
    for number in range(1, MOST_ROUNDS + 1):
        attempt = run_plan(plan_file, options, log) if plan_file.exists() else Attempt("")
        attempt = replace(attempt, said=from_init + attempt.said)
        found = differences(repository, oracle, attempt)
        result = classify(oracle, attempt, found, edited=bool(added))
        report += [f"round {number}: {result}", *found.lines(), ""]
        if result in (NO_EDIT, PRINTED_LINES, SILENTLY_WRONG) or not plan_file.exists():
            break
        approvals = _approvals(repository, attempt.said, options)
        lines = follow(attempt.said, plan_file)
        if not (approvals or lines) or number == MOST_ROUNDS:
            break
        options += approvals
        added += approvals + lines
        samerun(start, log, "lock", *options)

    (logs / "differences.txt").write_text("\n".join(report))
    (logs / "samerun.toml").write_text(plan_file.read_text() if plan_file.exists() else "")
    shutil.rmtree(logs / "samerun.lock", ignore_errors=True)
    if (start / "samerun.lock").exists():
        shutil.copytree(start / "samerun.lock", logs / "samerun.lock")
    sets = f"{len(found.absent)}, {len(found.extra)}" if repository.locked else ""
    counts = f"{len(found.tests):,}, {len(found.packages)}"
    return [result, ", ".join(added), counts, sets, _listed(attempt.checks)]


def _approvals(repository: Repository, said: str, given: list[str]) -> list[str]:
    """The new `--allow-git` options that samerun printed, for addresses that have a checkout."""
    options = set()
    for address in re.findall(r"--allow-git[ =]'?([^\s`']+)", said):
        address = address.rstrip(".,")
        if address.removesuffix(".git") in repository.git:
            options.add(f"--allow-git={address}")
    return sorted(options - set(given))


def _listed(checks: dict[str, str]) -> str:
    return ", ".join(f"{name} {ending}" for name, ending in checks.items())


def measure(repository: Repository, arguments: argparse.Namespace) -> list[str]:
    """One repository's row of the table."""
    (logs := arguments.keep / repository.name).mkdir(exist_ok=True)
    row = [repository.source, repository.shape]
    try:
        oracle = oracle_of(repository, arguments, logs)
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        print(f"{repository.name}: {error}", file=sys.stderr)
        return [*row, "cannot run", "not compared", "", "", "", "", ""]
    tests = " + ".join(f"{count(run['tests']):,}" for run in oracle["runs"])
    row.append(f"{tests} tests, {'green' if oracle['green'] else 'red'}")
    if arguments.own_only or repository.waiting:
        row += ["not compared", repository.waiting, "", "", ""]
    else:
        with tempfile.TemporaryDirectory() as name:
            start = fresh_copy(repository, arguments.checkouts, Path(name))
            row += compare(repository, oracle, start, logs)
    return [*row, _listed(oracle["checks"])]


def redirect_git(repositories: list[Repository], checkouts: Path, file: Path) -> None:
    """Make Git, on both sides, take each listed address from its checkout."""
    lines = []
    for repository in repositories:
        for address, name in repository.git.items():
            lines.append(f'[url "{(checkouts / name).as_uri()}"]')
            lines += [f"insteadOf = {address}", f"insteadOf = {address}.git"]
    file.write_text("".join(f"{line}\n" for line in lines))
    os.environ["GIT_CONFIG_GLOBAL"] = str(file)


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkouts", type=path, required=True, help="a folder of Git checkouts")
    parser.add_argument("--commands", type=path, required=True, help="their own commands, as TOML")
    parser.add_argument("--tools", type=path, required=True, help="the folder of uv, tox and so on")
    parser.add_argument("--python", type=path, action="append", default=[], help="repeatable")
    parser.add_argument("--keep", type=path, required=True, help="a folder for logs and outcomes")
    parser.add_argument("--own-only", action="store_true", help="do not run samerun")
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    arguments.keep.mkdir(exist_ok=True)
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    if unknown := set(arguments.names) - set(listed):
        parser.error(f"repositories.toml does not list {', '.join(sorted(unknown))}")
    repositories = [Repository(name, **keys) for name, keys in listed.items()]
    redirect_git(repositories, arguments.checkouts, arguments.keep / "gitconfig")

    for held_out, kind in ((False, "tuned-on checkout"), (True, "held-out checkout")):
        totals: Counter[str] = Counter()
        for repository in repositories:
            if repository.held_out != held_out or repository.name not in (
                arguments.names or listed
            ):
                continue
            if not totals:
                print(f"\n| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
            row = measure(repository, arguments)
            print(f"| {' | '.join(row)} |", flush=True)
            totals[row[_COLUMNS.index("result")]] += 1
        if totals:
            print_totals(totals, kind)


if __name__ == "__main__":
    main()
