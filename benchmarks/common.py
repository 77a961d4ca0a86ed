"""What the benchmarks that hold samerun against pip have in common."""

import os
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path

from samerun.api.options import Options
from samerun.api.steps import open_stages
from samerun.lock.existing import ExistingLocks
from samerun.lock.releases import Releases
from samerun.runtime.bubblewrap import find_bwrap
from samerun.store.progress import Progress

GIT = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
PIP = [sys.executable, "-P", "-m", "pip", "--no-cache-dir"]
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Notes(Progress):
    """Keeps what samerun would tell its user along the way."""

    def __init__(self) -> None:
        self.said: list[str] = []

    def note(self, text: str) -> None:
        self.said.append(text)


def call(folder: Path, *command: str | Path, allow: tuple[int, ...] = (0,)) -> str:
    path = f"{Path(command[0]).parent}{os.pathsep}" if Path(command[0]).is_absolute() else ""
    environment = os.environ | {"PATH": path + os.environ["PATH"]}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in allow or ("--json" in command and not done.stdout):
        raise RuntimeError(f"{command} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def print_totals(totals: Counter[str], kind: str) -> None:
    """Say how many of each outcome there were. `kind` is what was counted, such as "project"."""
    if not totals:
        sys.exit(f"No {kind} has such a name.")
    print(f"\n{totals.total()} {kind}s:", "; ".join(f"{n} {k}" for k, n in totals.most_common()))


def without_network(writable: Path) -> list[str | Path]:
    """The start of a command that runs the rest as an ordinary user, with only a loopback network.

    It can write to the folder `writable` alone, and reach no socket under /run.
    """
    with open_stages(Options()) as stages:
        program, _ = find_bwrap(stages.cache, stages.platform, stages.archives.file)
    options = (
        "--die-with-parent --unshare-all --uid 65534 --gid 65534 --cap-drop ALL --ro-bind / / "
        "--dev /dev --proc /proc --tmpfs /run"
    )
    (temporary := writable / "tmp").mkdir(exist_ok=True)
    return [
        *(program, *options.split(), "--bind", writable, writable),
        *("--setenv", "TMPDIR", temporary),
    ]


def unpack_sdist(name: str, version: str, sha256: str, folder: Path) -> Path:
    """Unpack an sdist without its PKG-INFO and egg-info. Its hash must start with `sha256`."""
    with open_stages(Options()) as stages:
        releases = Releases(stages.archives, ExistingLocks(None))
        (release,) = (r for r in releases.of(name) if str(r.version) == version)
        package = releases.package(release, release.sdists[0])
        if not package.sha256.startswith(sha256):
            raise RuntimeError(f"{package.file} has the SHA-256 {package.sha256}")
        with tarfile.open(stages.archives.file(package).holder) as archive:
            sources = [
                member
                for member in archive
                if not member.name.endswith("/PKG-INFO") and ".egg-info" not in member.name
            ]
            archive.extractall(folder, sources, filter="data")
    (top,) = folder.iterdir()
    return top
