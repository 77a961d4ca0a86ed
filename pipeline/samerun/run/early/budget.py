"""Decide whether an early look is worth its cost, and how much time it gets."""

from collections.abc import Iterable, Mapping

CUTOFF_ON_BUSY_CORES = 0.04  # for `rank`

_SHORTEST_SUITE_SECONDS = 3
_LEAST_SECONDS = 0.5
_SHARE_OF_BUSY_CORES = 0.03  # of the time of all the check's cells
_SHARE_OF_IDLE_CORE = 0.5  # of the time of one cell
_TURNS = 3  # no test but the first few may be expected to take more than one such part of the time
FAVOURITES = 2
_MOST_TESTS = 5000


def is_worth_a_look(pytest_seconds: float, cell_seconds: float) -> bool:
    """Whether the tests take long, and far longer than what a look would repeat, like `before`."""
    return pytest_seconds >= max(_SHORTEST_SUITE_SECONDS, 2 * (cell_seconds - pytest_seconds))


def seconds_for_tests(pytest_seconds: float, cells: int, has_idle_core: bool) -> float:
    """How long a look may start tests, for a check of which so many cells are to run."""
    most = pytest_seconds * _SHARE_OF_IDLE_CORE
    if has_idle_core:
        return most
    return min(max(pytest_seconds * cells * _SHARE_OF_BUSY_CORES, _LEAST_SECONDS), most)


def within_budget(
    tests: Iterable[str], durations: Mapping[str, float], seconds: float
) -> list[str]:
    """The ranked tests, without those that would use up the time of many others."""
    kept: list[str] = []
    for test in tests:
        if len(kept) < FAVOURITES or durations.get(test, 0) <= seconds / _TURNS:
            kept.append(test)
    return kept[:_MOST_TESTS]
