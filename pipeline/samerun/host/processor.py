"""Tell which kind of processor this machine has, whatever its system calls it."""

import os
import platform
import sys

from samerun.core.formats.document import Platform
from samerun.errors import SamerunError

PLATFORMS: dict[str, Platform] = {
    "x86_64": "linux-64",
    "amd64": "linux-64",
    "aarch64": "linux-aarch64",
    "arm64": "linux-aarch64",
}


def is_arm() -> bool:
    """Whether it is a 64-bit Arm. Linux says aarch64, macOS arm64, and Windows ARM64."""
    return PLATFORMS.get(_machine()) == "linux-aarch64"


def host_platform() -> Platform:
    """The platform of the Linux containers that this machine runs without emulation."""
    if (machine := _machine()) not in PLATFORMS:
        raise SamerunError(
            f"samerun has no images for {machine}.", "Use an x86-64 or Arm64 machine."
        )
    return PLATFORMS[machine]


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _machine() -> str:
    # Rosetta tells an x86 Python that the Mac is x86, but leaves the name of the kernel's build.
    if sys.platform == "darwin" and "RELEASE_ARM64" in platform.version():
        return "arm64"
    return platform.machine().lower()
