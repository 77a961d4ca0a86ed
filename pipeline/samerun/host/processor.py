"""Tell which kind of processor this machine has, whatever its system calls it."""

import platform


def is_arm() -> bool:
    """Whether it is a 64-bit Arm. Linux says aarch64, macOS arm64, and Windows ARM64."""
    return platform.machine().lower() in ("aarch64", "arm64")
