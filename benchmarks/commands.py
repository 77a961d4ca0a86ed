"""Time `init`, `lock`, `release`, `rerun` and `compare` on real projects, with a warm cache.

    python benchmarks/commands.py [NAME ...] [--samerun PROGRAM] [--rounds N] [--only PART ...]

Each project runs only a few of its tests, so that samerun's own time shows. uv runs a project's
build back end on this machine, so each sdist is pinned by hash.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from common import GIT, call, unpack_sdist
from measure import SAMERUN, Command, Figure, race

PYTHONS = ["3.13", "3.14"]
PLAN = """\
name = "timed"
publish = ["**"]  # their tests have keys
python = {pythons}
requirements = {requirements}
groups = {groups}
[snapshots.current]
path = "."
[checks.tests]
{check}
"""
# A program that has already called the function once, and so has imported all that it needs.
API_CALL = """\
import pathlib, sys, time
from samerun import api
for _ in range(2):
    pathlib.Path("first.toml").unlink(missing_ok=True)
    started = time.perf_counter()
    api.{call}
print(time.perf_counter() - started)
"""


class Case(NamedTuple):
    version: str
    sha256: str
    check: str
    groups: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ("pytest",)
    rounds: int = 2


CASES = {
    "itsdangerous": Case(
        "2.2.0",
        "e0050c0b7da1eea53ffaf149c0cfbb5c6e2e2b69c4bef22c81fa6eb73e5f6173",
        'pytest = ["tests/test_itsdangerous/test_encoding.py"]',
        rounds=3,
    ),
    "sphinx": Case(
        "9.2.0",
        "90470459f3cab15d9dfed146c71cf77694b0445df17b2e0e69059cb9f7fc9ee4",
        'pytest = ["tests/test_errors.py"]',
        groups=("test",),
    ),
    "markupsafe": Case(
        "3.0.4",
        "2e9ad7dd851bf45fab9f75cbff4cb493fee9979e8d8c7c9c3ee119022518edd6",
        'pytest = ["tests/test_escape.py"]',
    ),
    "fastapi": Case(
        "0.170.9",
        "c1297aecff12d940a4aa9f0ca5225718f728dc5dea6302b6e2a9b09d72ea7ad7",
        'pytest = ["tests/test_params_repr.py"]',
        groups=("tests",),
    ),
    "django": Case(
        "5.2.20",
        "37a2895b4039ad388ffc8fb62603aba497b0c2fe884eb40ead3e8ad7a3ccad57",
        'command = ["python", "tests/runtests.py", "--parallel=1", "utils_tests.test_text"]',
        requirements=("jinja2", "numpy", "pillow", "pyyaml"),
    ),
}
USUAL = ["itsdangerous", "sphinx"]


class Row(NamedTuple):
    work: str
    figure: Figure
    api_seconds: float | None = None
    peer: str = ""
    peer_figure: Figure | None = None

    def __str__(self) -> str:
        cells = [self.work, str(self.figure), "", "", ""]
        if self.api_seconds is not None:
            cells[2] = f"{self.api_seconds:.2f} s"
        if self.peer_figure:
            cells[3] = f"`{self.peer}`: {self.peer_figure}"
            cells[4] = f"{self.figure.seconds / self.peer_figure.seconds:.1f}"
        cpu_seconds = statistics.median(run.cpu_seconds for run in self.figure.runs)
        cells.insert(2, f"{cpu_seconds:.2f} s")
        return " | ".join(cells)


@dataclass(frozen=True)
class Checkout:
    """A project in a Git repository, with a copy for uv. Keys and bundles lie beside the two."""

    case: Case
    folder: Path
    for_uv: Path
    program: Path
    rounds: int

    def samerun(self, *arguments: str) -> Command:
        return Command([self.program, *arguments], self.folder, {"SAMERUN_RUNTIME": "bubblewrap"})

    def uv(self, *arguments: str) -> Command:
        return Command([shutil.which("uv"), *arguments, "--python", sys.executable], self.for_uv)

    def api_seconds(self, function_call: str) -> float:
        words = [self.program.with_name("python"), "-P", "-c", API_CALL.format(call=function_call)]
        return float(replace(self.samerun(), words=words).run().output.split()[-1])

    def timed(
        self, work: str, ours: Command, api: str = "", peer: str = "", theirs: Command | None = None
    ) -> Row:
        contenders = {work: ours}
        if theirs:
            contenders[peer] = theirs
        figures = race(contenders, self.rounds)
        seconds = self.api_seconds(api) if api else None
        return Row(work, figures[work], seconds, peer, figures.get(peer))

    def require(self, *more: str) -> None:
        """Write the plan, and uv's list of requirements."""
        case, requirements = self.case, [*self.case.requirements, *more]
        lists = {"pythons": PYTHONS, "requirements": requirements, "groups": case.groups}
        values = {key: json.dumps(value) for key, value in lists.items()}
        (self.folder / "samerun.toml").write_text(PLAN.format(check=case.check, **values))
        (self.for_uv / "timed.in").write_text("\n".join(requirements))

    def edit_source(self) -> None:
        """Edit the package, so that the cache has no wheel of it."""
        for folder in (self.folder, self.for_uv):
            modules = [*folder.glob("src/*/__init__.py"), *folder.glob("*/__init__.py")]
            with open(
                next(path for path in modules if "test" not in path.parent.name), "a"
            ) as file:
                file.write(f"# {uuid.uuid4()}\n")

    def remove_locks(self) -> None:
        shutil.rmtree(self.folder / "samerun.lock", ignore_errors=True)


