"""Run `python -P -m samerun ...` as if on an Arm machine. Its cells need the `channel` fixture."""

import platform
import runpy
import sys

from samerun.runtime import bubblewrap

if __name__ == "__main__":
    pinned = bubblewrap.pinned
    bubblewrap.pinned = lambda _: pinned("linux-64")
    platform.machine = lambda: "aarch64"
    sys.argv = sys.argv[sys.argv.index("samerun") :]
    runpy.run_module("samerun", run_name="__main__")
