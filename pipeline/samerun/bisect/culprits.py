"""Find the fewest changes of dependencies that break a check, and the release behind each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol

from samerun.bisect.catalogue import PYTHON
from samerun.bisect.failure_signature import Kind
from samerun.bisect.narrowing import Sample, narrow_places
from samerun.bisect.sampler import P, Sampler

_SAMPLE_OF_PYTHONS = 2  # each takes a download and an image

Versions = Mapping[str, str]  # by project, with Python as one of them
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
    sample: Sample  # of its releases between this step and the bad end
    can_be_undone: bool  # or else none of its earlier releases fits beside the others


@dataclass
class CulpritSearch(Generic[P]):
    """A search between a `good` set of packages and a bad one.

    `on_unresolved` hears of each release that fits into no set.
    """

    good: P
    dependencies: Dependencies[P]
    sampler: Sampler[P]
    on_unresolved: Callable[[str, str], None] = lambda *_: None
    has_another_cause: bool = False
    _samples: dict[str, Sample] = field(default_factory=dict)  # of the names that were narrowed

    def __post_init__(self) -> None:
        self._good_versions = self.dependencies.versions(self.good)

    def find(self, bad: P) -> list[Step[P]]:
        """The culprits. They break the check together, and it passes with any one stepped back."""
        point = self._fewest_changes(bad)
        if (rest := self._undo_each(bad, [self.changes(point)])[0]) and self._is_less(rest, bad):
            (kind,) = self.sampler.kinds([rest])
            self.has_another_cause = bool(self.sampler.runs[rest][0].unexpected)
            if kind == "bad" and len(self.changes(point)) > 1:
                other = self._fewest_changes(rest)
                point = min(point, other, key=lambda candidate: len(self.changes(candidate)))
        seen = {point}
        while True:
            steps = []
            for name in self._guilty(point):
                steps.append(step := self._narrow(name, point))
                if step.bad != point:
                    break
            else:
                # A change that cannot be undone alone is only what another one requires.
                return [step for step in steps if step.can_be_undone] or steps
            # The others' steps must be found again beside this earlier release.
            if (point := self._fewest_changes(step.bad)) in seen:
                return [step]
            seen.add(point)

    def changes(self, point: P) -> list[str]:
        """The projects in which the set differs from the good one."""
        versions = self.dependencies.versions(point)
        good = self._good_versions
        return [name for name in {**versions, **good} if versions.get(name) != good.get(name)]

    def _is_less(self, point: P, than: P) -> bool:
        return set(self.changes(point)) < set(self.changes(than))

    def _fewest_changes(self, point: P) -> P:
        """Undo ever smaller groups of changes, for as long as the check stays broken."""
        size = len(self.changes(point))
        width = self.sampler.width
        while len(names := self.changes(point)) > 1:
            size = min(size, (len(names) + 1) // 2)
            groups = [names[start : start + size] for start in range(0, len(names), size)]
            for start in range(0, len(groups), width):
                undone = self._undo_each(point, groups[start : start + width])
                less = [other for other in undone if other and self._is_less(other, point)]
                kinds = self.sampler.kinds(less)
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
        versions = self.dependencies.versions(point)
        wishes = [(self._undone(versions, group), group) for group in groups]
        found = list(self.dependencies.resolve(wishes))
        for number, (wished, group) in enumerate(wishes):
            if nearest := found[number]:
                got = self.dependencies.versions(nearest)
                moved = [name for name in got if got[name] != wished.get(name)]
                if any(got[name] != self._good_versions.get(name) for name in moved):
                    wish = self._undone(wished, moved), group
                    found[number] = self.dependencies.resolve([wish])[0]
        return found

    def _undone(self, versions: Versions, names: Collection[str]) -> Versions:
        kept = {name: version for name, version in versions.items() if name not in names}
        good = self._good_versions
        return kept | {name: good[name] for name in names if name in good}

    def _guilty(self, point: P) -> list[str]:
        """The changes, without those that only come along with another."""
        names = self.changes(point)
        versions = self.dependencies.versions(point)
        without_each = self._undo_each(point, [[name] for name in names])
        along = {}  # by change: those that go when it is undone
        for name, undone in zip(names, without_each, strict=True):
            along[name] = set(names) - set(self.changes(undone or point))
        updated = [name for name in names if name in versions and name in self._good_versions]

        def comes_with(name: str, other: str) -> bool:
            if name not in updated:
                return name in along[other] and (other in updated or other not in along[name])
            if other not in updated or other not in along[name]:
                return False
            # What `other` requires comes with it. A release that lifts a cap on `other` counts.
            return names.index(other) > names.index(name)

        alone = []
        for name in names:
            is_required = name not in updated and name not in along[name]
            if not (is_required or any(comes_with(name, o) for o in names if o != name)):
                alone.append(name)
        return alone or names[-1:]

    def _narrow(self, name: str, point: P) -> Step[P]:
        versions = self.dependencies.versions(point)
        bad, good = versions.get(name), self._good_versions.get(name)
        between = self.dependencies.between(name, bad, good) if bad and good else []
        line = [bad, *between, good]
        # After these comes the good set itself, in case the check says nothing of the last.
        points = {0: point, len(between) + 2: self.good}

        def kinds(places: list[int]) -> list[Kind]:
            inner = [place for place in places if 0 < place <= len(between)]
            wishes = [({**versions, name: between[place - 1]}, [name]) for place in inner]
            found = dict(zip(inner, self.dependencies.resolve(wishes), strict=True))
            if len(between) + 1 in places:
                found[len(between) + 1] = self._undo_each(point, [[name]])[0]
            for place, nearest in found.items():
                if nearest and self.dependencies.versions(nearest).get(name) == line[place]:
                    points[place] = nearest
                else:
                    self.on_unresolved(name, line[place] or "")
            self.sampler.kinds([points[place] for place in places if place in points])
            judged = self.sampler.judged
            return [judged[points[place]] if place in points else "skip" for place in places]

        known = {1: kinds([1])[0]} if name in self._samples else {}
        if name == PYTHON:
            known |= _at_minor_versions(line, kinds)

        def sample_size(among: int) -> int:
            return _SAMPLE_OF_PYTHONS if name == PYTHON else self.sampler.sample_size(among)

        last_bad, first_good, sample = narrow_places(
            len(line) + 1, kinds, self.sampler.width, known, sample_size
        )
        earlier = self._samples.get(name, Sample())
        self._samples[name] = Sample(earlier.tried + sample.tried, earlier.among + sample.among)
        return Step(
            name,
            points[first_good],
            points[last_bad],
            between=[*filter(None, line[last_bad + 1 : first_good])],
            is_adjacent=first_good == last_bad + 1 and first_good < len(line),
            sample=self._samples[name],
            can_be_undone=any(last_bad < place < len(line) for place in points),
        )


def _at_minor_versions(
    line: Sequence[str | None], kinds: Callable[[list[int]], list[Kind]]
) -> dict[int, Kind]:
    """Try Pythons where one minor version follows another, as far as the first that is good."""
    known: dict[int, Kind] = {}
    minors = [str(version).rpartition(".")[0] for version in line]
    for place in range(len(line) - 1):
        if minors[place] != minors[place + 1] and "good" not in known.values():
            known.update(zip([place, place + 1], kinds([place, place + 1]), strict=True))
    return known
