"""Search all the packages of a check, and its Python, for the change that broke it."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from samerun.bisect import good_ends
from samerun.bisect.catalogue import PYTHON
from samerun.bisect.causes import CauseSearch
from samerun.bisect.finding import BAD, Finding
from samerun.bisect.good_ends import GoodEnd
from samerun.bisect.packages import PackageSets
from samerun.bisect.probes import Point
from samerun.bisect.requirement_files import read_requirements
from samerun.bisect.sampler import NotAsNamed
from samerun.bisect.search import Search
from samerun.errors import Exit


@dataclass
class DependencySearch(Search):
    """A search from the good end that `since` names, up to what the point `now` gets."""

    now: Point
    since: str

    def run(self) -> Finding:
        if not self.prober.versions(self.now):
            raise NotAsNamed(self.now, BAD, *self.sampler.run([self.now]))
        sets = replace(PackageSets.around(self.prober, self.now), title="")
        old = self.good_end(sets)
        if old.failed:
            raise NotAsNamed(old.failed, "good", *self.sampler.run([old.failed]))
        self.progress.step(f"The good packages are those {old.words}.")
        sets = replace(sets, good=old.versions)
        candidates = cache(lambda: list(self._candidates(sets, old)))
        self.seek(replace(sets.point(sets.bad), label=self.now.label), lambda: candidates()[:2])
        tried = []
        for point in self._candidates(sets, old):
            if self.sampler.kinds([point]) == ["good"]:
                found = replace(sets, good=sets.versions(point))
                return CauseSearch(self, found, self.what, old.versions).find()
            tried.append(point)
        if sets.good == sets.bad:
            return self.unchanged()
        good = tried[0] if tried else sets.point(sets.good)
        try:
            self.sampler.require(good, "good")
        except NotAsNamed as wrong:
            if wrong.run.is_installed:
                return self.never_good(wrong, self.sampler.describe(good).rstrip("."))
            raise
        return CauseSearch(self, sets, self.what, old.versions).find()

    @property
    def what(self) -> str:
        """The thing that broke, in a sentence."""
        return "it"

    @abstractmethod
    def good_end(self, sets: PackageSets) -> GoodEnd:
        """What `since` names. The bad end of `sets` is what the check has now."""

    def unchanged(self) -> Finding:
        sentence = f"The check has the same packages and Python now as at {self.since}."
        return Finding(Exit.DISAGREES, sentence, advice=["Name an earlier --good."])

    def never_good(self, wrong: NotAsNamed, how: str) -> Finding:
        return Finding(
            Exit.DISAGREES,
            f"The good end is not good: with the packages of {self.since}, {how}.",
            advice=[self.advice_for(wrong)],
            traceback=wrong.run.traceback or wrong.run.output,
        )

    def _candidates(self, sets: PackageSets, old: GoodEnd) -> Iterator[Point]:
        """On each Python: the old versions of what is needed today, and then the very old set."""
        seen = [sets.bad]
        for python in dict.fromkeys([old.versions[PYTHON], *old.pythons]):
            versions = {**old.versions, PYTHON: python}
            wish = {name: versions.get(name, version) for name, version in sets.bad.items()}
            (first,) = sets.resolve([(wish, ())])
            found = sets.versions(first) if first else wish
            wish = {name: versions.get(name, version) for name, version in found.items()}
            for point in sets.resolve([(wish, ()), (versions, ())]):
                if point and sets.versions(point) not in seen:
                    seen.append(sets.versions(point))
                    yield point


class RequirementSearch(DependencySearch):
    """A search among a script's packages, since a date or an older list of requirements."""

    def good_end(self, sets: PackageSets) -> GoodEnd:
        if day := good_ends.day_in(self.since):
            return good_ends.on_day(sets, day)
        file = Path(self.since)
        return good_ends.in_requirements(sets, file.name, read_requirements(file))
