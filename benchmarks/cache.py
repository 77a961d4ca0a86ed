"""Do runs that share a small cache all succeed, and does the cache end within its limit?"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import call
from measure import SAMERUN

LIMIT = 2**30
AT_ONCE = 3
# Each release adds about 200 MiB to the cache.
RELEASES = [
    *(f"1.26.{patch}" for patch in range(5)),
    *(f"2.0.{patch}" for patch in range(3)),
    *(f"2.1.{patch}" for patch in range(4)),
    *(f"2.2.{patch}" for patch in range(7)),
    "2.3.0",
]
PLAN = """\
name = "cache"
python = "{python}"
requirements = ["numpy=={release}"]
snapshots.any.pypi = "six==1.17.0"
checks.c.command = ["python", "-c", "import numpy; assert numpy.__version__ == '{release}'"]
"""


def run_plans(folder: Path, runtime: str, first: int) -> None:
    """Lock and run all the plans in one project, from the one with the number `first` on."""
    folder.mkdir()
    for number in range(first, first + len(RELEASES)):
        python, release = ("3.11", "3.12")[number % 2], RELEASES[number % len(RELEASES)]
        (folder / "samerun.toml").write_text(PLAN.format(python=python, release=release))
        for command in ("lock", "run"):
            call(folder, *SAMERUN, command, "--runtime", runtime)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", action="append", help="repeatable; the runs take turns")
    runtimes = parser.parse_args().runtime or ["bubblewrap"]
    with tempfile.TemporaryDirectory() as name:
        root, started = Path(name), time.monotonic()
        os.environ |= {"SAMERUN_CACHE": str(root / "cache"), "SAMERUN_CACHE_LIMIT": f"{LIMIT}B"}
        os.environ.pop("SAMERUN_RUNTIME", None)
        try:
            with ThreadPoolExecutor(AT_ONCE) as pool:
                # Neighbouring starts make the runs both share entries and evict each other's.
                runs = [
                    pool.submit(run_plans, root / str(n), runtimes[n % len(runtimes)], n)
                    for n in range(AT_ONCE)
                ]
            for run in runs:
                run.result()
            parts = json.loads(call(root, *SAMERUN, "cache", "--json"))["parts"]
            images = sum(part["size"] for part in parts if part["what"].startswith("images"))
            size = int(call(root, "du", "-sB1", "cache").split()[0]) + images
        finally:
            call(root, *SAMERUN, "cache", "--prune")
    print(f"{AT_ONCE * len(RELEASES)} runs succeeded in {time.monotonic() - started:.0f} s.")
    print(f"The cache ended at {size / 2**20:.0f} of {LIMIT / 2**20:.0f} MiB, by `du`.")
    sys.exit(size > LIMIT)


if __name__ == "__main__":
    main()
