"""Take well-known projects from `init` to a rerun, and hold the outcomes against a virtualenv's.

    python benchmarks/projects.py --python python3.11 --python python3.12 [NAME...]

Prints the table of docs/projects.md. The virtualenvs run these projects' code on this machine,
so each sdist is pinned by hash, and the tests get no network.
"""

import argparse
import json
import os
import sys
import tempfile
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from common import GIT, call, unpack_sdist, without_network

Outcomes = dict[str, str]  # by test


@dataclass(frozen=True)
class Sample:
    name: str
    version: str
    shows: str
    sha256: str
    edits: tuple[tuple[str, str], ...] = ()  # to the plan that init wrote: old text, new text


SAMPLES = [
    Sample(
        "inflection",
        "0.5.1",
        "setup.py",
        "1a29730d366e996aaacffb2f1f1cb9593dc38e2ddd30c91250c6dde09ea9b417",
    ),
    Sample(
        "sqlparse",
        "0.5.3",
        "hatchling",
        "09f67787f56a0b16ecdbde1bfc7f5d9c3371ca683cfeaa8e6ff60b4807ec9272",
    ),
    Sample(
        "markupsafe",
        "3.0.2",
        "setuptools, C",
        "ee55d3edf80167e48ea11a923c7386f4669df67d7994554387f84e7d8b0a2bf0",
    ),
    Sample(
        "simplejson",
        "3.19.3",
        "setup.py, C, flat",
        "8e086896c36210ab6050f2f9f095a5f1e03c83fa0e7f296d6cba425411364680",
    ),
    Sample(
        "pluggy",
        "1.5.0",
        "setuptools-scm",
        "2cffa88e94fdc978c4c574f15f9e59b7f4201d439195c3715ca9e2486f1d0cf1",
    ),
    Sample(
        "humanize",
        "4.11.0",
        "hatch-vcs",
        "e66f36020a2d5a974c504bd2555cf770621dbdbb6d82f94a6857c0b1ea2608be",
    ),
    Sample(
        "platformdirs",
        "4.3.6",
        "hatch-vcs",
        "357fb2acbc885b0419afd3ce3ed34564c13c9b95c89360cd9563f73aa5e2b907",
    ),
    Sample(
        "click", "8.1.8", "flit", "ed53c9d8990d83c2a27deae68e4ee337473f6330c040a31d4225c9574d16096a"
    ),
    Sample(
        "itsdangerous",
        "2.2.0",
        "flit",
        "e0050c0b7da1eea53ffaf149c0cfbb5c6e2e2b69c4bef22c81fa6eb73e5f6173",
    ),
    Sample(
        "tomlkit",
        "0.13.2",
        "poetry-core",
        "fff5fe59a87295b278abd31bec92c15d9bc4a06885ab12bcea52c71119392e79",
    ),
    Sample(
        "cachetools",
        "5.5.0",
        "setuptools",
        "2cc24fb4cbe39633fb7badd9db9ca6295d766d9c2995f245725a46715d050f2a",
    ),
    Sample(
        "six",
        "1.17.0",
        "setup.py, one module",
        "ff70335d468e7eb6ec65b95b99d3a2836546063f63acc5171de367e834932a81",
        edits=(('# programs = ["git"]', 'programs = ["tk", "xorg-libx11"]'),),
    ),
    Sample(
        "python-dateutil",
        "2.9.0.post0",
        "setuptools-scm, data",
        "37dd54208da7e1cd875388217d5e00ebd4179249f90fb72437e91a35459a0ad3",
    ),
    Sample(
        "dep-logic",
        "0.4.10",
        "pdm-backend",
        "d2fe0626ae5700c5d3788f7105015a291bd1f4e4ae83287e7094e2feb503f859",
        edits=(('"pytest>=7.4.3"', '"pytest>=7.4.3", "packaging<25"'),),
    ),
]

# pytest's own tally, so that the two sides share no code of ours.
TALLY = """\
import json
import os

def pytest_terminal_summary(terminalreporter):
    kinds = ["passed", "xpassed", "skipped", "xfailed", "error", "failed"]
    tests = {r.nodeid: kind for kind in kinds for r in terminalreporter.stats.get(kind, [])}
    with open("tally.json", "w") as file:
        json.dump(tests, file)
"""


def samerun(folder: Path, *arguments: str | Path, allow: tuple[int, ...] = (0,)) -> str:
    return call(folder, sys.executable, "-P", "-m", "samerun", *arguments, allow=allow)


