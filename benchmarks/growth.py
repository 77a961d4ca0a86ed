"""Does time grow in proportion, and does memory stay put? Each size is run beside a tenth of it."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import SAMERUN, Command

HEAD = """\
name = "growth"
python = "3.12"
requirements = ["pytest==8.3.5"]
[snapshots.any]
pypi = "six==1.17.0"
"""


def input_files(folder: Path, count: int) -> str:
    for number in range(count):
        file = folder / "data" / str(number % 300) / f"{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{number}\n")
    return '[checks.c]\ninputs = ["data"]\ncommand = ["true"]'


def tests_in_a_cell(folder: Path, count: int) -> str:
    test = f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_it(n): pass\n"
    (folder / "test_many.py").write_text(test)
    return '[checks.c]\ninputs = ["test_many.py"]\npytest = ["-q", "test_many.py"]'


def declared_tests(folder: Path, count: int) -> str:
    """Every tenth test has an expectation of its own, with a `*`."""
    rule = '\n[[checks.c.expect]]\ntests = "*::test_it[{}]"\noutcome = "passed"'
    return tests_in_a_cell(folder, count) + "".join(map(rule.format, range(0, count, 10)))


def cells(folder: Path, count: int) -> str:
    return "".join(f'[checks.c{number}]\ncommand = ["true"]\n' for number in range(count))


def output_mib(folder: Path, size: int) -> str:
    command = ["sh", "-c", f"head -c {size}M /dev/urandom > /out/big"]
    return f'[checks.c]\noutputs = ["big"]\ncommand = {command}'


SIZES = {
    input_files: 100_000,
    tests_in_a_cell: 100_000,
    declared_tests: 100_000,
    cells: 500,
    output_mib: 2048,
}


def measure(make: Callable[[Path, int], str], size: int, runtime: str) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "samerun.toml").write_text(HEAD + make(folder, size))
        for arguments in (["keygen", "key"], ["build", "--runtime", runtime]):
            Command([*SAMERUN, *arguments], folder).run()
        # A cell's own processes count under bubblewrap, so samerun states its own peak.
        own_peak = (
            "import atexit, resource as r; atexit.register(lambda: print(r.getrusage(0).ru_maxrss))"
        )
        samerun = [sys.executable, "-c", f"{own_peak}; from samerun.cli import main; main()"]
        steps = (
            ["release", "--key", "key", "--runtime", runtime],
            ["verify", "dist/growth.zip", "--trust", "key.pub"],
        )
        runs = [Command([*samerun, *arguments], folder).run() for arguments in steps]
        return [
            f"{run.seconds:.1f} s, {int(run.output.split()[-1]) / 1024:.0f} MiB" for run in runs
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", default="bubblewrap")
    parser.add_argument("--only", nargs="+", default=[make.__name__ for make in SIZES])
    asked = parser.parse_args()
    print("| what grows | size | `release` | `verify` |\n|---|---|---|---|")
    for make, largest in SIZES.items():
        for size in (largest // 10, largest) if make.__name__ in asked.only else ():
            row = [
                make.__name__.replace("_", " "),
                f"{size:,}",
                *measure(make, size, asked.runtime),
            ]
            print(f"| {' | '.join(row)} |", flush=True)
