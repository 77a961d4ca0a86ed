"""Search a line of releases, or a graph of commits, for a good and a bad one that are neighbours.

Nothing is assumed of a point that was not run. So a named pair is true even where a fault was
fixed and came back, although it is then only one of several.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol

from samerun.bisect.failure_signature import Kind
from samerun.bisect.sampler import P, Sampler

_MOST_TRIED_IN_TURN = 16


@dataclass(frozen=True)
class Pair(Generic[P]):
    """A good and a bad point, with all that lie between them. Each of those was skipped."""

    good: P
    bad: P
    between: Sequence[P] = ()


def narrow_places(
    count: int, kinds: Callable[[list[int]], list[Kind]], width: int, known: Mapping[int, Kind]
) -> tuple[int, int]:
    """The places of a bad point and of the next good one, in a line from bad to good."""
    seen: dict[int, Kind] = {**known, 0: "bad", count - 1: "good"}
    while True:
        good = min(place for place, kind in seen.items() if kind == "good")
        bad = max(place for place, kind in seen.items() if kind == "bad" and place < good)
        if not (untried := [place for place in range(bad + 1, good) if place not in seen]):
            return bad, good
        spread = (untried[len(untried) * step // (width + 1)] for step in range(1, width + 1))
        chosen = list(dict.fromkeys(spread))
        seen.update(zip(chosen, kinds(chosen), strict=True))


def narrow(line: Sequence[P], sampler: Sampler[P]) -> Pair[P]:
    """Find a pair in `line`, whose first point is bad and whose last is good."""

    def kinds(places: list[int]) -> list[Kind]:
        return sampler.kinds([line[place] for place in places])

    judged = sampler.judged
    known = {place: judged[point] for place, point in enumerate(line) if point in judged}
    bad, good = narrow_places(len(line), kinds, sampler.width, known)
    return Pair(line[good], line[bad], line[bad + 1 : good])


def look_back(line: Sequence[P], sampler: Sampler[P], wanted: Kind = "good") -> int | None:
    """The place of a `wanted` point in `line`, which starts with the other kind, and goes back."""
    start = sampler.judged[line[0]]
    seen: dict[int, Kind] = {0: start}

    def first_wanted(places: Iterable[int]) -> int | None:
        due = [place for place in dict.fromkeys(places) if place not in seen]
        for number in range(0, len(due), sampler.width):
            batch = due[number : number + sampler.width]
            seen.update(zip(batch, sampler.kinds([line[place] for place in batch]), strict=True))
            if found := [place for place in batch if seen[place] == wanted]:
                return found[0]
        return None

    oldest = len(line) - 1
    found = first_wanted([*(2**power for power in range(oldest.bit_length())), oldest])
    # Old releases often do not run at all, and the wanted ones may lie just after those.
    while found is None:
        last = max(place for place, kind in seen.items() if kind == start)
        skipped = min((place for place in seen if place > last), default=last)
        if skipped <= last + 1:
            untried = [place for place in range(len(line)) if place not in seen]
            return first_wanted(untried[:_MOST_TRIED_IN_TURN])
        found = first_wanted([(last + skipped) // 2])
    return found


def recent_failure(line: Sequence[P], sampler: Sampler[P]) -> int | None:
    """The place of the first point that fails, among the few after the start of `line`.

    A missing module does not count, since that is how a release fails that lacks the feature.
    """
    recent = line[: _MOST_TRIED_IN_TURN + 1]
    for start in range(1, len(recent), sampler.width):
        for place, run in enumerate(sampler.run(recent[start : start + sampler.width]), start):
            causes = {run.failures[test].cause for test in run.unexpected}
            if causes - {"ImportError", "ModuleNotFoundError"}:
                return place
    return None


class History(Protocol[P]):
    """A graph of commits."""

    def parents(self, commit: P) -> Sequence[P]: ...

    def merge_base(self, one: P, other: P) -> P | None:
        """A newest commit that both descend from, which may be one of them."""

    def path(self, older: P, newer: P) -> list[P]:
        """The commits from `older` to its descendant `newer`, each a parent of the next."""


def narrow_commits(good: P, bad: P, history: History[P], sampler: Sampler[P]) -> Pair[P] | None:
    """Find a pair, and follow a merge into the branch that brought the change.

    Returns None if the two have no common ancestor that is good or bad.
    """
    base = history.merge_base(good, bad)
    if base is None or (old := sampler.kinds([base])[0]) == "skip":
        return None
    tip = bad if old == "good" else good
    new = sampler.judged[tip]
    while True:
        path = history.path(base, tip)
        pair = narrow(path[::-1] if new == "bad" else path, sampler)
        older, newer = (pair.good, pair.bad) if new == "bad" else (pair.bad, pair.good)
        if pair.between:
            return pair
        others = [parent for parent in history.parents(newer) if parent != older]
        for tip, kind in zip(others, sampler.kinds(others), strict=True):
            fork = history.merge_base(older, tip) if kind == new else None
            if fork is None or sampler.kinds([fork]) == [new]:
                continue
            branch = history.path(fork, tip)[::-1]
            is_old = sampler.judged[fork] == old
            if place := len(branch) - 1 if is_old else look_back(branch, sampler, old):
                base = branch[place]
                break
        else:
            return pair