def check_out(sample: Sample, folder: Path) -> Path:
    """The sdist as a maintainer's repository: committed and tagged, without its PKG-INFO."""
    top = unpack_sdist(sample.name, sample.version, sample.sha256, folder)
    for words in ("init", "add --force .", "commit --message import", f"tag {sample.version}"):
        call(top, *GIT, *words.split())
    return top


def in_cells(sample: Sample, top: Path, pythons: list[str]) -> tuple[dict[str, Outcomes], bool]:
    """The release's outcomes by Python, and whether a rerun gave the same verdicts."""
    samerun(top, "init", *(f"--python={python}" for python in pythons))
    plan = (top / "samerun.toml").read_text()
    for old, new in [('"pytest"', '"pytest==8.3.5"'), *sample.edits]:
        plan = plan.replace(old, new, 1)
    (top / "samerun.toml").write_text(plan)
    key, stranger = top.parent / "key", top.parent / "stranger"
    samerun(top, "keygen", key)
    samerun(top, "keygen", stranger)
    first = json.loads(samerun(top, "release", "--json", "--key", key, allow=(0, 1)))["cells"]
    (bundle,) = top.glob("dist/*.zip")
    rerun = ["rerun", str(bundle), "--json", f"--trust={key}.pub", f"--key={stranger}"]
    second = json.loads(samerun(top.parent, *rerun, allow=(0, 1)))["cells"]
    digests = [[cell["verdict_digest"] for cell in cells] for cells in (first, second)]
    return {cell["python"]: cell["tests"] for cell in first}, digests[0] == digests[1]


def in_virtualenv(sample: Sample, plan_file: Path, interpreter: str, folder: Path) -> Outcomes:
    plan = tomllib.loads(plan_file.read_text())
    top, python = check_out(sample, folder / "source"), folder / "venv/bin/python"
    extras = ",".join(plan["snapshots"]["current"].get("extras", []))
    call(top, interpreter, "-m", "venv", "--without-pip", folder / "venv")
    install = ["install", "--no-compile", "--editable", f".[{extras}]" if extras else "."]
    call(
        top, sys.executable, "-P", "-m", "pip", "--python", python, *install, *plan["requirements"]
    )
    variables = [
        f"{name}={value}" for name, value in plan["checks"]["tests"].get("env", {}).items()
    ]
    (top / "tally.py").write_text(TALLY)
    pytest = [python, "-m", "pytest", "-p", "tally", *plan["checks"]["tests"]["pytest"]]
    path = f"PATH={python.parent}:{os.environ['PATH']}"
    call(top, *without_network(), "env", path, *variables, *pytest, allow=(0, 1))
    outcomes: Outcomes = json.loads((top / "tally.json").read_text())
    return outcomes


def summary(by_python: dict[str, Outcomes]) -> str:
    texts = {
        python: ", ".join(f"{n:,} {kind}" for kind, n in Counter(tests.values()).most_common())
        for python, tests in by_python.items()
    }
    if len(set(texts.values())) == 1:
        return texts.popitem()[1]
    return "; ".join(f"{python}: {text}" for python, text in texts.items())


def measure(sample: Sample, interpreters: dict[str, str], folder: Path) -> list[str]:
    top = check_out(sample, folder / "cells")
    ours, repeats = in_cells(sample, top, list(interpreters))
    theirs = {
        python: in_virtualenv(sample, top / "samerun.toml", interpreter, folder / python)
        for python, interpreter in interpreters.items()
    }
    differing = sorted(
        {test for python in ours for test, _ in ours[python].items() ^ theirs[python].items()}
    )
    for test in differing:
        print(f"{sample.name}: {test} differs", file=sys.stderr)
    return [
        f"{sample.name} {sample.version}",
        sample.shows,
        summary(ours),
        summary(theirs),
        str(len(differing)),
        "same" if repeats else "DIFFERENT",
        ", ".join(f"`{new}`" for _, new in sample.edits) or "none",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="append", required=True, help="for the virtualenvs")
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    ask = "import sys; print(*sys.version_info[:2], sep='.')"
    interpreters = {call(Path(), each, "-c", ask).strip(): each for each in arguments.python}
    print(
        "| project | build | samerun | virtualenv | tests that differ | rerun | plan lines added |"
    )
    print("|---|---|---|---|---|---|---|")
    for sample in SAMPLES:
        if sample.name in (arguments.names or [sample.name]):
            with tempfile.TemporaryDirectory() as folder:
                print(f"| {' | '.join(measure(sample, interpreters, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
