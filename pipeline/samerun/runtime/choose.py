"""Docker when an engine answers, else bubblewrap."""

import platform
import sys
from collections.abc import Callable

from samerun.cache import Cache
from samerun.errors import SamerunError
from samerun.formats.document import Platform
from samerun.formats.locks import Package
from samerun.runtime.protocol import Runtime, RuntimeName, RuntimeUnavailable
from samerun.tree import File


def host_platform() -> Platform:
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        return "linux-64"
    if machine in ("aarch64", "arm64"):
        return "linux-aarch64"
    raise SamerunError(f"samerun has no images for {machine}.", "Use an x86-64 or Arm64 machine.")


def choose_runtime(
    name: RuntimeName | None, cache: Cache, fetch: Callable[[Package], File]
) -> Runtime:
    if name != RuntimeName.BUBBLEWRAP:
        from samerun.runtime.docker import Docker

        try:
            return Docker(cache.root, cache.scratch)
        except RuntimeUnavailable:
            if name == RuntimeName.DOCKER:
                raise
    if sys.platform != "linux":
        raise RuntimeUnavailable(
            "bubblewrap needs Linux, and no Docker engine is in use.", "Start Docker and use that."
        )
    from samerun.runtime.bubblewrap import Bubblewrap
    from samerun.runtime.bwrap_program import find_bwrap

    return Bubblewrap(cache, *find_bwrap(cache, host_platform(), fetch))
