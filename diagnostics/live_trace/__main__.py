"""Prints the requests and tokens that the installed google-adk counts for each case in a file."""

import argparse
import json
import sys
from pathlib import Path

from live_trace.cases import CaseFileError, load_cases


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m live_trace", description=__doc__)
    parser.add_argument("cases", type=Path, metavar="CASES.json")
    path = parser.parse_args(arguments).cases
    try:
        cases = load_cases(path)
    except CaseFileError as error:
        print(error, file=sys.stderr)
        return 2

    # Imported late, so that a case file can be checked at once and without ADK.
    try:
        from live_trace import counting, replay
    except ImportError as error:
        print(f"{path}: cannot run: {error}; install google-adk 2.10 or later", file=sys.stderr)
        return 2

    counted = {}
    for case in cases:
        invocations = counting.convert(replay.events_of(case))
        counted[case.id] = {
            "requests": counting.requests(invocations).per_invocation,
            "tokens": counting.tokens(invocations).per_invocation,
        }
    print(json.dumps(counted))
    return 0


if __name__ == "__main__":
    sys.exit(main())
