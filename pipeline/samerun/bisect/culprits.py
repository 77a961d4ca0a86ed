"""Find the fewest changes of dependencies that break a check, and the release behind each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol

from samerun.bisect.failure_signature import Kind
from samerun.bisect.narrowing import narrow_places
from samerun.bisect.sampler import P, Sampler

Versions = Mapping[str, str]  # by project
Wish = tuple[Versions, Collection[str]]  # the preferred versions, and the projects that must hold


class Dependencies(Protocol[P]):
    """The sets of packages that can be installed. Each such set is a point of the search."""

    def resolve(self, wishes: Sequence[Wish]) -> Sequence[P | None]:
        """For each wish, the set nearest to it, or None if there is none."""

    def versions(self, point: P) -> Versions:
        """The set's packages, each after those that it depends on."""

    def between(self, name: str, start: str, end: str) -> list[str]:
        """The project's releases from after `start` to before `end`, in either direction."""


@dataclass(frozen=True)
class Step(Generic[P]):
    """One culprit: a good and a bad set that differ in it, and in what it brings along."""

    name: str
    good: P
    bad: P
    between: Sequence[str]  # its releases between the two, which were all skipped
    is_adjacent: bool


class CulpritSearch(Generic[P]):
    """A search between a `good` set of packages and a bad one.

    `on_unresolved` hears of each release that fits into no set.
    """

    def __init__(
        self,
        good: P,
        dependencies: Dependencies[P],
        sampler: Sampler[P],
        on_unresolved: Callable[[str, str], None] = lambda *_: None,
    ) -> None:
        self.has_another_cause = False
        self._good_point = good
        self._good = dependencies.versions(good)
        self._dependencies = dependencies
        self._trial = sampler
        self._on_unresolved = on_unresolved

    def find(self, bad: P) -> list[Step[P]]:
        """The culprits. They break the check together, and it passes with any one stepped back."""
        point = self._fewest_changes(bad)
        if (rest := self._undo_each(bad, [self.changes(point)])[0]) and self._is_less(rest, bad):
            (kind,) = self._trial.kinds([rest])
            self.has_another_cause = bool(self._trial.runs[rest][0].unexpected)
            if kind == "bad" and len(self.changes(point)) > 1:
                other = self._fewest_changes(rest)
                point = min(point, other, key=lambda each: len(self.changes(each)))
        seen, narrowed = {point}, set[str]()
        while True:
            steps = []
            for name in self._guilty(point):
                steps.append(step := self._narrow(name, point, name in narrowed))
                narrowed.add(name)
                if step.bad != point:
                    break
            else:
                return steps
            # The others' steps must be found again beside this earlier release.
            if (point := self._fewest_changes(step.bad)) in seen:
                return [step]
            seen.add(point)

    def changes(self, point: P) -> list[str]:
        """The projects in which the set differs from the good one."""
        versions = self._dependencies.versions(point)
        return [
            each
            for each in {**versions, **self._good}
            if versions.get(each) != self._good.get(each)
        ]

    def _is_less(self, point: P, than: P) -> bool:
        return set(self.changes(point)) < set(self.changes(than))

    def _fewest_changes(self, point: P) -> P:
        """Undo ever smaller groups of changes, for as long as the check stays broken."""
        size, width = len(self.changes(point)), self._trial.width
        while len(names := self.changes(point)) > 1:
            size = min(size, (len(names) + 1) // 2)
            groups = [names[start : start + size] for start in range(0, len(names), size)]
            for start in range(0, len(groups), width):
                undone = self._undo_each(point, groups[start : start + width])
                less = [each for each in undone if each and self._is_less(each, point)]
                kinds = self._trial.kinds(less)
                if "bad" in kinds:
                    point = less[kinds.index("bad")]
                    break
            else:
                if size == 1:
                    break
                size = (size + 1) // 2
        return point

    def _undo_each(self, point: P, groups: Sequence[Collection[str]]) -> list[P | None]:
        """For each group, the set with it undone. What must move with it goes back too."""
        versions, resolve = self._dependencies.versions, self._dependencies.resolve
        wishes = [(self._undone(versions(point), group), group) for group in groups]
        found = list(resolve(wishes))
        for number, (wished, group) in enumerate(wishes):
            if each := found[number]:
                moved = [name for name, got in versions(each).items() if got != wished.get(name)]
                if any(versions(each)[name] != self._good.get(name) for name in moved):
                    found[number] = resolve([(self._undone(wished, moved), group)])[0]
        return found

    def _undone(self, versions: Versions, names: Collection[str]) -> Versions:
        kept = {name: version for name, version in versions.items() if name not in names}
        return kept | {name: self._good[name] for name in names if name in self._good}

    def _guilty(self, point: P) -> list[str]:
        """The changes, without those that only come along with another."""
        names, versions = self.changes(point), self._dependencies.versions(point)
        undone = self._undo_each(point, [[name] for name in names])
        along = {
            name: set(names) - set(self.changes(each or point))
            for name, each in zip(names, undone, strict=True)
        }
        updated = [name for name in names if name in versions and name in self._good]

        def comes_with(name: str, other: str) -> bool:
            if name not in updated:
                return name in along[other] and (other in updated or other not in along[name])
            if other not in updated or other not in along[name]:
                return False
            # Of two that can only move together, the one that requires the other counts.
            return name not in along[other] or names.index(other) > names.index(name)

        alone = [name for name in names if not any(comes_with(name, e) for e in names if e != name)]
        return alone or names[-1:]

    def _narrow(self, name: str, point: P, was_narrowed: bool) -> Step[P]:
        versions = self._dependencies.versions(point)
        bad, good = versions.get(name), self._good.get(name)
        between = self._dependencies.between(name, bad, good) if bad and good else []
        # After these comes the good set itself, in case the check says nothing of the last.
        line, points = [bad, *between, good], {0: point, len(between) + 2: self._good_point}

        def kinds(places: list[int]) -> list[Kind]:
            inner = [place for place in places if place <= len(between)]
            wishes = [({**versions, name: between[place - 1]}, [name]) for place in inner]
            found = dict(zip(inner, self._dependencies.resolve(wishes), strict=True))
            if len(between) + 1 in places:
                found[len(between) + 1] = self._undo_each(point, [[name]])[0]
            for place, each in found.items():
                if each and self._dependencies.versions(each).get(name) == line[place]:
                    points[place] = each
                else:
                    self._on_unresolved(name, line[place] or "")
            usable = [place for place in places if place in points]
            judged = dict(zip(usable, self._trial.kinds([points[e] for e in usable]), strict=True))
            return [judged.get(place, "skip") for place in places]

        known = {1: kinds([1])[0]} if was_narrowed else {}
        last_bad, first_good = narrow_places(len(line) + 1, kinds, self._trial.width, known)
        skipped = [*filter(None, line[last_bad + 1 : first_good])]
        is_adjacent = first_good == last_bad + 1 and first_good < len(line)
        return Step(name, points[first_good], points[last_bad], skipped, is_adjacent)
