"""Run a cell as often as its check's `repeat` says, for a bug that shows only sometimes."""

from collections.abc import Callable
from dataclasses import replace

from samerun.core.judge.expectations import FAILURES
from samerun.run.results import CellResult

HASH_SEED = "PYTHONHASHSEED"


def run_repeatedly(run: Callable[[int], CellResult], times: int, varies_seed: bool) -> CellResult:
    """The result of the run that decides the cell, or else of the first. `run` takes a hash seed.

    Only the run record says which run that was, so equal outcomes give equal verdicts.
    """
    first, seconds = None, 0.0
    for seed in range(times):
        result = run(seed)
        first = first or result
        seconds += result.record.seconds
        if _decides(result):
            how = f", with {HASH_SEED}={seed}" if varies_seed else ""
            return _noting(result, seconds, f"this is run {seed + 1:,} of {times:,}{how}")
    assert first
    if first.status == "as-expected":
        return _noting(first, seconds)
    return _noting(first, seconds, f"none of its {times:,} runs failed as declared")


def _decides(result: CellResult) -> bool:
    """Whether the run shows the declared failures, or any surprise but their absence."""
    if not result.verdict:
        return True
    to_fail = set()
    for test, expectations in result.judgement.declared.items():
        if any(expected.outcome in FAILURES for expected in expectations):
            to_fail.add(test)
    if not (surprises := result.judgement.surprises):
        return bool(to_fail)
    return any(test not in to_fail or result.tests[test] != "passed" for test in surprises)


def _noting(result: CellResult, seconds: float, *warnings: str) -> CellResult:
    changes = {"seconds": round(seconds, 3), "warnings": [*result.record.warnings, *warnings]}
    return replace(result, record=result.record.model_copy(update=changes))
