"""Bisect the public regressions of regressions.toml, and compare each culprit with the known one.

python benchmarks/regressions.py [NAME ...] [--set tuning|held-out] [--logs DIR]
"""

import argparse
import json
import subprocess
import tempfile
import time
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from common import print_totals
from measure import SAMERUN
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

CASES = Path(__file__).with_suffix(".toml")


def bisect(case: dict[str, Any]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "repro.py").write_text(case["script"])
        if "requirements" in case:
            Path(folder, "requirements.txt").write_text(case["requirements"])
        words = [*SAMERUN, "bisect", "repro.py", *case["arguments"], "--json"]
        return subprocess.run(
            words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )


def is_same_release(named: dict[str, str], known: dict[str, str]) -> bool:
    if canonicalize_name(named["name"]) != canonicalize_name(known["name"]):
        return False
    try:
        return Version(str(named["bad"])) == Version(known["bad"])
    except InvalidVersion:  # a package that was removed has no bad version
        return False


def judge(done: subprocess.CompletedProcess[str], known: dict[str, str]) -> tuple[str, str]:
    """Whether the search was right, wrong or named none, and what it said."""
    report = json.loads(done.stdout or "{}")
    if "finding" not in report:
        last_line = done.stderr.strip().rpartition("\n")[2]
        return "none", f"Exited with {done.returncode}: {last_line}"
    named = report["culprits"]
    if not named:
        return "none", report["finding"]
    if len(named) == 1 and is_same_release(named[0], known):
        return "right", report["finding"]
    return "wrong", report["finding"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--set", choices=["tuning", "held-out"], help="run only this set")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep stderr and the JSON here")
    asked = parser.parse_args()
    cases = tomllib.loads(CASES.read_text())["cases"]
    if unknown := set(asked.names) - {case["name"] for case in cases}:
        parser.error(f"{CASES.name} has no case named {', '.join(sorted(unknown))}")
    if asked.logs:
        asked.logs.mkdir(parents=True, exist_ok=True)
    totals: Counter[str] = Counter()
    print("| case | cause | result | time | finding |\n|---|---|---|---|---|")
    for case in cases:
        name = case["name"]
        if (asked.names and name not in asked.names) or asked.set not in (None, case["set"]):
            continue
        started = time.perf_counter()
        done = bisect(case)
        seconds = time.perf_counter() - started
        if asked.logs:
            (asked.logs / f"{name}.log").write_text(done.stderr)
            (asked.logs / f"{name}.json").write_text(done.stdout)
        result, finding = judge(done, case["culprit"])
        totals[result] += 1
        print(f"| {name} | {case['cause']} | {result} | {seconds:.0f} s | {finding} |", flush=True)
    print_totals(totals, "regression")


if __name__ == "__main__":
    main()
