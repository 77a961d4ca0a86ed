"""What Dask adds to a cell, and how fast files travel. All processes are on loopback."""

import os
import sys
import tempfile
from pathlib import Path

from measure import SAMERUN, Command, race

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.cluster import cluster

PLAN = 'name = "c"\npython = "3.12"\n[snapshots.any]\npypi = "six==1.17.0"\n'
CELLS, MIB = 200, 200
NOTHING = '[checks.c{}]\ncommand = ["true"]\n'
CHECKS = {
    "one": NOTHING.format(0),
    "many": "".join(NOTHING.format(number) for number in range(CELLS + 1)),
    "up": NOTHING.format(0) + 'inputs = ["data"]',
    "down": f'[checks.c]\ncommand = ["sh", "-c", "head -c {MIB}M /dev/urandom > /out/data"]',
}


def main(folder: Path) -> None:
    def new_input() -> None:
        (folder / "data").write_bytes(os.urandom(MIB * 2**20))

    with cluster(folder, {"SAMERUN_RUNTIME": "bubblewrap"}, [folder / "cache"]) as (address, _):
        added, client_cpu = {}, {}
        for name, checks in CHECKS.items():
            (folder / "samerun.toml").write_text(PLAN + checks)
            run = [*SAMERUN, "run", "--fresh", "--jobs", "1", "--runtime", "bubblewrap"]
            before = new_input if name == "up" else lambda: None
            ways = {"local": run, "cluster": [*run, "--scheduler", address]}
            contenders = {way: Command(words, folder, before=before) for way, words in ways.items()}
            if not added:
                cold = contenders["cluster"].run()
                print(f"The first run, in which the worker builds its image: {cold.seconds:.1f} s")
            figures = race(contenders, 3)
            added[name] = figures["cluster"].seconds - figures["local"].seconds
            client_cpu[name] = min(run.cpu_seconds for run in figures["cluster"].runs)
    print(f"Added to a run: {added['one']:.2f} s")
    print(f"Added to a cell: {1000 * (added['many'] - added['one']) / CELLS:.1f} ms")
    cpu_for_cells = client_cpu["many"] - client_cpu["one"]
    print(f"The client's CPU for a cell: {1000 * cpu_for_cells / CELLS:.1f} ms")
    for way in ("up", "down"):
        print(f"Files {way}: {MIB / (added[way] - added['one']):.0f} MiB/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
