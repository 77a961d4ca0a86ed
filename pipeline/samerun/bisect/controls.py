"""Try a failing release or commit among older packages, and on an older Python.

If it passes there, something else has changed since, and that is the culprit.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from packaging.version import Version

from samerun.bisect.catalogue import PYTHON
from samerun.bisect.culprits import Versions
from samerun.bisect.failure_signature import Kind
from samerun.bisect.finding import Finding
from samerun.bisect.narrowing import spread
from samerun.bisect.packages import PackageSets, changes_between
from samerun.bisect.probes import Point
from samerun.bisect.search import Search
from samerun.core.text import plural
from samerun.store.threads import in_parallel

_STEPS_OF_PACKAGES = (1, 4, 16, 64, 256)
_STEPS_OF_PYTHON = (1, 99)
_MOST_TRIED_ALONE = 8
_RUNS_OF_A_CONTROL = 2  # the final plan runs it once more
# If one day's packages do not work together, those of a while before serve as well.
EARLIER = [timedelta(days) for days in (0, 30, 120, 480)]

Move = Callable[[str, str], str]  # from a project and its version, to an older version


@dataclass
class Controls:
    """The controls of one search. `sets_of` gives the sets around one of its points.

    A method that finds a control to pass returns sets that have it as their good end.
    """

    search: Search
    sets_of: Callable[[Point], PackageSets]
    floor: Versions = field(default_factory=dict)  # no control by date has anything older
    caveats: list[str] = field(default_factory=list)
    _failing: dict[str, PackageSets] = field(default_factory=dict)  # by label

    def own_day(self, point: Point, day: datetime | None) -> list[Point]:
        """The point as it was on `day`, if that is known and differs from today."""
        sets = self.sets_of(point)
        if not (day and sets.bad):
            return []
        then = self._moved(sets, self.as_of(day), name_of(day))
        return [] if then.good == then.bad else [then.point(then.good)]

    def glance(
        self, point: Point, day: datetime | None, with_python: bool = True
    ) -> PackageSets | None:
        """Try the point once, as it was on `day`, or else stepped back. Nothing is noted of it."""
        sets = self.sets_of(point)
        if not sets.bad:
            return None
        if not day:
            return replace(self, caveats=[], _failing={})._stepped_back(sets, sets.bad)
        move = self.as_of(day) if with_python else _only(self.as_of(day), lambda n: n != PYTHON)
        then = self._moved(sets, move, name_of(day))
        return then if self._kind(then) == "good" else None

    def passing(self, point: Point, day: datetime | None) -> PackageSets | None:
        """Try the point as it was on `day`, in parts if need be, and note what cannot be had."""
        sets, catalogue = self.sets_of(point), self.search.prober.catalogue
        if not day:
            return self._stepped_back(sets, sets.bad)
        for earlier in EARLIER:
            then = self._moved(sets, self.as_of(day - earlier), name_of(day - earlier))
            if (kind := self._kind(then)) != "skip":
                break
            if not earlier and (part := self._in_parts(then, day)):
                return part
        if kind == "good":
            return then
        if kind == "skip":
            self.note_missing(self._moved(sets, self.as_of(day), name_of(day)))
        elif (built := catalogue.day_of(PYTHON, then.good[PYTHON])) and built > day:
            self._admit(
                f"A control is missing. The Python of {day:%Y-%m-%d} is older than "
                f"{then.good[PYTHON]}, the oldest that samerun can run."
            )
        if kind == "bad":
            self.note_failing(then)
        packages = sets.packages(sets.bad).items()
        undated = [name for name, version in packages if not catalogue.day_of(name, version)]
        return self._stepped_back(sets, undated)

    def since(self, sets: PackageSets, day: datetime, is_scanned: bool) -> PackageSets | None:
        """Try the days after `day` on which something came out, in case all was well on one.

        With `is_scanned`, the subject's own releases were tried already. Python stays as it is,
        since each further one takes an image.
        """
        sampler, catalogue = self.search.sampler, self.search.prober.catalogue
        days = set()
        for name, version in (sets.packages(sets.bad) if is_scanned else sets.bad).items():
            then = self.as_of(day)(name, version)
            if name != PYTHON and then != version:
                later = [version, *catalogue.between(name, version, then)]
                days |= {catalogue.day_of(name, each) or day for each in later}
        # The last of these days gives what the bad end has.
        changes = sorted(later for later in days if later > day)[:-1]

        def packages_of(later: datetime) -> PackageSets:
            move = _only(self.as_of(later), lambda name: name != PYTHON)
            return replace(sets, good=sets.moved_back(move), good_name=name_of(later))

        chosen = spread(changes, sampler.sample_size(len(changes)))[::-1]
        tries = in_parallel(packages_of, chosen, self.search.prober.width)
        kinds = sampler.kinds([then.point(then.good) for then in tries])
        if "good" in kinds:
            return tries[kinds.index("good")]
        if (judged := kinds.count("bad")) < len(changes):
            self._admit(
                f"Its packages have changed {len(changes)} times since, and the check was judged "
                f"after {judged} of those changes."
            )
        return None

    def as_of(self, day: datetime) -> Move:
        """The move back to `day`, which goes no further than the `floor`."""

        def move(name: str, version: str) -> str:
            then = self.search.prober.catalogue.as_of(name, version, day)
            return min(version, max(then, self.floor.get(name, then), key=Version), key=Version)

        return move

    def note_missing(self, sets: PackageSets) -> None:
        """Admit that the good end of these sets, which was to be a control, had to be skipped."""
        control = sets.point(sets.good)
        why = self.search.sampler.describe(control).rstrip(".")
        self._admit(f"A control is missing. With {control.label}, {why}.")

    def note_failing(self, sets: PackageSets) -> None:
        """Keep the good end of these sets as a control that is bad."""
        if sets.good != sets.bad:
            control = sets.point(sets.good)
            self.search.sampler.require(control, "bad", _RUNS_OF_A_CONTROL)
            self._failing[control.label] = sets

    def added_to(self, finding: Finding) -> Finding:
        """The finding, with the controls that were bad and those that could not be had."""
        proof = finding.proof
        for sets in self._failing.values():
            control = sets.point(sets.good)
            older = [change.name for change in changes_between(sets.bad, sets.good)]
            failures = self.search.sampler.failures(control)
            proof = proof and proof.with_control(sets.stating(control, older), failures)
        caveats = [*self.caveats, *finding.caveats]
        return replace(finding, controls=list(self._failing), caveats=caveats, proof=proof)

    def _in_parts(self, whole: PackageSets, day: datetime) -> PackageSets | None:
        """Go back with only Python, or only the packages, or else with one package at a time."""
        move, name = self.as_of(day), name_of(day)
        packages = self._moved(whole, _only(move, lambda other: other != PYTHON), name)
        parts = [packages, self._moved(whole, _only(move, PYTHON.__eq__), name)]
        if self._kind(packages) == "skip":
            older = [new.name for new in changes_between(whole.bad, packages.good) if new.good]
            for package in older[:_MOST_TRIED_ALONE]:
                alone = f"the {package} of {day:%Y-%m-%d}"
                parts.append(self._moved(whole, _only(move, package.__eq__), alone))
        return next((part for part in parts if self._kind(part) == "good"), None)

    def _stepped_back(self, sets: PackageSets, names: Collection[str]) -> PackageSets | None:
        """Without dates, step these projects back ever further: the packages, and then Python."""
        packages = [name for name in sets.packages(sets.bad) if name in names]
        if packages and (found := self._ladder(sets, packages, _STEPS_OF_PACKAGES)):
            return found
        return self._ladder(sets, [PYTHON], _STEPS_OF_PYTHON) if PYTHON in names else None

    def _ladder(
        self, sets: PackageSets, names: list[str], rungs: Collection[int]
    ) -> PackageSets | None:
        catalogue = self.search.prober.catalogue

        def back(steps: int) -> PackageSets:
            move = _only(partial(catalogue.stepped_back, steps=steps), names.__contains__)
            return self._moved(sets, move, f"packages up to {plural(steps, 'release')} older")

        failing = skipped = None
        previous = sets.bad
        for steps in rungs:
            older = back(steps)
            if older.good == previous:
                break
            previous = older.good
            if (kind := self._kind(older)) == "good":
                return older
            if kind == "bad":
                failing = older
            elif self._kind(nearer := back(max(steps // 2, 1))) == "good":
                return nearer
            else:
                skipped = skipped or older
        if failing:
            self.note_failing(failing)
        if skipped:
            self.note_missing(skipped)
        return None

    def _moved(self, sets: PackageSets, move: Move, name: str) -> PackageSets:
        """The sets whose good end is the bad one after `move`, which leaves the subject alone."""
        subject = sets.subject and sets.subject.name
        older = sets.moved_back(_only(move, lambda other: other != subject))
        return replace(sets, good=older, good_name=name)

    def _kind(self, sets: PackageSets) -> Kind | None:
        """How the good end of these sets does, or None if that is no other set than the bad end."""
        if sets.good == sets.bad:
            return None
        return self.search.sampler.kinds([sets.point(sets.good)])[0]

    def _admit(self, caveat: str) -> None:
        if caveat not in self.caveats:
            self.caveats.append(caveat)


def _only(move: Move, applies: Callable[[str], bool]) -> Move:
    return lambda name, version: move(name, version) if applies(name) else version


def name_of(day: datetime) -> str:
    return f"the packages of {day:%Y-%m-%d}"
