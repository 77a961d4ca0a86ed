"""Take real projects from `init` to an index and a plain virtualenv, and time their builds.

python benchmarks/publishing.py [NAME ...] [--rerun-on RUNTIME]
"""

import argparse
import filecmp
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from common import GIT, PYTHON, call, unpack_sdist, without_network
from measure import SAMERUN, Command

TOOLS = Path(sys.executable).parent


class Case(NamedTuple):
    version: str
    sha256: str
    use: str  # code that needs the compiled part
    line: str = ""  # one that samerun prints, for the top of the plan


CASES = {
    "itsdangerous": Case("2.2.0", "e0050c0b7da1eea5", "import itsdangerous"),
    "markupsafe": Case("3.0.4", "2e9ad7dd851bf45f", "import markupsafe._speedups"),
    "kiwisolver": Case(
        "1.4.9", "c3b22c26c6fd6811", "import kiwisolver; kiwisolver.Solver().dumps()"
    ),
    "pyyaml": Case(
        "6.0.5",
        "0a4ff1cc504d5eb9",
        "import yaml; yaml.load('a', yaml.CLoader)",
        'programs = ["yaml"]',
    ),
    "rpds-py": Case("2026.12.2", "25ef24f80492d603", "import rpds; rpds.List([1])"),
}


@contextmanager
def loopback_index(folder: Path) -> Iterator[str]:
    """The address of a pypiserver that anyone may upload to."""
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"run -i 127.0.0.1 -p {port} -a . -P . --disable-fallback".split()
    quiet = subprocess.DEVNULL
    with subprocess.Popen([TOOLS / "pypi-server", *options, folder], stderr=quiet) as server:
        try:
            for _ in range(300):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def release(name: str, case: Case, scratch: Path) -> Path:
    project = unpack_sdist(name, case.version, case.sha256, scratch / "source")
    if name == "pyyaml":  # without this, `twine check --strict` refuses any build of it
        (project / "setup.cfg").write_text(
            "[metadata]\nlong_description_content_type = text/plain\n"
        )
    for words in (["init"], ["add", "."], ["commit", "-m", "Release"], ["tag", case.version]):
        call(project, *GIT, *words)
    call(project, *SAMERUN, "init", "--python", PYTHON)
    plan = project / "samerun.toml"
    plan.write_text(f"{case.line}\n{plan.read_text()}")
    call(project, *SAMERUN, "release", "--dist", "dist/upload", "--output", "dist/first.zip")
    return project


def publish(name: str, case: Case, project: Path, scratch: Path) -> Path:
    """Check the files, upload them, and use the wheel as a stranger would. Returns the wheel."""
    files = sorted((project / "dist/upload").iterdir())
    (wheel,) = (file for file in files if file.suffix == ".whl")
    call(project, TOOLS / "twine", "check", "--strict", *files)
    if not wheel.stem.endswith("-any"):
        shown = " ".join(call(project, TOOLS / "auditwheel", "show", wheel).split())
        if 'platform tag: "manylinux' not in shown:
            sys.exit(shown)
    python = scratch / "plain/bin/python"
    call(scratch, sys.executable, "-m", "venv", "plain")
    with loopback_index(scratch / "index") as url:
        login = ["--repository-url", url, "-u", "anyone", "-p", "anything"]
        call(project, TOOLS / "twine", "upload", *login, *files)
        only_there = ["--isolated", "--only-binary=:all:", "--index-url", f"{url}/simple"]
        call(scratch, python, "-m", "pip", "install", "--no-cache-dir", *only_there, name)
    call(scratch, *without_network(scratch), python, "-c", case.use)
    return wheel


def repeats(wheel: Path, project: Path, scratch: Path, runtime: str) -> bool:
    """Whether a rerun from an empty cache builds the same bytes."""
    words = [
        *SAMERUN,
        "rerun",
        "dist/first.zip",
        "--runtime",
        runtime,
        "--output",
        "dist/again.zip",
    ]
    Command(words, project, {"SAMERUN_CACHE": scratch / "cache"}).run()
    with zipfile.ZipFile(project / "dist/again.zip") as bundle:
        copies = [name for name in bundle.namelist() if name.endswith(f"/{wheel.name}")]
        return filecmp.cmp(bundle.extract(copies[0], scratch), wheel, shallow=False)


def build_times(project: Path, scratch: Path) -> tuple[float, float]:
    """The seconds that samerun and uv take for a wheel after an edit, with their tools cached."""
    copy = shutil.copytree(project, scratch / "for-uv")
    uv = Command([shutil.which("uv"), "build", "--wheel", "--python", sys.executable], copy)
    uv.run()
    call(copy, *GIT, "clean", "-fdx")
    for folder in (project, copy):
        with open(folder / "pyproject.toml", "a") as settings:
            settings.write(f"\n# {scratch.name}\n")
    return Command([*SAMERUN, "lock"], project).run().seconds, uv.run().seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(CASES), default=list(CASES))
    parser.add_argument("--rerun-on", default="docker", help="the runtime of the rerun")
    asked = parser.parse_args()
    print("| wheel | same bytes in a rerun | `samerun lock` | `uv build` |\n|---|---|---|---|")
    for name in asked.names:
        with tempfile.TemporaryDirectory() as folder:
            scratch, case = Path(folder), CASES[name]
            scratch.chmod(0o755)
            project = release(name, case, scratch)
            wheel = publish(name, case, project, scratch)
            same = "yes" if repeats(wheel, project, scratch, asked.rerun_on) else "no"
            ours, uv = build_times(project, scratch)
            print(f"| {wheel.name} | {same} | {ours:.1f} s | {uv:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
