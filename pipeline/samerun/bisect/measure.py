"""Run a command, and measure or check what it prints or how long it takes.

    python measure.py report COMMAND...               writes both to /out
    python measure.py output FILE COMMAND...          fails unless it prints what FILE has
    python measure.py time LIMIT PACE COMMAND...      fails if it takes more than LIMIT seconds

In FILE, `<varies>` stands for any text. PACE is the time of a fixed piece of work on the machine
that chose LIMIT. On a faster or slower one, the time that the command computes is scaled to match.

samerun copies this file into a cell, so it uses only the standard library of Python 3.9.
"""

from __future__ import annotations

import difflib
import json
import os
import platform
import subprocess
import sys
import time
import zlib
from importlib import metadata
from pathlib import Path

REPORT = "measured.json"
OTHER_OUTPUT = "The output is not as expected"
TOO_SLOW = "It takes too long"
MOST_CHARACTERS = 2**20
ANYTHING = "<varies>"

_TRIES = 5
_MOST_LINES_SHOWN = 40


def fits(expected: str, output: str) -> bool:
    first, *rest = expected.split(ANYTHING)
    if not rest:
        return output == first
    position = len(first)
    for piece in rest[:-1]:
        position = output.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return output.startswith(first) and output.endswith(rest[-1], position)


def difference(expected: str, output: str) -> str:
    """The start of a diff between the two, in which a line that fits counts as equal."""
    wanted, lines = expected.split("\n"), output.split("\n")
    for number, line in enumerate(wanted[: len(lines)]):
        if fits(line, lines[number]):
            lines[number] = line
    found = difflib.unified_diff(wanted, lines, "expected", "printed", lineterm="", n=2)
    return "\n".join(line[:200] for line in list(found)[:_MOST_LINES_SHOWN])


def _run(command: list[str]) -> tuple[str, float, float]:
    """The output, the seconds, and how many of those it computed. Exits if the command fails."""
    before, started = os.times(), time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE)
    seconds, after = time.perf_counter() - started, os.times()
    output = done.stdout.decode(errors="backslashreplace").replace(ANYTHING, "<\\varies>")
    if done.returncode:
        print(output, end="")
        sys.exit(done.returncode if done.returncode > 0 else 128 - done.returncode)
    computed = sum(after[2:4]) - sum(before[2:4])
    return output, seconds, min(computed, seconds)


def _pace() -> float:
    """The seconds for some work in C, which takes about as long in each Python."""
    data, times = bytes(number * number % 251 for number in range(5_000)) * 100, []
    for _ in range(_TRIES):
        started = time.perf_counter()
        zlib.compress(data, 9)
        times.append(time.perf_counter() - started)
    return min(times)


def _report(command: list[str]) -> None:
    output, seconds, _ = _run(command)
    if len(output) > MOST_CHARACTERS:
        sys.exit(f"It prints more than {MOST_CHARACTERS:,} characters. Print a digest instead.")
    versions = {str(found.metadata["Name"]): found.version for found in metadata.distributions()}
    versions["python"] = platform.python_version()
    measured = {"output": output, "seconds": seconds, "pace": _pace(), "versions": versions}
    Path("/out", REPORT).write_text(json.dumps(measured))


def _check_output(file: str, command: list[str]) -> None:
    expected, (output, _, _) = Path(file).read_bytes().decode(), _run(command)
    if not fits(expected, output):
        print(difference(expected, output), flush=True)
        sys.exit(f"{OTHER_OUTPUT}.")


def _check_time(limit: float, pace: float, command: list[str]) -> None:
    times = []
    for _ in range(_TRIES):
        _, seconds, computed = _run(command)
        times.append(seconds - computed + computed * pace / _pace())
        if times[-1] <= limit:
            return
    sys.exit(f"{TOO_SLOW}: {min(times):.3f} s at best, and the limit is {limit:.3f} s.")


if __name__ == "__main__":
    if sys.argv[1] == "output":
        _check_output(sys.argv[2], sys.argv[3:])
    elif sys.argv[1] == "time":
        _check_time(float(sys.argv[2]), float(sys.argv[3]), sys.argv[4:])
    else:
        _report(sys.argv[2:])
