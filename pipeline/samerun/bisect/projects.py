"""Search a project's dependencies and its Python, since a commit or a date."""

from dataclasses import dataclass, replace

from samerun.bisect import good_ends
from samerun.bisect.dependencies import DependencySearch
from samerun.bisect.finding import Finding
from samerun.bisect.good_ends import GoodEnd
from samerun.bisect.packages import PackageSets
from samerun.bisect.probes import Point
from samerun.bisect.sampler import NotAsNamed
from samerun.core.formats.cells import Cell
from samerun.core.plan.locks import Locks
from samerun.core.plan.model import Plan
from samerun.core.plan.requirements import without_bounds
from samerun.core.text import short_list
from samerun.project.derived_plans import NAMING_FILES, Table, referred_lines, table_of
from samerun.project.plan import Project
from samerun.reporting.descriptions import describe_snapshot

_CHOOSE_VERSIONS = ("requirements", "exclude_newer", "resolution", *NAMING_FILES)


def plan_of_cell(plan: Plan, locks: Locks, cell: Cell) -> Table:
    """The plan for this cell's check alone, with nothing left in it that chooses versions."""
    own = plan.checks[cell.check]
    left_out = ("requirements", "programs", "snapshots", "python", "outputs", "show", "scores")
    check = table_of(own, *left_out, *NAMING_FILES, "expect")
    if applying := [rule for rule in own.expect if rule.applies_to(cell.snapshot, cell.python)]:
        check["expect"] = [table_of(rule, "snapshot", "python") for rule in applying]
    bases = plan.lineage(cell.snapshot)[:-1]
    document = table_of(plan, "claim", "snapshots", "downloads", *_CHOOSE_VERSIONS) | {
        "python": cell.python,
        "platforms": cell.platform,
        "programs": list(dict.fromkeys([*plan.programs, *(own.programs or ())])),
        "snapshots": {f"base-{name}": _snapshot(plan, locks, cell, name) for name in bases},
        "downloads": {path: table_of(file) for path, file in plan.downloads_of(cell.check).items()},
        "checks": {cell.check: check},
    }
    return {key: value for key, value in document.items() if value}


def point_of_cell(plan: Plan, locks: Locks, cell: Cell) -> Point:
    """The cell's snapshot, with the packages that it has in `locks`."""
    lines = list(dict.fromkeys(map(without_bounds, _requirements(plan, locks, cell))))
    snapshot = _snapshot(plan, locks, cell, cell.snapshot) | {"requirements": lines}
    return Point("the locked packages", snapshot, locks.image(cell).versions())


def _requirements(plan: Plan, locks: Locks, cell: Cell) -> list[str]:
    own = plan.resolving(cell.snapshot).requirements
    lines = [*plan.requirements, *own, *(plan.checks[cell.check].requirements or ())]
    for check in (None, cell.check):
        lines += referred_lines(locks, cell.snapshot, check)
    return lines


def _snapshot(plan: Plan, locks: Locks, cell: Cell, name: str) -> Table:
    """The snapshot's table, with its files as they are locked."""
    table = table_of(plan.snapshots[name], "python", *_CHOOSE_VERSIONS)
    source = locks.source(cell.variant)
    if "pypi" in table and source.archive:
        table["pypi"] = f"{source.archive.name}=={source.archive.version}"
    table |= {"rev": source.commit} if "git" in table else {}
    return table | {"base": f"base-{table['base']}"} if "base" in table else table


@dataclass
class ProjectSearch(DependencySearch):
    """A search for what breaks `cell` with the project's present `locks`."""

    project: Project
    locks: Locks
    cell: Cell

    @property
    def what(self) -> str:
        return f"the check {self.cell.check}"

    def good_end(self, sets: PackageSets) -> GoodEnd:
        lines = _requirements(self.project.plan, self.locks, self.cell)
        return good_ends.at_commit(sets, lines, self.project, self.cell, self.since)

    def unchanged(self) -> Finding:
        finding = super().unchanged()
        advice = [*finding.advice, *self._about_the_snapshot()]
        if from_git := self.locks.git_dependencies([self.cell]):
            names = short_list(dependency.sdist.name for dependency in from_git)
            advice.append(f"It does not compare {names}, from Git. Search that with --git.")
        return replace(finding, advice=advice)

    def never_good(self, wrong: NotAsNamed, how: str) -> Finding:
        notes = ["So the cause may be in your own files, or in a conda package."]
        finding = super().never_good(wrong, how)
        return replace(finding, notes=notes, advice=self._about_the_snapshot())

    def advice_for(self, wrong: NotAsNamed) -> str:
        if wrong.run.unexpected:
            return super().advice_for(wrong)
        return "Name another --check. If it fails only sometimes, add --flaky."

    def _about_the_snapshot(self) -> list[str]:
        plan, name = self.project.plan, self.cell.snapshot
        if (origin := plan.origin(name)).is_local:
            return []
        source = describe_snapshot(
            plan, plan.lineage(name)[0], self.locks.source(self.cell.variant)
        )
        return [
            f"The snapshot {name!r} stayed {source}. If that is what moved, search it with "
            f"`samerun bisect SCRIPT {'--git URL' if origin.git else '--package NAME'}`."
        ]
