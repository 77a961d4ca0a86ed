"""Choose the container runtime: by default Docker if an engine answers, and else bubblewrap."""

import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from samerun.core.formats.document import Platform
from samerun.core.formats.locks import Package
from samerun.errors import SamerunError
from samerun.runtime.bubblewrap import Bubblewrap
from samerun.runtime.bwrap_program import find_bwrap
from samerun.runtime.protocol import Runtime, RuntimeName, RuntimeUnavailable
from samerun.store.cache import Cache
from samerun.store.tree import File

if TYPE_CHECKING:
    from samerun.runtime.docker import Docker


def host_platform() -> Platform:
    """The platform of the images that this machine can run, by conda's name for it."""
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        return "linux-64"
    if machine in ("aarch64", "arm64"):
        return "linux-aarch64"
    raise SamerunError(f"samerun has no images for {machine}.", "Use an x86-64 or Arm64 machine.")


def choose_runtime(
    name: RuntimeName | None, cache: Cache, fetch: Callable[[Package], File]
) -> Runtime:
    """The runtime that the user named. With no name, Docker if it answers, and else bubblewrap."""
    if engine := docker_engine(name, cache.root, cache.scratch):
        return engine
    if sys.platform != "linux":
        raise RuntimeUnavailable(
            "bubblewrap needs Linux, and no Docker engine is in use.", "Start Docker and use that."
        )
    return Bubblewrap(cache, *find_bwrap(cache, host_platform(), fetch))


def docker_engine(
    name: str | None, cache_root: Path, scratch: Path | None = None
) -> "Docker | None":
    """Connect to Docker. None if the user chose bubblewrap, or chose nothing and Docker is down.

    Without a `name`, the variable SAMERUN_RUNTIME chooses.
    """
    name = (name or os.environ.get("SAMERUN_RUNTIME", "")).lower()
    if name not in ("", *RuntimeName):
        raise SamerunError(f"There is no runtime {name!r}.", "Choose docker or bubblewrap.")
    if name == RuntimeName.BUBBLEWRAP:
        return None
    from samerun.runtime.docker import Docker  # noqa: PLC0415 (Docker's SDK is slow to import)

    try:
        return Docker(cache_root, scratch)
    except RuntimeUnavailable:
        if name == RuntimeName.DOCKER:
            raise
        return None
