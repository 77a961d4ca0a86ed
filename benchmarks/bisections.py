"""Bisect real regressions, and time one search beside a loop of `uv run`.

python benchmarks/bisections.py [NAME ...] [--click URL]
"""

import argparse
import json
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from common import GIT, PIP, PYTHON, call, unpack_sdist
from measure import SAMERUN, Command, Run

REPOSITORY = Path(__file__).parent.parent
EXAMPLES = REPOSITORY / "examples/regressions"
CHUNKS = """\
from live_trace.tests.support import HELLO_WORLD, reading

counts = [reading(each).requests.total_count for each in HELLO_WORLD]
assert counts == [1, 1, 1], counts
"""
FLASK = ("flask", "3.1.3", "0ef0e52b8a9cd932855379197dd8f94047b359ca0a78695144304cb45f87c9eb")
ROUNDS = 5

Rows = Iterator[tuple[str, Run]]


def warm_cache(scratch: Path) -> dict[str, object]:
    """The variables for new caches, in which samerun has only the image of this Python."""
    cache, folder = scratch / "cache", scratch / "warm"
    shutil.rmtree(cache, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    plan = f'name = "warm"\npython = "{PYTHON}"\n[checks.a]\ncommand = ["true"]\n'
    (folder / "samerun.toml").write_text(plan)
    variables = {"SAMERUN_CACHE": cache, "UV_CACHE_DIR": cache / "uv", "UV_PYTHON": sys.executable}
    for command in ("lock", "run"):
        Command([*SAMERUN, command], folder, variables).run()
    return {**variables}


def bisect(folder: Path, *arguments: str) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        variables = warm_cache(Path(scratch))
        run = Command([*SAMERUN, "bisect", "--json", *arguments], folder, variables).run()
    if '"bundle": null' in run.output:
        sys.exit(f"No bundle was written:\n{run.output}")
    return run


def releases(folder: Path, asked: argparse.Namespace) -> Rows:
    shutil.copytree(EXAMPLES, folder)
    script = ["lookup_default.py", "--package", "click"]
    yield "click, from 8.3.1 back", bisect(folder, *script, "--bad", "8.3.1")
    yield "click, with no ends", bisect(folder, *script)
    yield "sqlparse, with no ends", bisect(folder, "hints.py", "--package", "sqlparse")
    if asked.click:
        ends = ["--good", "8.2.2", "--bad", "8.3.0"]
        yield "click's commits", bisect(folder, "lookup_default.py", "--git", asked.click, *ends)


def adk(folder: Path, _: argparse.Namespace) -> Rows:
    shutil.copytree(REPOSITORY / "diagnostics/live_trace", folder / "live_trace")
    (folder / "chunks.py").write_text(CHUNKS)
    needs = ["--input", "live_trace", "--with", "pytest", "--with", "cryptography"]
    ends = ["--bad", "2.11.0", "--good", "2.17.1"]
    yield "ADK", bisect(folder, "chunks.py", "--package", "google-adk", *needs, *ends)


def flask(folder: Path, _: argparse.Namespace) -> Rows:
    folder = unpack_sdist(*FLASK, folder)
    for words in (["init"], ["add", "."], ["commit", "--message", "Release"]):
        call(folder, *GIT, *words)
    Command([*SAMERUN, "init", "--python", PYTHON], folder).run()
    plan = folder / "samerun.toml"
    public = 'publish = ["tests/test_apps/.env"]'  # samerun would take that for credentials
    plan.write_text(re.sub(r"(?m)^pins = .*", public, plan.read_text()))
    call(folder, *GIT, "add", "samerun.toml")
    yield "Flask, from its uv.lock", bisect(folder, "--good", "HEAD")
    # With a new cache, samerun would not know the first search's files for its own.
    call(folder, *GIT, "clean", "-fdx")
    yield "Flask, from a date", bisect(folder, "--good", "2026-03-01")


def timed(folder: Path, _: argparse.Namespace) -> Rows:
    """64 releases of platformdirs, one of which added a function. Only Python's image is warm."""
    folder.mkdir()
    (folder / "site_log.py").write_text("import platformdirs\nplatformdirs.site_log_dir\n")
    listed = call(folder, *PIP, "index", "versions", "--json", "platformdirs")
    newest, *_rest, oldest = versions = json.loads(listed)["versions"][:64]
    ends = ["--package", "platformdirs", "--good", newest, "--bad", oldest]
    loop = 'for v; do uv run --no-project --with "platformdirs==$v" site_log.py || true; done'
    contenders = {
        f"samerun, {len(versions)} releases": [*SAMERUN, "bisect", "--json", "site_log.py", *ends],
        "a loop of `uv run --with` over all of them": ["sh", "-c", loop, "sh", *versions],
    }
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        caches = warm_cache(folder)
        for name, words in contenders.items():
            runs[name].append(Command(words, folder, caches).run())
    for name, each in runs.items():
        median = statistics.median_low(run.seconds for run in each)
        yield name, next(run for run in each if run.seconds == median)


def main() -> None:
    cases: dict[str, Callable[[Path, argparse.Namespace], Rows]] = {
        each.__name__: each for each in (releases, adk, flask, timed)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(cases), default=list(cases))
    parser.add_argument("--click", help="where click's repository is, to search its commits too")
    asked = parser.parse_args()
    print("| search | found | time |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in asked.names:
            for title, run in cases[name](Path(scratch, name), asked):
                found = re.findall(r'"finding": "(.*)"', run.output)
                print(f"| {title} | {''.join(found)} | {run.seconds:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
