"""Search a line of releases, or a graph of commits, for a good and a bad one that are neighbours.

Nothing is assumed of a point that was not run. A fault may have been fixed and come back, so the
points between the pair and the newer end are tried too, or a sample of them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol

from samerun.bisect.failure_signature import Kind
from samerun.bisect.sampler import P, Sampler

_MOST_TRIED_IN_TURN = 16
_OPPOSITE: Mapping[Kind, Kind] = {"good": "bad", "bad": "good", "skip": "skip"}


@dataclass(frozen=True)
class Sample:
    """How many points lie between a pair and the newer end, and how many of them were judged."""

    tried: int = 0
    among: int = 0


@dataclass(frozen=True)
class Pair(Generic[P]):
    """A good and a bad point, with all that lie between them. Each of those was skipped."""

    good: P
    bad: P
    between: Sequence[P] = ()
    sample: Sample = field(default_factory=Sample)


def narrow_places(
    count: int,
    kinds: Callable[[list[int]], list[Kind]],
    width: int,
    known: Mapping[int, Kind],
    sample_size: Callable[[int], int],
) -> tuple[int, int, Sample]:
    """The places of the first good point, and of the bad one before it, in a line from bad to good.

    Of the places before the pair, it tries as many as `sample_size` says for their number.
    """
    seen: dict[int, Kind] = {**known, 0: "bad", count - 1: "good"}
    while True:
        good = min(place for place, kind in seen.items() if kind == "good")
        bad = max(place for place, kind in seen.items() if kind == "bad" and place < good)
        chosen = spread([place for place in range(bad + 1, good) if place not in seen], width)
        before = range(1, bad)
        if not chosen:
            sample = spread(before, sample_size(len(before)))
            chosen = [place for place in sample if place not in seen]
        if not chosen:
            return bad, good, Sample(sum(seen.get(place) == "bad" for place in before), len(before))
        seen.update(zip(chosen, kinds(chosen), strict=True))


def spread(places: Sequence[P], count: int) -> list[P]:
    """Up to `count` of the places, at even distances."""
    count = min(count, len(places))
    return [places[len(places) * step // (count + 1)] for step in range(1, count + 1)]


def narrow(line: Sequence[P], sampler: Sampler[P]) -> Pair[P]:
    """Find the newest pair in `line`, which goes back in time, and has a good and a bad end."""
    is_fix = sampler.judged[line[0]] == "good"

    def kinds(places: list[int]) -> list[Kind]:
        found = sampler.kinds([line[place] for place in places])
        return [_OPPOSITE[kind] for kind in found] if is_fix else found

    judged = [place for place, point in enumerate(line) if point in sampler.judged]
    known = dict(zip(judged, kinds(judged), strict=True))
    newer, older, sample = narrow_places(
        len(line), kinds, sampler.width, known, sampler.sample_size
    )
    between = line[newer + 1 : older]
    if is_fix:
        return Pair(line[newer], line[older], between[::-1], sample)
    return Pair(line[older], line[newer], between, sample)


def look_back(
    line: Sequence[P], sampler: Sampler[P], wanted: Kind = "good", is_thorough: bool = True
) -> int | None:
    """The place of a `wanted` point in `line`, which starts with the other kind, and goes back.

    It takes growing steps. If those find none and it `is_thorough`, it tries the nearest in turn.
    """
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
            return first_wanted(untried[:_MOST_TRIED_IN_TURN]) if is_thorough else None
        found = first_wanted([(last + skipped) // 2])
    return found


def recent_failure(line: Sequence[P], sampler: Sampler[P]) -> int | None:
    """The place of the first point that fails, among the few after the start of `line`.

    A release that lacks what the check asks for has no bug, unless an older one has that.
    """
    recent = line[: _MOST_TRIED_IN_TURN + 1]
    first_lacking = None
    for start in range(1, len(recent), sampler.width):
        for place, run in enumerate(sampler.run(recent[start : start + sampler.width]), start):
            if sampler.shows_a_bug(run):
                if not run.lacks_api:
                    return place
                first_lacking = first_lacking or place
            elif first_lacking and not (run.unexpected or run.trouble):
                return first_lacking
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
    sample = Sample()
    while True:
        pair = narrow(history.path(base, tip)[::-1], sampler)
        sample = Sample(sample.tried + pair.sample.tried, sample.among + pair.sample.among)
        pair = replace(pair, sample=sample)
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
