"""The cases by id, and comparisons whose messages the plans' `match` patterns rely on."""

import functools
import json

from live_trace.cases import load_cases
from live_trace.reading import Reading

CASES = {case.id: case for case in load_cases()}
HELLO_WORLD = ["text-1", "text-2", "text-3"]


@functools.cache
def reading(case_id):
    return Reading.of(CASES[case_id])


def check_counts(what, counted, truth):
    """Fails with, say, `too many requests: counted [2], truth [1]`."""
    if counted != truth:
        fault = _fault(counted, truth)
        raise AssertionError(
            f"{fault} {what}: counted {json.dumps(counted)}, truth {json.dumps(truth)}"
        )


def _fault(counted, truth):
    if len(counted) != len(truth):
        return "other invocations for"
    differing = [(ours, true) for ours, true in zip(counted, truth, strict=True) if ours != true]
    if all(ours is None for ours, _ in differing):
        return "unknown"
    if all(None not in pair and pair[0] > pair[1] for pair in differing):
        return "too many"
    if all(None not in pair and pair[0] < pair[1] for pair in differing):
        return "too few"
    return "misplaced"
