"""What a comparison of two archives finds."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

Result = Literal["identical", "same-contents", "equivalent", "unknown", "differs"]
BEST_FIRST: tuple[Result, ...] = get_args(Result)
GOOD = BEST_FIRST[:3]

# "added" is only in the published archive, and "missing" only in the rebuilt one.
Kind = Literal["added", "missing", "changed", "mode", "ambiguous"]


class Change(NamedTuple):
    """One file that the two archives do not have alike."""

    path: str  # in the archive. For a fault of a whole archive, its file name
    kind: Kind
    result: Result  # "equivalent", "unknown" or "differs"
    note: str = ""  # why it is harmless, unknown or ambiguous
    rebuilt_path: str = ""  # of its counterpart, if that has another path


class Comparison(NamedTuple):
    """The result for one published archive, and its changes in the order of their paths."""

    result: Result
    changes: Sequence[Change] = ()


def worst(results: Iterable[Result]) -> Result:
    """The result that outranks the others. With none at all, nothing is known."""
    return max(results, key=BEST_FIRST.index, default="unknown")


def conclude(changes: Iterable[Change], *, has_same_bytes: bool = False) -> Comparison:
    """The comparison of two archives that have these changes and no others."""
    ordered = tuple(sorted(changes))
    if ordered:
        return Comparison(worst(change.result for change in ordered), ordered)
    return Comparison("identical" if has_same_bytes else "same-contents")


def ambiguous(path: str, fault: object) -> Change:
    """The change for a published file that is damaged, or that tools could read in two ways."""
    return Change(path, "ambiguous", "differs", str(fault))
