"""Search a project's dependencies for the changes that broke a check, since a commit or a date."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from samerun.bisect.culprits import CulpritSearch, Step, Versions
from samerun.bisect.failure_signature import common_failures
from samerun.bisect.finding import BAD, Finding, Search
from samerun.bisect.packages import PackageSets
from samerun.bisect.probes import Point
from samerun.bisect.sampler import NotAsNamed
from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Malformed, parse
from samerun.core.formats.locks import ImageLock
from samerun.core.plan.locks import Locks
from samerun.core.plan.model import Plan
from samerun.core.plan.requirements import without_bounds
from samerun.core.plan.values import moment
from samerun.core.text import short_list
from samerun.errors import Exit, SamerunError
from samerun.project.derived_plans import NAMING_FILES, Table, referred_lines, table_of
from samerun.project.pins import LOCK_FILES
from samerun.project.plan import LOCK_HOMES, Project
from samerun.reporting.descriptions import describe_snapshot
from samerun.sources.git import GitFailed, git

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


def commit_and_date(since: str, folder: Path) -> tuple[str | None, str]:
    """The commit that `since` names, with its date, or else only the date that it is."""
    try:
        if re.match(r"\d{4}-\d\d-\d\d", since):
            return None, str(moment(since))
        asked = ("log", "-1", "--no-show-signature", "--format=%H %cI", "--end-of-options")
        commit, date = git(folder, *asked, f"{since}^{{commit}}", "--").decode().split()
    except (GitFailed, ValueError):
        raise SamerunError(
            f"--good {since} is neither a commit of {folder.resolve()} nor a date.",
            "Give a commit, tag or branch, or a date like 2026-06-01.",
        ) from None
    return commit, date


def _snapshot(plan: Plan, locks: Locks, cell: Cell, name: str) -> Table:
    """The snapshot's table, with its files as they are locked."""
    table = table_of(plan.snapshots[name], "python", *_CHOOSE_VERSIONS)
    source = locks.source(cell.variant)
    if "pypi" in table and source.archive:
        table["pypi"] = f"{source.archive.name}=={source.archive.version}"
    table |= {"rev": source.commit} if "git" in table else {}
    return table | {"base": f"base-{table['base']}"} if "base" in table else table