def check_out(name: str, scratch: Path, program: Path, rounds: int | None) -> Checkout:
    case = CASES[name]
    folder = unpack_sdist(name, case.version, case.sha256, scratch)
    for_uv = shutil.copytree(folder, scratch / "for-uv")
    for words in ("init", "add --force .", "commit --message import", f"tag {case.version}"):
        call(folder, *GIT, *words.split())
    checkout = Checkout(case, folder, for_uv, program, rounds or case.rounds)
    checkout.require()
    return checkout


def initing(checkout: Checkout) -> Iterator[Row]:
    remove = partial((checkout.folder / "first.toml").unlink, missing_ok=True)
    init = replace(checkout.samerun("init", "--plan", "first.toml"), before=remove)
    yield checkout.timed("`init`", init, 'init("first.toml")')
    remove()


def locking(checkout: Checkout) -> Iterator[Row]:
    """uv resolves once for all Pythons. It chooses no system library, and builds nothing."""
    lock, pins, peer = checkout.samerun("lock"), checkout.for_uv / "timed.txt", "uv pip compile"
    groups = [f"--group={group}" for group in checkout.case.groups]
    options = ["--universal", f"--python-version={PYTHONS[0]}", "--generate-hashes"]
    options += ["--no-sources", f"--output-file={pins}"]
    uv = checkout.uv("pip", "compile", "pyproject.toml", "timed.in", *groups, *options)
    build = checkout.uv("build", "--wheel")
    checkout.require("six")
    for command in (lock, uv, build):
        command.run()
    checkout.require()

    first = replace(lock, before=checkout.remove_locks)
    yield checkout.timed("`lock`, with no locks", first, "", peer, replace(uv, before=pins.unlink))
    yield checkout.timed("`lock`, nothing changed", lock, "lock()", peer, uv)

    def adding_a_requirement(command: Command) -> Command:
        def add() -> None:
            checkout.require()
            command.run()
            checkout.require("six")

        return replace(command, before=add)

    ours, theirs = adding_a_requirement(lock), adding_a_requirement(uv)
    yield checkout.timed("`lock`, one more requirement", ours, "", peer, theirs)
    checkout.require()
    lock.run()
    edited = replace(lock, before=checkout.edit_source)
    yield checkout.timed(
        "`lock`, after an edit of the source", edited, "", "uv build --wheel", build
    )


def signing(checkout: Checkout) -> Iterator[Row]:
    for key in ("../ours", "../theirs"):
        checkout.samerun("keygen", key).run()
    release = checkout.samerun("release", "--key=../ours", "--output=../first.zip")
    release.run()
    edited = replace(release, before=checkout.edit_source)
    work = "`release`, after an edit of the source"
    yield checkout.timed(work, edited, "", "uv build", checkout.uv("build"))
    yield checkout.timed(
        "`release` again", release, 'release(key="../ours", output="../first.zip")'
    )
    to_upload = replace(release, words=[*release.words, "--dist=../upload"])
    yield checkout.timed("`release --dist` again", to_upload)

    options = ["--trust=../ours.pub", "--key=../theirs", "--output=../second.zip"]
    api = 'rerun("../first.zip", "../ours.pub", key="../theirs", output="../second.zip")'
    yield checkout.timed("`rerun`", checkout.samerun("rerun", "../first.zip", *options), api)
    bundles, keys = ["../first.zip", "../second.zip"], ["../ours.pub", "../theirs.pub"]
    compare = checkout.samerun("compare", *bundles, *(f"--trust={key}" for key in keys))
    yield checkout.timed("`compare`", compare, f"compare({bundles}, {keys})")


PARTS: dict[str, Callable[[Checkout], Iterator[Row]]] = {
    "init": initing,
    "lock": locking,
    "sign": signing,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(CASES), default=USUAL)
    parser.add_argument(
        "--samerun", default=SAMERUN[0], help="the program to time, with its `python` beside it"
    )
    parser.add_argument("--rounds", type=int, help="by default 2 or 3, to end within 4 minutes")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    asked = parser.parse_args()
    if unknown := set(asked.names) - CASES.keys():
        sys.exit(f"There is no project {min(unknown)}.")
    print("| project | work | samerun | its CPU time | in the API | peer | ratio |")
    print("|---|---|---|---|---|---|---|")
    for name in asked.names:
        with tempfile.TemporaryDirectory() as scratch:
            checkout = check_out(name, Path(scratch), Path(asked.samerun).absolute(), asked.rounds)
            for part in asked.only:
                for row in PARTS[part](checkout):
                    print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
