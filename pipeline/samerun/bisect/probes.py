"""Lock and run one check at the points of a bisection, and keep what each run showed."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from samerun.bisect import measure
from samerun.bisect.catalogue import PYTHON, Catalogue
from samerun.bisect.failure_signature import Observation
from samerun.bisect.observations import observation_of
from samerun.bisect.time_limit import TimeLimit
from samerun.build.images import ImageBuilder
from samerun.build.tools import ToolFailed
from samerun.core.formats.cells import Cell, PythonName
from samerun.core.formats.document import parse
from samerun.core.formats.locks import ImageSpec, Package, Source
from samerun.core.plan.locks import Locks
from samerun.core.text import gist
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.fetch.client import MirrorFailed
from samerun.image.target import UnsupportedPython
from samerun.lock.images import ImageSlot, Preferences
from samerun.lock.locker import lock_plan
from samerun.project.derived_plans import Table, plan_bytes
from samerun.project.files import ProjectFiles
from samerun.project.locks import LockFiles, lock_files
from samerun.project.plan import Project
from samerun.run.executor import CellExecutor
from samerun.runtime.protocol import RuntimeUnavailable
from samerun.store.layers import find_layer, forget_layer, store_layer
from samerun.store.progress import Progress
from samerun.store.threads import Memo, in_parallel
from samerun.store.tree import Spool, files_of
from samerun.version import exact_version

_SNAPSHOT = "under-test"  # messages about a point that cannot be installed show this name


@dataclass(frozen=True, eq=False)
class Point:
    """One thing to try: a snapshot's table for a plan, and the versions that its packages prefer.

    Without `versions`, it prefers those of the first point that was locked.
    """

    label: str  # for people, such as "click 8.3.0"
    snapshot: Table
    versions: Mapping[str, str] | None = None
    id: str | None = None  # its version or commit, if the result should list it when it is skipped
    python: str | None = None  # if it is not the plan's

    @property
    def key(self) -> str:
        """What tells points apart. A repository's address does not."""
        parts = [self.snapshot | {"git": None}, self.versions, self.python]
        return json.dumps(parts, sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Point) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass
