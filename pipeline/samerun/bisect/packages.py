"""Sets of packages, each with its Python, as the points of a search."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from samerun.bisect.catalogue import PYTHON
from samerun.bisect.culprits import Step, Versions, Wish
from samerun.bisect.finding import Change
from samerun.bisect.probes import Point, Prober
from samerun.core.plan.requirements import without_bounds
from samerun.core.text import short_list
from samerun.project.derived_plans import Table
from samerun.store.threads import in_parallel

_MOST_ROUNDS = 4  # an old release may bring in a package, whose old release brings in another


class Subject(NamedTuple):
    """The package under test, if its release is one more thing that a set may change."""

    name: str
    snapshot_of: Callable[[str], Table]  # by version


@dataclass(frozen=True)
class PackageSets:
    """The sets of packages that a snapshot can have, between a `good` and a `bad` one."""

    prober: Prober
    snapshot: Table
    requirements: Sequence[str]  # without bounds, since each set chooses its own versions
    good: Versions
    bad: Versions
    title: str = ""  # the snapshot, in each point's label
    good_name: str = "the good packages"
    subject: Subject | None = None

    @classmethod
    def around(cls, prober: Prober, point: Point, subject: Subject | None = None) -> Self:
        """The sets whose good and bad ends are both the point's own, until others are chosen."""
        lines = dict.fromkeys(map(without_bounds, point.snapshot.get("requirements", ())))
        sets = cls(prober, point.snapshot, list(lines), {}, {}, point.label, subject=subject)
        return replace(sets, good=sets.versions(point), bad=sets.versions(point))

    def resolve(self, wishes: Sequence[Wish]) -> list[Point | None]:
        return in_parallel(lambda wish: self._nearest(*wish), wishes, self.prober.width)

    def versions(self, point: Point) -> Versions:
        found = self.prober.versions(point) or {}
        if self.subject and found:
            return found | {self.subject.name: point.snapshot["pypi"].partition("==")[2]}
        return found

    def between(self, name: str, start: str, end: str) -> list[str]:
        return self.prober.catalogue.between(name, start, end)

    def moved_back(self, move: Callable[[str, str], str]) -> Versions:
        """The set nearest to the bad one with each version moved, or that wish if none fits."""
        plain = replace(self, good=self.bad)
        wish: dict[str, str] = {}
        found = self.bad
        for _ in range(_MOST_ROUNDS):
            new = {name: move(name, version) for name, version in found.items() if name not in wish}
            wish |= new
            if new.items() <= found.items():
                break
            found = plain.versions(plain.point(wish))
        return found or wish

    def point(self, versions: Versions, fixed: Collection[str] = ()) -> Point:
        """The point that prefers `versions`, and insists on those of the projects in `fixed`."""
        packages, snapshot = self.packages(versions), self.snapshot
        if self.subject:
            snapshot = self.subject.snapshot_of(versions[self.subject.name])
        added, removed = self.bad.keys() - self.good.keys(), self.good.keys() - self.bad.keys()
        exact = {}
        for name, version in sorted(packages.items()):
            if name in fixed or name in removed or Version(version).is_prerelease:
                exact[name] = f"{name}=={version}"
        lines = []
        for line in self.requirements:
            name = canonicalize_name(Requirement(line).name)
            if (name in packages or name not in added) and canonicalize_name(line) not in exact:
                lines.append(line)
        return Point(
            self._label(versions),
            snapshot | {"requirements": [*lines, *exact.values()]},
            dict(packages),
            python=self.prober.python_name(versions[PYTHON]),
        )

    def packages(self, versions: Versions) -> Versions:
        """The versions, less those of Python and the subject."""
        others = (PYTHON, self.subject and self.subject.name)
        return {name: version for name, version in versions.items() if name not in others}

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

    def _label(self, versions: Versions) -> str:
        words = [self.title]
        if self.subject:
            words = [f"{self.subject.name} {versions[self.subject.name]}"]
        good, packages = self.packages(self.good), self.packages(versions)
        if good != self.packages(self.bad) or packages != good:
            words.append(f"with {self.good_name}" if words[0] else self.good_name)
        if changes := changes_between(good, packages):
            others = (f"{new.name} {new.bad}" if new.bad else f"no {new.name}" for new in changes)
            words[-1] += f", but {short_list(others, 4)}"
        if len({self.good[PYTHON], self.bad[PYTHON], versions[PYTHON]}) > 1:
            words.append(f"{'on ' if any(words) else ''}Python {versions[PYTHON]}")
        return " ".join(filter(None, words)) or self.good_name

    def _nearest(self, versions: Versions, fixed: Collection[str]) -> Point | None:
        found = self.versions(self.point(versions, fixed))
        # Without the bounds, a package that only they have asked for drops out again.
        found = found and self.versions(self.point(found))
        return self.point(found) if found else None


def changes_between(old: Versions, new: Versions) -> list[Change]:
    """The packages that were added, removed or given another version, sorted by name."""
    changes = (Change(name, old.get(name), new.get(name)) for name in sorted({*old, *new}))
    return [each for each in changes if each.good != each.bad]
