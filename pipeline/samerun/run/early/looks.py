"""Start a run's early looks, pass their failures on, and end them when they are of no more use.

A look is only a help. So whatever goes wrong in it is passed over, and no result depends on it.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from samerun.build.installed import InstalledSnapshot
from samerun.core.formats.cells import Cell, by_age
from samerun.core.text import short_list
from samerun.run.early.budget import CUTOFF_ON_BUSY_CORES, seconds_for_tests, within_budget
from samerun.run.early.job import early_job, reports_of
from samerun.run.early.last_run import LastRun, LastRuns
from samerun.run.early.outline import Name
from samerun.run.early.ranking import Suite, rank
from samerun.run.executor import CellExecutor
from samerun.run.live_failures import FailureFeed, ReportFollower
from samerun.run.result_store import ResultStore
from samerun.run.results import CellResult
from samerun.run.selection import Selection
from samerun.runtime.sandbox import Sandbox
from samerun.store.progress import Progress
from samerun.store.threads import StopSwitch

_MOST_FAILURES = 3


@dataclass
class _Look:
    """The early look of one check, in a copy of one of its cells."""

    cell: Cell
    has_idle_core: bool
    last: LastRun
    seconds: float
    tests: list[str] = field(default_factory=list)
    snapshot: InstalledSnapshot | None = None  # if it need not wait for the build
    switch: StopSwitch = field(default_factory=StopSwitch)
    failed: list[str] = field(default_factory=list)


class EarlyLooks:
    """The early looks of one run: at most one for each check."""

    def __init__(
        self,
        local: CellExecutor,
        store: ResultStore,
        selection: Selection,
        failures: FailureFeed,
        progress: Progress,
    ) -> None:
        self._local = local
        self._store = store
        self._selection = selection
        self._failures = failures
        self._progress = progress
        self._last_runs = LastRuns(store, local.inputs)
        self._looks: dict[str, _Look] = {}  # by check
        self._is_built = threading.Event()

    @contextmanager
    def running(self, due: Sequence[Cell]) -> Iterator[None]:
        """Within this context, the looks for these cells run in the background."""
        by_check = defaultdict(list)
        for cell in due:
            if self._may_look(cell) and self._last_runs.has(cell):
                by_check[cell.check].append(cell)
        sandbox, threads = self._sandbox(), []
        try:
            for check, cells in by_check.items():
                if look := self._planned(cells, len(due)):
                    self._looks[check] = look
                    thread = threading.Thread(target=self._try, args=[look, sandbox], daemon=True)
                    thread.start()
                    threads.append(thread)
            yield
        finally:
            for look in self._looks.values():
                look.switch.throw()
            self._is_built.set()
            if sandbox is not self._local.sandbox:
                sandbox.stop()
                for thread in threads:
                    thread.join()

    @property
    def need_cores(self) -> bool:
        """Whether a look runs beside the build, and would be slowed by cells that start early."""
        if any(look.snapshot and not look.has_idle_core for look in self._looks.values()):
            return not self._local.sandbox.runtime().is_engine  # whose starts are mostly waiting
        return False

    def note_built(self) -> None:
        """Let those looks go on that need this run's own images and snapshots."""
        self._is_built.set()

    def end(self, cell: Cell) -> None:
        """End the look that stands for this cell, which has a failure or a result of its own."""
        look = self._looks.get(cell.check)
        if look and look.cell.snapshot == cell.snapshot:
            look.switch.throw()

    def note_result(self, result: CellResult) -> None:
        """Say if the cell passed what failed early, and remember its run for the next look."""
        cell, misled = result.cell, []
        self.end(cell)
        if not (result.verdict and self._may_look(cell)):
            return
        look = self._looks.get(cell.check)
        for test in look.failed if look and look.cell == cell else ():
            if result.status == "as-expected" or result.tests.get(test) == "passed":
                misled.append(test)
        if misled:
            self._progress.note(
                f"{short_list(misled, 3)} failed in the early look only, and not in {cell}. "
                "The cause may be chance, or the order of the tests."
            )
        if not result.identity.partial:
            with suppress(Exception):  # as when a test has written over the durations
                self._last_runs.remember(result, self._local.snapshots.install(cell), misled)

    def _may_look(self, cell: Cell) -> bool:
        check = self._local.inputs.experiment.plan.checks[cell.check]
        # Only a whole run shows whether a command's failure is a declared one.
        if check.routes or (check.kind == "command" and check.expect):
            return False
        return self._local.takes_shortcuts and self._selection.keeps_all_tests

    def _likelihood(self, cell: Cell) -> tuple[object, ...]:
        """A key that is greatest for the cell most likely to fail."""
        is_local = cell.snapshot in self._local.inputs.local_trees
        return bool(self._store.last_failed(cell)), is_local, by_age(cell.python)

    def _sandbox(self) -> Sandbox:
        """Looks take no cell's turn, unless only one container may run at a time."""
        usual = self._local.sandbox
        if usual.jobs == 1:
            return usual
        return usual.with_own_slots(usual.jobs // 2)

    def _planned(self, cells: Sequence[Cell], all_due: int) -> _Look | None:
        """The look for these cells of one check, if it has any test to try."""
        with suppress(Exception):  # the cells meet any real trouble too, and report it
            cell = max(cells, key=self._likelihood)
            if not (last := self._last_runs.of(cell)):
                return None
            has_idle_core = all_due + len(self._looks) < self._local.cells_at_once
            seconds = seconds_for_tests(last.durations.seconds, len(cells), has_idle_core)
            look = _Look(cell, has_idle_core, last, seconds)
            suite = Suite(last.durations.tests, last.files.keys())
            edits = self._last_runs.edits(cell, last)
            look.tests = within_budget(self._ranked(look, suite, edits), suite.seconds, seconds)
            if look.tests:
                look.snapshot = self._without_a_build(cell, last, suite, edits)
                return look
        return None

    def _try(self, look: _Look, sandbox: Sandbox) -> None:
        if not look.snapshot:
            self._is_built.wait()
        if not look.switch.is_thrown:
            with suppress(Exception):
                self._run(look, sandbox)

    def _run(self, look: _Look, sandbox: Sandbox) -> None:
        cell, local = look.cell, self._local
        task = local.task(cell, self._selection.adjust(local.identity(cell)), look.snapshot)
        setup = max(look.last.seconds - look.last.durations.seconds, 0)
        job = early_job(task, look.tests, look.seconds, setup, sandbox.scratch)
        # Bytecode is made for a cell's own command alone, so this job only reads what is there.
        if kept := local.kept_bytecode(cell, task, job):
            job = kept.lend()
        on_failure = partial(self._note_failure, look)
        follower = ReportFollower(task.identity, local.host_paths(cell, task), on_failure)
        result = sandbox.run(replace(job, on_lines=follower.read, switch=look.switch))
        for report in reports_of(job, result):
            follower.read(report)

    def _ranked(
        self, look: _Look, suite: Suite, edits: Mapping[str, Collection[Name]]
    ) -> list[str]:
        tests = sorted({*self._store.last_failed(look.cell), *look.last.failed})
        if edits:
            files = self._last_runs.sources(look.cell)
            sources = {path: file.read() for path, file in files.items()}
            tests += rank(suite, sources, edits, 0 if look.has_idle_core else CUTOFF_ON_BUSY_CORES)
        if edits and look.has_idle_core:
            tests += sorted(suite.seconds, key=suite.seconds.__getitem__)
        misleading = {test.partition("[")[0] for test in look.last.misleading}
        return [test for test in dict.fromkeys(tests) if test not in misleading]

    def _without_a_build(
        self, cell: Cell, last: LastRun, suite: Suite, edited: Collection[str]
    ) -> InstalledSnapshot | None:
        """The last build with the edited files laid over it, if a new one would only copy them."""
        if not last.build or last.setup != self._last_runs.setup:
            return None
        for path in edited:
            if not last.build.only_copies(path, suite.is_for_tests(path)):
                return None
        source = self._local.inputs.local_trees[cell.snapshot]
        snapshot = last.build.updated(source, self._store.cache)
        return snapshot and self._local.snapshots.in_virtualenv(snapshot, cell)

    def _note_failure(self, look: _Look, test: str, traceback: str) -> None:
        if not look.switch.is_thrown and test not in look.failed:
            look.failed.append(test)
            self._failures.add_early(look.cell, test, traceback)
            if len(look.failed) >= _MOST_FAILURES:
                look.switch.throw()
