"""Made-up histories of packages and Pythons, with a bug whose cause is known.

A `History` stands in for a bisection's `Prober`: it resolves and "runs" points with no container.
"""

import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from packaging.version import Version

from samerun.bisect.catalogue import Catalogue, Release
from samerun.bisect.failure_signature import Observation, failure_of_test
from samerun.bisect.time_limit import TimeLimit

APP, DEPENDENCIES = "app", ("one", "two", "three")
START, DAYS = datetime(2020, 1, 1, tzinfo=UTC), 2_000


def failing(message):
    failure = failure_of_test("failed", [message]).model_copy(update={"text": message})
    return Observation(failures={"t": failure}, unexpected=["t"])


PASSES, BUG, OTHER = (
    Observation(passed=["t"]),
    failing("KeyError: 'bug'"),
    failing("OSError: other"),
)
UNINSTALLABLE = Observation(trouble="it cannot be installed", is_installed=False)


@dataclass
class Span:
    """The releases of one project from `start` on, and before `end` if that is given."""

    name: str
    start: str
    end: str | None = None

    def holds(self, versions):
        version = Version(versions[self.name])
        return Version(self.start) <= version and not (self.end and version >= Version(self.end))


class History:
    """An app, three dependencies and Python. The bug shows where all the spans in `needs` hold."""

    earlier = None

    def __init__(self, seed, has_dates=True, rate=1.0):
        self.chance = chance = random.Random(seed)
        self.seed, self.rate, self.width = seed, rate, chance.randint(1, 4)
        free = chance.sample(range(10, DAYS), 200)
        self.days = {}  # by project and version, oldest first
        for first, name in enumerate([*DEPENDENCIES, APP], 1):
            days = [first, *sorted(free.pop() for _ in range(chance.randint(3, 24)))]
            self.days[name] = {f"{number}.0": day for number, day in enumerate(days, 1)}
        days = [0, *sorted(free.pop() for _ in range(11))]
        self.days["python"] = {f"3.{10 + n // 4}.{n % 4}": day for n, day in enumerate(days)}

        names = chance.sample(list(self.days), chance.choice([1, 2, 2]))
        self.needs = [Span(name, chance.choice(self.releases(name)[1:])) for name in names]
        # An earlier bout of the same bug. The search does not try each Python after a control's.
        bouts = 0 if names[0] == "python" and names[1:] else 1
        self.mended = self._some_spans(names[:1], bouts, before=self.needs[0].start)
        self.unrelated = self._some_spans(list(self.days), 2)
        self.uninstallable = self._some_spans([APP, *DEPENDENCIES], 1)
        self.bounds = {version: {} for version in self.days[APP]}  # by dependency: least, most
        self._add_bounds()

        self.limit, self.advice = TimeLimit(60), {}
        self.catalogue = Catalogue(lambda name: self._listed(name, has_dates or name == "python"))

    def releases(self, name):
        return list(self.days[name])

    def on_day(self, day):
        """What someone got who installed the newest of everything on that day."""
        newest = {}
        for name, days in self.days.items():
            newest[name] = [version for version in days if days[version] <= day][-1]
        return self._resolved(newest, {})

    def has_bug(self, versions):
        first, *others = self.needs
        is_set_off = any(span.holds(versions) for span in [first, *self.mended])
        return is_set_off and all(span.holds(versions) for span in others)

    def culprit(self):
        """The release since which the bug has stood, for one who always had the newest."""
        events = [(day, name, v) for name in self.days for v, day in self.days[name].items()]
        found = None
        for day, name, version in sorted(events, reverse=True):
            if day < 4 or not self.has_bug(then := self.on_day(day)):
                return found
            # Where an earlier bout runs on into the last one, there is no one answer.
            found = (name, version) if self.needs[0].holds(then) else None
        return None

    def breaks(self):
        """Every release that has set the bug off, or let in a dependency that does."""
        found = {(span.name, span.start) for span in [*self.needs, *self.mended]}
        for older, newer in pairwise(self.releases(APP)):
            if self.bounds[older].keys() - self.bounds[newer].keys():
                found.add((APP, newer))
        return found

    def run(self, versions, number=0):
        if versions is None or any(span.holds(versions) for span in self.uninstallable):
            return UNINSTALLABLE
        if any(span.holds(versions) for span in self.unrelated):
            return OTHER
        shows = random.Random(f"{self.seed} {versions} {number}").random() < self.rate
        return BUG if shows and self.has_bug(versions) else PASSES

    # What a search asks of its prober.

    def observe(self, runs):
        return [self.run(self._installed(point), number) for point, number in runs]

    def versions(self, point):
        versions = self._installed(point)
        if self.run(versions) is UNINSTALLABLE:
            return None
        names = ["python", *DEPENDENCIES, *([] if "pypi" in point.snapshot else [APP])]
        return {name: versions[name] for name in names}

    def python_name(self, version):
        return None if version == self.releases("python")[-1] else version

    def prepare(self, points):
        pass

    def forget(self, points):
        pass

    def _installed(self, point):
        lines = [*point.snapshot.get("requirements", ()), point.snapshot.get("pypi", "")]
        exact = dict(line.split("==") for line in lines if "==" in line)
        wished = {name: self.releases(name)[-1] for name in self.days} | (point.versions or {})
        return self._resolved(wished | {"python": point.python or wished["python"]} | exact, exact)

    def _resolved(self, wished, exact):
        """The nearest versions that the app's bounds allow. If need be, the app steps aside."""
        apps = [wished[APP]]
        if APP not in exact:
            place = self.releases(APP).index(wished[APP])
            apps = [*self.releases(APP)[place::-1], *self.releases(APP)[place + 1 :]]
        for app in apps:
            found = wished | {APP: app}
            for name, (least, most) in self.bounds[app].items():
                found[name] = min(max(found[name], least, key=Version), most, key=Version)
            if all(found[name] == wished[name] for name in ["python", *exact]):
                return found
        return None

    def _some_spans(self, names, most, before=None):
        """Short runs of releases, which end before the newest."""
        spans = []
        for _ in range(self.chance.randint(0, most)):
            every = self.releases(name := self.chance.choice(names))
            every = every[: every.index(before)] if before else every
            if len(every) > 2:
                start = self.chance.randrange(1, len(every) - 1)
                end = min(start + self.chance.randint(1, 3), len(every) - 1)
                spans.append(Span(name, every[start], every[end]))
        return spans

    def _add_bounds(self):
        """From some release on, the app may need what was new then. Early ones may have a cap."""
        apps = self.releases(APP)
        for name in self.chance.sample([*DEPENDENCIES, "python"], 2):
            place, every = self.chance.randrange(1, len(apps)), self.releases(name)
            then = self.on_day(self.days[APP][apps[place]])[name]
            is_cap = name != "python" and self.chance.random() < 0.4
            for app in apps[:place] if is_cap else apps[place:]:
                cap = every[every.index(then) // 2]
                self.bounds[app][name] = (every[0], cap) if is_cap else (then, every[-1])

    def _listed(self, name, has_dates):
        found = []
        for version, day in reversed(self.days[name].items()):
            found.append(Release(Version(version), START + timedelta(day) if has_dates else None))
        return found
