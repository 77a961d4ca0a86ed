"""Name the culprit between a good and a bad set of packages: the last change that it took."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from packaging.version import Version

from samerun.bisect.catalogue import PYTHON, titled
from samerun.bisect.controls import EARLIER, Controls, name_of
from samerun.bisect.culprits import CulpritSearch, Step, Versions
from samerun.bisect.finding import BAD, GOOD, Change, Finding, Proof, sample_caveats
from samerun.bisect.packages import PackageSets
from samerun.bisect.probes import Point
from samerun.bisect.search import Search
from samerun.core.text import short_list
from samerun.errors import Exit


@dataclass
class CauseSearch:
    """A search between the two ends of `sets`. `what` is the thing that broke, in a sentence.

    `floor` has the versions of a good end that the user has named. They are no later changes.
    """

    search: Search
    sets: PackageSets
    what: str = "it"
    floor: Versions = field(default_factory=dict)
    _earlier: dict[str, tuple[Change, Point]] = field(default_factory=dict)  # with a good point

    def find(self) -> Finding:
        sampler, tried = self.search.sampler, []
        while (sets := self.sets).good not in tried:
            tried.append(sets.good)
            sampler.require(good := sets.point(sets.good), "good")
            sampler.require(bad := sets.point(sets.bad), "bad")
            culprits = CulpritSearch(good, sets, sampler, self.search.note_unresolved)
            steps = culprits.find(bad)
            for step in steps:
                self.search.confirm(step.good, step.bad)
            days = [self._day_of(sets.change(step)) for step in steps]
            last_day = max(filter(None, days)) if all(days) else None
            last = [s for s, day in zip(steps, days, strict=True) if last_day in (None, day)]
            finding = self._finding(steps, last, culprits.has_another_cause)
            if not (last_day and finding.culprits):
                return finding
            # If all was well on the day of the last change, or after it, another came later still.
            controls = Controls(self.search, lambda _: self.sets, self.floor)
            if passing := self._on_the_day(controls, last_day, steps):
                for step in steps:
                    stated = sets.stating(step.good, [step.name])
                    self._earlier[step.name] = sets.change(step), stated
            elif not (passing := controls.since(sets, last_day, is_scanned=False)):
                return controls.added_to(finding)
            self.sets = passing
        sentence = (
            f"Nothing is blamed. The change of {finding.culprits[0]} has a part in it, but the "
            f"check is good with {sets.point(sets.good).label}."
        )
        return Finding(Exit.UNKNOWN, sentence, advice=["Name a later --good."])

    def _day_of(self, change: Change) -> datetime | None:
        """When an upgrade came out. A downgrade, or a package that came or went, has no day."""
        if not (change.good and change.bad and Version(change.good) < Version(change.bad)):
            return None
        return self.search.prober.catalogue.day_of(change.name, change.bad)

    def _on_the_day(
        self, controls: Controls, day: datetime, steps: Sequence[Step[Point]]
    ) -> PackageSets | None:
        """Try the steps with all else as on `day`. If that is good, it is the new good end."""
        sets, sampler = self.sets, self.search.sampler
        bad = sets.versions(steps[0].bad)
        taken = {step.name: bad[step.name] for step in steps}

        def as_of(then: datetime) -> PackageSets:
            move = controls.as_of(then)
            good = sets.moved_back(lambda name, version: taken.get(name) or move(name, version))
            return replace(sets, good=good, good_name=name_of(then))

        for earlier in EARLIER:
            control = as_of(day - earlier)
            if control.good in (bad, sets.bad):
                return None
            (kind,) = sampler.kinds([control.point(control.good)])
            if kind == "good":
                return control
            if kind == "bad":
                controls.note_failing(control)
                return None
        controls.note_missing(as_of(day))
        return None

    def _finding(
        self, steps: list[Step[Point]], last: list[Step[Point]], has_more: bool
    ) -> Finding:
        """What the `steps` show together. Those in `last` are the culprits."""
        sets, sampler, bad = self.sets, self.search.sampler, steps[0].bad
        changes = [sets.change(step) for step in last]
        shown = sampler.demonstration(last[0].good, bad)
        notes = []
        for step in steps:
            if others := short_list(map(str, sets.companions(step)), 8):
                notes.append(f"With {titled(step.name)}, these had to change too: {others}.")
            for version in step.between:
                why = "it fails in another way"
                self.search.unresolved.setdefault(f"{step.name}=={version}", why)
        if has_more:
            notes.append("It also fails with the other changes. Deal with this, and search again.")
        if not all(step.is_adjacent for step in last):
            listed = ", together with ".join(map(str, changes))
            between = short_list(f"{titled(s.name)} {each}" for s in last for each in s.between)
            sentence = (
                f"A range is left: the change of {listed} {sampler.broke.format(self.what)}. "
                f"Skipped: {between or 'none'}."
            )
            return Finding(
                Exit.UNKNOWN, sentence, ranges=changes, notes=notes, traceback=shown.traceback
            )
        names = [step.name for step in steps]
        earlier = {name: found for name, found in self._earlier.items() if name not in names}
        points = {f"{GOOD}-{name}": point for name, (_, point) in earlier.items()}
        for step in steps:
            name = GOOD if last == [step] else f"{GOOD}-{step.name}"
            points[name] = sets.stating(step.good, names)
        points[BAD] = sets.stating(bad, names)
        needed = [sets.change(step) for step in steps if step not in last]
        caveats = []
        for step in last:
            caveats += sample_caveats(step.sample, f"releases of {titled(step.name)}")
            caveats += _unbuilt_pythons(sets.change(step))
        plan = f"bisect-{changes[0].name}-{changes[0].bad or 'removed'}"
        return Finding(
            Exit.OK,
            self._sentence(changes, shown.sentence),
            culprits=changes,
            also_needed=[*needed, *(change for change, _ in earlier.values())],
            caveats=caveats,
            notes=notes,
            traceback=shown.traceback,
            proof=Proof(plan, points, {BAD: sampler.failures(bad)}, shown),
        )

    def _sentence(self, changes: list[Change], difference: str) -> str:
        broke = self.search.sampler.broke.format(self.what)
        first, name = changes[0], titled(changes[0].name)
        if len(changes) > 1 or not (first.good and first.bad):
            return f"The change of {', together with '.join(map(str, changes))} {broke}."
        good, bad = f"{name} {first.good}", f"{name} {first.bad}"
        return f"{bad} {broke}. {difference.format(good=good, bad=bad)}"


def _unbuilt_pythons(change: Change) -> list[str]:
    """Admit it, if conda-forge has passed over a patch release between the two."""
    if change.name != PYTHON:
        return []
    old, new = sorted([Version(str(change.good)), Version(str(change.bad))])
    first = old.micro + 1 if old.minor == new.minor else 0
    unbuilt = short_list(f"3.{new.minor}.{patch}" for patch in range(first, new.micro))
    return [f"It may have begun in {unbuilt}, which samerun cannot run."] if unbuilt else []


def with_earlier_change(finding: Finding, change: Change, good: Point) -> Finding:
    """The finding, with a `change` that is needed too: the check passes at `good`, without it."""
    named = [known.name for known in (*finding.culprits, *finding.also_needed)]
    if not finding.proof or change.name in named:
        return finding
    points = {f"{GOOD}-{change.name}": good, **finding.proof.points}
    proof = replace(finding.proof, points=points)
    return replace(finding, also_needed=[*finding.also_needed, change], proof=proof)