class Prober:
    """The runner of a plan's only check at any `Point`.

    Run number n has the hash seed n. With `keeps_runs`, each run's observation is kept in the
    cache, so an interrupted search repeats none.
    """

    plan: Table  # with one check and one Python. The points' snapshots are added to its own
    files: ProjectFiles
    archives: Archives
    images: ImageBuilder
    executor_for: Callable[[ProjectFiles, LockFiles, Cell], CellExecutor]
    width: int  # how many points are tried at once
    catalogue: Catalogue
    limit: TimeLimit
    keeps_runs: bool = True
    earlier: Locks | None = None  # a project's own, whose conda packages are kept
    build_versions: Mapping[str, str] = field(default_factory=dict)
    advice: dict[Point, str] = field(default_factory=dict)  # for a plan, where locking failed
    _first_versions: Mapping[str, str] | None = None
    _own_python: str | None = None  # the release that the plan's Python stands for
    _setup_seconds: dict[Point, float] = field(default_factory=dict)
    _conda: Memo[list[Package]] = field(default_factory=Memo)
    _locks: Memo[Locks | Observation] = field(default_factory=Memo)
    _executors: Memo[CellExecutor | Observation] = field(default_factory=Memo)
    _keys: dict[Point, list[object]] = field(default_factory=dict)

    def image(self, point: Point) -> ImageSpec | None:
        """What the point's image holds, or None if it cannot be installed."""
        locks = self._locked(point)
        return locks.image(self._cell(point)) if isinstance(locks, Locks) else None

    def source(self, point: Point) -> Source | None:
        """The point's locked snapshot, or None if it cannot be installed."""
        locks = self._locked(point)
        return locks.source(self._cell(point).variant) if isinstance(locks, Locks) else None

    def versions(self, point: Point) -> dict[str, str] | None:
        """The Python and the packages that the point gets, if it can be installed."""
        return versions_in(image) if (image := self.image(point)) else None

    def python_name(self, version: str) -> str | None:
        """What a point says to get this release of Python."""
        if version == self._own_python:
            return None
        return version + PythonName.of(self.plan["python"]).suffix

    def project_name(self, point: Point) -> str | None:
        """The name in the metadata of the point's snapshot, if it has any."""
        source = self.source(point)
        return source.distribution.name if source and source.distribution else None

    def prepare(self, points: Sequence[Point]) -> None:
        """Install these points, so that their runs can start at once."""
        for point in points:
            self._executors.get(point, partial(self._prepare, point))

    def observe(self, runs: Sequence[tuple[Point, int]]) -> list[Observation]:
        return in_parallel(lambda run: self._observe(*run), runs, self.width)

    def forget(self, points: Sequence[Point] | None = None) -> None:
        """Drop what was kept of these points, or of all, so that they are tried afresh."""
        chosen = list(self._keys) if points is None else points
        for key in (key for point in chosen for key in self._keys.get(point, ())):
            forget_layer(self.archives.cache, key)

    def lock(self, files: ProjectFiles, versions: Mapping[str, Mapping[str, str]]) -> Locks:
        """Lock a plan as the points were locked. Each snapshot prefers its `versions`."""

        def preferred(slot: ImageSlot) -> Mapping[str, str]:
            is_build = slot.purpose == "build"
            return self.build_versions if is_build else versions.get(slot.variant.snapshot, {})

        preferences = Preferences(preferred, self._conda, stays_near=True)
        return lock_plan(files, self.earlier, self.archives, self.images, Progress(), preferences)

    def _cell(self, point: Point) -> Cell:
        (check,) = self.plan["checks"]
        return Cell(check, _SNAPSHOT, point.python or self.plan["python"], self.images.platform)

    def _files(self, point: Point) -> ProjectFiles:
        ((name, check),) = self.plan["checks"].items()
        plan = self.plan | {
            "python": self._cell(point).python,
            "snapshots": self.plan.get("snapshots", {}) | {_SNAPSHOT: point.snapshot},
            "checks": {name: check | {"snapshots": _SNAPSHOT}},
        }
        return self.files.with_plan(Project(self.files.project.plan_file, plan_bytes(plan)))

    def _locked(self, point: Point) -> Locks | Observation:
        def lock() -> Locks | Observation:
            versions = (self._first_versions or {}) if point.versions is None else point.versions
            # A build that fails may have taken long, and would fail again.
            key = self._key(point, "failed build", self.plan, point.key, dict(versions))
            if "git" in point.snapshot and (known := self._kept(key)):
                return known
            started = time.monotonic()
            try:
                locks = self.lock(self._files(point), {_SNAPSHOT: versions})
            except SamerunError as error:
                run, self.advice[point] = _not_installed(error), error.next_step
                return self._keep(key, run) if isinstance(error, ToolFailed) else run
            self._setup_seconds[point] = time.monotonic() - started
            if self._first_versions is None and not point.python:
                found = versions_in(locks.image(self._cell(point)))
                self._own_python, self._first_versions = found[PYTHON], found
            return locks

        return self._locks.get(point, lock)

    def _prepare(self, point: Point) -> CellExecutor | Observation:
        if isinstance(locks := self._locked(point), Observation):
            return locks
        cell, started = self._cell(point), time.monotonic()
        try:
            locked = lock_files(self.plan["name"], locks)
            executor = self.executor_for(self._files(point), locked, cell)
            executor.prepare([cell], Progress())
        except SamerunError as error:
            return _not_installed(error)
        self._setup_seconds[point] += time.monotonic() - started
        return executor

    def _observe(self, point: Point, number: int) -> Observation:
        executor = self._executors.get(point, partial(self._prepare, point))
        if isinstance(executor, Observation):
            return executor
        cell, seconds = self._cell(point), self.limit.seconds
        identity = executor.identity(cell)
        # A run that has ended holds under any limit, and one that was cut off only under its own.
        ended = self._key(point, "run", identity.digest(), number)
        cut_off = self._key(point, "hang", identity.digest(), number, seconds)
        run = (self._kept(ended) or self._kept(cut_off)) if self.keeps_runs else None
        if run is None:
            limits = identity.limits.model_copy(update={"seconds": seconds})
            limited = identity.model_copy(update={"limits": limits})
            result = executor.execute(cell, limited, hash_seed=number)
            facts: dict[str, object] = {"setup_seconds": self._setup_seconds[point]}
            if measured := result.files.get(measure.REPORT):
                facts["measured"] = measured.read().decode(errors="replace")
            run = observation_of(result).model_copy(update=facts)
            if self.keeps_runs:
                self._keep(cut_off if run.is_hang else ended, run)
        self.limit.note(run)
        return run

    def _key(self, point: Point, *parts: object) -> object:
        self._keys.setdefault(point, []).append(key := ["bisect", exact_version(), *parts])
        return key

    def _kept(self, key: object) -> Observation | None:
        layer = find_layer(self.archives.cache, key)
        return parse(Observation, files_of(layer.tree)["run.json"].read()) if layer else None

    def _keep(self, key: object, run: Observation) -> Observation:
        with Spool(self.archives.cache.scratch) as spool:
            file = spool.add(json.dumps(run.data()).encode())
        store_layer(self.archives.cache, key, {"run.json": file})
        return run


def versions_in(image: ImageSpec) -> dict[str, str]:
    """The image's Python, and then its packages, each after those that it depends on."""
    python = next(package.version for package in image.conda if package.name == PYTHON)
    return {PYTHON: python} | image.versions()


def _not_installed(error: SamerunError) -> Observation:
    """The observation for a point that cannot be installed. Trouble of this machine is raised."""
    if isinstance(error, MirrorFailed | RuntimeUnavailable):
        raise error
    return Observation(
        trouble=f"it cannot be installed: {gist(error.problem, 300)}",
        traceback=error.problem,
        is_installed=False,
        needs_other_python=isinstance(error, UnsupportedPython),
    )
