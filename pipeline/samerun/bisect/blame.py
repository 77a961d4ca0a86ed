"""Say what a pair of releases or commits shows, after the controls that could show otherwise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from samerun.bisect.causes import CauseSearch, with_earlier_change
from samerun.bisect.controls import Controls
from samerun.bisect.culprits import CulpritSearch
from samerun.bisect.finding import BAD, GOOD, Change, Finding, Proof, sample_caveats
from samerun.bisect.narrowing import Pair
from samerun.bisect.packages import PackageSets, Subject, changes_between
from samerun.bisect.probes import Point
from samerun.bisect.search import Search
from samerun.core.text import short_list
from samerun.errors import Exit
from samerun.store.threads import in_parallel

SHORT_ID = 12


@dataclass
class Blame:
    """The judge of a search among releases or commits, whose bad end is `bad`.

    `day_of` says when one of them came out. With a `subject`, they are that package's releases.
    """

    search: Search
    bad: Point
    day_of: Callable[[Point], datetime | None]
    subject: Subject | None = None

    def __post_init__(self) -> None:
        prober = self.search.prober
        self.controls = Controls(self.search, lambda p: PackageSets.around(prober, p, self.subject))

    def of_pair(self, name: str, pair: Pair[Point], is_fix: bool) -> Finding:
        """What the pair shows. `is_fix` says that the good one is the newer."""
        confirm = partial(self.search.confirm, pair.good, pair.bad)
        if is_fix:
            confirm()
            return self._own_finding(name, pair, is_fix)
        day, controls, prober = self.day_of(pair.bad), self.controls, self.search.prober
        # The control's Python is fetched and unpacked meanwhile.
        works: list[Callable[[], None]] = [confirm]
        works.append(lambda: prober.prepare(controls.own_day(self.bad, day)))
        in_parallel(lambda work: work(), works, prober.width)
        sets = None
        if day and self.bad != pair.bad:
            sets = controls.glance(self.bad, self.day_of(self.bad), with_python=False)
        sets = sets or controls.passing(self.bad, day)
        if not sets and self.bad != pair.bad:
            sets = controls.passing(pair.bad, day) if day else controls.glance(pair.bad, None)
        if day and not sets:
            sets = controls.since(controls.sets_of(self.bad), day, is_scanned=True)
        if sets:
            return self._later_cause(sets, Change(name, pair.good.id, pair.bad.id), pair)
        if pair.between and self.subject and day:  # those may only be at odds with newer packages
            found = self.on_own_day(pair.good)
            if found and found.culprits:
                return found
            self.search.unresolved.clear()
        finding = self._own_finding(name, pair, is_fix)
        return controls.added_to(finding) if finding.culprits else finding

    def on_own_day(self, point: Point, day: datetime | None = None) -> Finding | None:
        """If the point is good as it was on its own day, or on `day`, what has broken it since."""
        sets = self.controls.glance(point, day or self.day_of(point))
        return self._cause(sets) if sets else None

    def _cause(self, sets: PackageSets) -> Finding | None:
        if self.subject:
            sets = replace(sets, bad=sets.versions(self.bad))
        if self.search.sampler.kinds([sets.point(sets.bad)]) != ["bad"]:
            return None
        self.search.progress.step("Something else has changed since. Searching for that.")
        finding = CauseSearch(self.search, sets).find()
        if finding.proof and self.subject and finding.culprits[0].name != self.subject.name:
            tested = (
                f"{self.subject.name} {sets.versions(finding.proof.points[BAD])[self.subject.name]}"
            )
            return replace(finding, sentence=f"{finding.sentence} That is with {tested}.")
        return finding

    def _later_cause(self, sets: PackageSets, change: Change, pair: Pair[Point]) -> Finding:
        """The finding where a control passes. The pair's `change` is then at most needed too."""
        control = sets.point(sets.good)
        if not (finding := self._cause(sets)):
            sentence = f"Nothing is blamed: {pair.bad.label} fails, but {control.label} passes."
            return Finding(Exit.UNKNOWN, sentence, advice=["Name another --bad."])
        if not self._passes_without_culprit(pair.bad, finding, sets):
            change = replace(change, bad=self.bad.id)  # that one had a fault of its own
        finding = with_earlier_change(finding, change, pair.good)
        catalogue = self.search.prober.catalogue
        days = [catalogue.day_of(found.name, found.bad or "0") for found in finding.culprits]
        if change in finding.also_needed and not (self.day_of(pair.bad) and all(days)):
            caveat = "No dates say which of the two came later."
            return replace(finding, caveats=[caveat, *finding.caveats])
        return finding

    def _passes_without_culprit(self, point: Point, finding: Finding, sets: PackageSets) -> bool:
        """Whether this release or commit is good among the packages of the finding's good side."""
        if not finding.proof or point.id == self.bad.id:
            return True
        points = finding.proof.points
        versions = sets.versions(points.get(GOOD) or points[f"{GOOD}-{finding.culprits[0].name}"])
        if self.subject:
            versions = {**versions, self.subject.name: str(point.id)}
        else:
            sets = replace(sets, snapshot=point.snapshot, title=point.label)
        return self.search.sampler.kinds([sets.point(versions)]) == ["good"]

    def _own_finding(self, name: str, pair: Pair[Point], is_fix: bool) -> Finding:
        good, bad, sampler = pair.good, pair.bad, self.search.sampler
        change, shown = Change(name, good.id, bad.id), sampler.demonstration(good, bad)
        how = shown.sentence.format(good=good.label, bad=bad.label)
        if pair.between:
            between = short_list(map(_short, pair.between))
            sentence = f"A range is left. {how} All between them had to be skipped: {between}."
            return Finding(Exit.UNKNOWN, sentence, ranges=[change], traceback=shown.traceback)
        newer = good if is_fix else bad
        points, failures = {GOOD: good, BAD: bad}, {BAD: sampler.failures(bad)}
        finding = Finding(
            Exit.OK,
            f"{newer.label} {(sampler.fixed if is_fix else sampler.broke).format('it')}. {how}",
            culprits=[change],
            caveats=sample_caveats(pair.sample, "releases" if self.subject else "commits"),
            traceback=shown.traceback,
            is_fix=is_fix,
            proof=Proof(f"bisect-{name}-{_short(newer)}", points, failures, shown),
        )
        return self._with_dependencies(finding, pair)

    def _with_dependencies(self, finding: Finding, pair: Pair[Point]) -> Finding:
        """If the two did not get the same packages, give one of them the other's, and see."""
        search, sampler = self.search, self.search.sampler
        good, bad = (search.prober.versions(end) or {} for end in (pair.good, pair.bad))
        if not (listed := short_list(map(str, changes_between(good, bad)), 8)):
            return finding
        search.progress.step(f"Other packages differ between the two: {listed}. Swapping them.")
        note = f"Other packages changed too, and may have a part in it: {listed}."
        for own in (pair.bad, pair.good):
            snapshot = own.snapshot | {"dependencies": False, "extras": []}
            sets = PackageSets(search.prober, snapshot, [], good, bad, own.label)
            sets = replace(sets, requirements=list(sets.packages(bad)))
            with_good, with_bad = sets.resolve([(good, good), (bad, bad)])
            if not (with_good and with_bad):
                continue
            kinds = sampler.kinds([with_good, with_bad])
            if kinds == ["good", "bad"]:
                return self._through(finding, sets, with_good, with_bad)
            if kinds == [sampler.judged[own]] * 2:
                note = f"Other packages changed too, but swapping them changes nothing: {listed}."
                break
        return replace(finding, notes=[*finding.notes, note])

    def _through(self, finding: Finding, sets: PackageSets, good: Point, bad: Point) -> Finding:
        steps = CulpritSearch(good, sets, self.search.sampler).find(bad)
        notes = []
        for step in steps:
            self.search.confirm(step.good, step.bad)
            if step.between:
                skipped = short_list(step.between)
                notes.append(f"For {step.name} that is a range. Skipped: {skipped}.")
        through = [sets.change(step) for step in steps]
        cause = " together with ".join(map(str, through))
        sentence = f"{finding.sentence} A dependency made the difference: {cause}."
        return replace(finding, sentence=sentence, through=through, notes=notes)


def _short(point: Point) -> str:
    return (point.id or "")[: SHORT_ID if "git" in point.snapshot else None]
