"""Sets of dependencies as points of a search, and the wording of the culprits among them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from samerun.bisect.culprits import Step, Versions, Wish
from samerun.bisect.finding import Change
from samerun.bisect.probes import Point, Prober
from samerun.core.text import short_list
from samerun.lock.existing import ExistingLocks
from samerun.lock.releases import Releases
from samerun.project.derived_plans import Table
from samerun.store.threads import in_parallel


@dataclass
class PackageSets:
    """The sets of packages that one snapshot can have, between a `good` and a `bad` one."""

    prober: Prober
    snapshot: Table
    requirements: Sequence[str]  # without bounds, since each set chooses its own versions
    good: Versions
    bad: Versions
    title: str = ""  # starts each point's label
    _releases: Releases = field(init=False)

    def __post_init__(self) -> None:
        self._releases = Releases(self.prober.archives, ExistingLocks(None))

    def resolve(self, wishes: Sequence[Wish]) -> list[Point | None]:
        return in_parallel(lambda wish: self._nearest(*wish), wishes, self.prober.width)

    def versions(self, point: Point) -> Versions:
        return self.prober.versions(point) or {}

    def between(self, name: str, start: str, end: str) -> list[str]:
        low, high = sorted([Version(start), Version(end)])
        every = (each.version for each in self._releases.of(name))
        inner = [str(each) for each in every if low < each < high and not each.is_prerelease]
        return inner if Version(start) == high else inner[::-1]

    def point(self, versions: Versions, fixed: Collection[str] = ()) -> Point:
        """The point that prefers `versions`, and insists on those of the projects in `fixed`."""
        added, removed = self.bad.keys() - self.good.keys(), self.good.keys() - self.bad.keys()
        lines = [
            line
            for line in self.requirements
            if (name := canonicalize_name(Requirement(line).name)) in versions or name not in added
        ]
        exact = {
            name: f"{name}=={version}"
            for name, version in sorted(versions.items())
            if name in fixed or name in removed or Version(version).is_prerelease
        }
        lines = [*(line for line in lines if canonicalize_name(line) not in exact), *exact.values()]
        label = f"{self.title}the good packages"
        if changes := changes_between(self.good, versions):
            words = (f"{new.name} {new.bad}" if new.bad else f"no {new.name}" for new in changes)
            label += f", but {short_list(words, 4)}"
        return Point(label, self.snapshot | {"requirements": lines}, dict(versions))

    def change(self, step: Step[Point]) -> Change:
        good, bad = self.versions(step.good), self.versions(step.bad)
        return Change(step.name, good.get(step.name), bad.get(step.name))

    def companions(self, step: Step[Point]) -> list[Change]:
        """What had to change together with the step's own project."""
        changes = changes_between(self.versions(step.good), self.versions(step.bad))
        return [each for each in changes if each.name != step.name]

    def stating(self, point: Point, names: Collection[str]) -> Point:
        """The same point, with the versions of these projects written out for a plan's reader."""
        return replace(self.point(self.versions(point), names), label=point.label)

    def _nearest(self, versions: Versions, fixed: Collection[str]) -> Point | None:
        found = self.prober.versions(self.point(versions, fixed))
        # Without the bounds, a package that only they have asked for drops out again.
        found = found and self.prober.versions(self.point(found))
        return None if found is None else self.point(found)


def changes_between(old: Versions, new: Versions) -> list[Change]:
    """The packages that were added, removed or given another version, sorted by name."""
    changes = (Change(name, old.get(name), new.get(name)) for name in sorted({*old, *new}))
    return [each for each in changes if each.good != each.bad]