@dataclass
class DependencySearch(Search):
    """A search for what breaks `cell` with the project's present `locks`."""

    project: Project
    locks: Locks
    cell: Cell
    since: str  # the commit or date of the good packages
    unresolved: dict[str, str] = field(default_factory=dict)  # the releases that were skipped

    def __post_init__(self) -> None:
        super().__post_init__()
        plan = self.project.plan
        self._snapshot = _snapshot(plan, self.locks, self.cell, self.cell.snapshot)
        own = plan.resolving(self.cell.snapshot).requirements
        self._lines = [*plan.requirements, *own, *(plan.checks[self.cell.check].requirements or ())]
        for check in (None, self.cell.check):
            self._lines += referred_lines(self.locks, self.cell.snapshot, check)

    def skipped(self) -> dict[str, str]:
        return self.unresolved

    def run(self) -> Finding:
        now = self.locks.image(self.cell).versions()
        old = self._versions_at(self.since)
        if old == now:
            sentence = f"{self.cell} has the same Python packages now as at {self.since}."
            advice = ["Name an earlier --good.", *self._about_the_snapshot()]
            if from_git := self.locks.git_dependencies([self.cell]):
                names = short_list(dependency.sdist.name for dependency in from_git)
                sentence = sentence.replace("Python packages", "releases")
                advice.append(f"It does not compare {names}, from Git. Search that with --git.")
            return Finding(Exit.DISAGREES, sentence, advice=advice)
        lines = list(dict.fromkeys(map(without_bounds, self._lines)))
        sets = PackageSets(self.prober, self._snapshot, lines, old, now)
        self.sampler.seek_failure_of(bad := sets.point(now))
        try:
            self.sampler.require(good := self._good_end(sets), "good")
        except NotAsNamed as wrong:
            if not wrong.run.is_installed:
                raise
            return Finding(
                Exit.DISAGREES,
                f"With the Python packages of {self.since}, {wrong.run.describe().rstrip('.')}.",
                notes=["So the cause may be in your own files, or in a conda package."],
                advice=self._about_the_snapshot(),
                traceback=wrong.run.traceback,
            )
        search = CulpritSearch(good, sets, self.sampler, self._note_unresolved)
        steps = search.find(bad)
        self.progress.step("Repeating the last sets, to rule out chance.")
        for step in steps:
            self.sampler.confirm(step.good, step.bad)
            for version in step.between:
                self.unresolved.setdefault(f"{step.name}=={version}", "it fails in another way")
        return self._finding(steps, sets, search.has_another_cause)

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

    def _good_end(self, sets: PackageSets) -> Point:
        """The old versions of what the project needs today. If that fails, the very old set."""
        wish = {name: sets.good.get(name, version) for name, version in sets.bad.items()}
        (first,) = sets.resolve([(wish, ())])
        found = sets.versions(first) if first else wish
        wish = {name: sets.good.get(name, version) for name, version in found.items()}
        ends = [each for each in sets.resolve([(wish, ()), (sets.good, ())]) if each]
        good = (each for each in ends if self.sampler.kinds([each]) == ["good"])
        return next(good, ends[0] if ends else sets.point(sets.good))

    def _note_unresolved(self, name: str, version: str) -> None:
        if version and f"{name}=={version}" not in self.unresolved:
            self.unresolved[f"{name}=={version}"] = why = "it cannot be installed with the others"
            self.progress.step(f"skip  {name} {version}: {why}")

    def _finding(self, steps: list[Step[Point]], sets: PackageSets, has_more: bool) -> Finding:
        changes, bad = [sets.change(step) for step in steps], steps[0].bad
        listed = ", together with ".join(map(str, changes))
        traceback = self.sampler.runs[bad][0].traceback
        notes = [
            f"With {step.name}, these had to change too: {short_list(map(str, others), 8)}."
            for step in steps
            if (others := sets.companions(step))
        ]
        if has_more:
            notes.append("It also fails with the other changes. Deal with this, and search again.")
        if not all(step.is_adjacent for step in steps):
            between = short_list(f"{step.name} {each}" for step in steps for each in step.between)
            sentence = (
                f"A range is left: {listed} breaks {self.cell}. Skipped: {between or 'none'}."
            )
            return Finding(Exit.UNKNOWN, sentence, ranges=changes, notes=notes, traceback=traceback)
        names = [step.name for step in steps]
        points = {"good" if len(steps) == 1 else f"good-{e.name}": e.good for e in steps}
        return Finding(
            Exit.OK,
            f"The change of {listed} broke the check {self.cell.check} on Python "
            f"{self.cell.python}.",
            culprits=changes,
            notes=notes,
            traceback=traceback,
            name=f"bisect-{changes[0].name}-{changes[0].bad or 'removed'}",
            points={name: sets.stating(e, names) for name, e in (points | {BAD: bad}).items()},
            failures=common_failures(self.sampler.runs[bad]),
        )

    def _versions_at(self, since: str) -> Versions:
        """The cell's packages as of a date, or by the locks that the project had at a commit."""
        folder, plan = self.project.folder, self.project.plan
        commit, date = commit_and_date(since, folder)
        if not commit:
            return self._resolved(f"as of {since}", {"exclude_newer": date})

        def read(path: str) -> bytes | None:
            with suppress(GitFailed):
                return git(folder, "cat-file", "blob", f"{commit}:./{path}")
            return None

        for home in LOCK_HOMES:  # the locks may have been moved since
            path = Path(home, bundle_paths.image_lock(plan.name)).as_posix()
            if (data := read(path)) and (
                found := self._locked(f"{path} at {since}", data)
            ) is not None:
                return found
        for path in filter(None, [plan.resolving(self.cell.snapshot).pins, *LOCK_FILES]):
            if data := read(path):
                copy = Path(mkdtemp(dir=self.prober.files.scratch), Path(path).name)
                copy.write_bytes(data)
                return self._resolved(f"by {path} at {since}", {"pins": str(copy)})
        return self._resolved(f"as of {date}, since {since} has no lock", {"exclude_newer": date})

    def _locked(self, name: str, data: bytes) -> Versions | None:
        """The packages of the cell's image in an earlier lock, if that has one for it."""
        try:
            lock = parse(ImageLock, data)
        except Malformed as error:
            raise SamerunError(f"{name} cannot be read: {error}.", "Name another --good.") from None
        cell = self.cell
        fitting = [
            each
            for each in lock.images
            if (each.purpose, each.spec.python, each.spec.platform) == ("run", *cell[2:])
            and cell.check in (each.checks or [cell.check])
            and cell.snapshot in each.snapshots
        ]
        if not fitting:
            return None
        self.progress.step(f"The good packages are those of {name}.")
        return max(fitting, key=lambda each: bool(each.checks)).spec.versions()

    def _resolved(self, how: str, settings: Table) -> Versions:
        self.progress.step(f"Choosing the good packages {how}.")
        lines = [without_bounds(line, keep_upper=True) for line in self._lines]
        point = Point(
            f"the packages {how}", self._snapshot | {"requirements": lines} | settings, {}
        )
        if (versions := self.prober.versions(point)) is None:
            raise NotAsNamed(point, "good", *self.sampler.run([point]))
        return versions
