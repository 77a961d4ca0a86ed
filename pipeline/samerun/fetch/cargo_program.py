"""Find a cargo to run on the host: the user's own, or else the newest in their conda channel."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import rattler
from conda_package_streaming.package_streaming import stream_conda_component

from samerun.errors import SamerunError
from samerun.fetch.client import Client
from samerun.fetch.repodata import Listing
from samerun.host.packages import CONDA_PROGRAMS, PROGRAM_SUFFIX, root_folder
from samerun.host.process import find_program
from samerun.store.cache import Cache
from samerun.store.tree import File

OLDEST = (1, 84)  # the first that can choose crates for another release of Rust than its own

_INSTALL = f"Install Rust {OLDEST[0]}.{OLDEST[1]} or later, so that `cargo` is on PATH."
# cargo asks rustc for its version, even if it compiles nothing. Only these reach the host's disk.
_NEEDED = re.compile(
    r"bin/(cargo|rustc)|lib/lib(rustc_driver|LLVM|std)[\w.-]*"
    r"|Library/bin/((cargo|rustc)\.exe|(rustc_driver|LLVM|std)[\w.-]*\.dll)"
)

Download = Callable[[Client, str, str, int], File | None]  # by address, SHA-256 and size


@dataclass(frozen=True)
class CargoProgram:
    """A cargo on the host, with the variables that it needs besides the user's."""

    path: str
    home: Path  # has its settings, and what it downloads
    variables: dict[str, str] = field(default_factory=dict)

    def run(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """Run cargo in the root folder.

        cargo and rustup obey files in their working folder and above it. In the root, those can
        only be the machine's own, even if samerun's cache lies inside a project.
        """
        fixed = {"CARGO_HOME": str(self.home), "RUSTUP_AUTO_INSTALL": "0"}
        return subprocess.run(
            [self.path, *arguments],
            cwd=root_folder(),
            env=os.environ | fixed | self.variables | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )

    def is_usable(self) -> bool:
        try:
            version = re.match(r"cargo (\d+)\.(\d+)", self.run("--version").stdout)
        except OSError:
            return False
        return version is not None and (int(version[1]), int(version[2])) >= OLDEST


def find_cargo(
    cache: Cache,
    channel: Callable[[], Client],
    download: Download,
    note: Callable[[str], None],
) -> CargoProgram:
    """The host's cargo if it is new enough. No lock has a say in which other one is taken."""
    found, home = find_program("cargo"), _home(cache.scratch)
    if found and os.path.isabs(found) and (own := CargoProgram(found, home)).is_usable():
        return own
    try:
        record, archive = _newest_rust(cache, channel(), download)
    except SamerunError as error:
        raise SamerunError(
            f"No cargo was found to fetch crates. {error.problem}", _INSTALL
        ) from None
    note(f"Crates are fetched with the cargo of conda-forge's Rust {record.version}.")
    programs = _unpack(record.file_name, archive, cache.scratch) / CONDA_PROGRAMS
    cargo, rustc = (str(programs / f"{name}{PROGRAM_SUFFIX}") for name in ("cargo", "rustc"))
    program = CargoProgram(cargo, home, {"RUSTC": rustc})
    if not program.is_usable():
        problem = f"The cargo in {record.file_name} is too old, or cannot run here."
        raise SamerunError(problem, _INSTALL)
    return program


def _newest_rust(
    cache: Cache, client: Client, download: Download
) -> tuple[rattler.RepoDataRecord, File]:
    """The newest Rust for the host, not for the cells, from the first mirror that has one."""
    subdir = str(rattler.Subdir.current())
    failure = SamerunError(f"The conda channel has no Rust for {subdir}.", _INSTALL)
    for url in client.mirror.urls:
        try:
            listing = client.listings.get(
                f"{url}/{subdir}", partial(Listing, client, cache, url, subdir)
            )
            records = listing.records(rattler.PackageName("rust"))
            if usable := [record for record in records if record.sha256 and record.size]:
                newest = max(usable, key=lambda record: (record.version, record.build_number))
                sha256, address = newest.sha256.hex(), f"{url}/{subdir}/{newest.file_name}"
                if archive := cache.find(sha256) or download(client, address, sha256, newest.size):
                    return newest, archive
        except SamerunError as error:
            failure = error
    raise failure


def _unpack(name: str, archive: File, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with open(archive.holder, "rb") as stream:
        for tar, member in stream_conda_component(name, stream, "pkg"):
            if _NEEDED.fullmatch(member.name):
                tar.extract(member, folder, filter="data")
    return folder


def _home(scratch: Path) -> Path:
    """The user's cargo folder. A relative one would let a project choose the settings."""
    home = Path(os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo"))
    return home if home.is_absolute() else scratch / "cargo"
