"""Find bubblewrap on the host, or else fetch the one build that samerun itself pins."""

import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from samerun.core.formats.document import Platform
from samerun.core.formats.locks import Package
from samerun.image.conda import unpack_conda
from samerun.runtime.protocol import RuntimeUnavailable
from samerun.runtime.rootfs import unpacked
from samerun.store.cache import Cache
from samerun.store.tree import File, Tree

OLDEST = (0, 8)  # the first with --disable-userns


def _conda(file: str, size: int, sha256: str) -> Package:
    name, version, _ = file.rsplit("-", 2)
    return Package(
        origin="conda",
        subdir="linux-64",
        name=name,
        version=version,
        file=file,
        size=size,
        sha256=sha256,
    )


def pinned(platform: Platform) -> list[Package]:
    """The conda packages of the bubblewrap that samerun fetches. There are none for Arm64."""
    if platform != "linux-64":
        return []
    return [
        _conda(
            "bubblewrap-0.11.1-h008f793_0.conda",
            51188,
            "63cba44b69dc6c5685d393b9a9354c775519f9dc5cbf3429e1c5a31350479133",
        ),
        _conda(
            "libcap-2.77-hd0affe5_1.conda",
            124432,
            "37c41b1024d0c75da76822e3c079aabaf121618a32fe05e53a897b35a88008fc",
        ),
    ]


def find_bwrap(
    cache: Cache, platform: Platform, fetch: Callable[[Package], File]
) -> tuple[Path, str]:
    """The path and version of `bwrap`: the host's if it is new enough, else the pinned one."""
    if found := shutil.which("bwrap"):
        said = subprocess.run([found, "--version"], capture_output=True, text=True).stdout
        version = re.search(r"(\d+)\.(\d+)\S*", said)
        if version and (int(version[1]), int(version[2])) >= OLDEST:
            return Path(found), version[0]
    packages = pinned(platform)
    if not packages:
        raise RuntimeUnavailable(
            f"bubblewrap 0.8 or later is not installed, and samerun has no build for {platform}.",
            "Install your distribution's bubblewrap package, or start Docker.",
        )

    def read_tree() -> Tree:
        return {
            path: node
            for package in packages
            for path, node in unpack_conda(package, fetch(package), "/usr", cache.scratch).items()
        }

    root = unpacked(cache, f"bubblewrap-{packages[0].sha256}", read_tree)
    return root / "bin/bwrap", packages[0].version
