"""Run a plan's cells: reuse the results that still count, and execute the rest in parallel."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from samerun.core.formats.cells import Cell
from samerun.core.formats.verdict import Identity
from samerun.core.judge.evidence import ErrorKind
from samerun.core.text import plural, short_list
from samerun.errors import SamerunError
from samerun.models.interface import CellGateway, ModelRoutes
from samerun.run.early.looks import EarlyLooks
from samerun.run.executor import CellExecutor
from samerun.run.history import History
from samerun.run.live_failures import FailureFeed
from samerun.run.live_log import LiveLog
from samerun.run.results import CellResult, Results
from samerun.run.results_folder import ResultsFolder
from samerun.run.reuse import Decision
from samerun.run.selection import Selection
from samerun.runtime.sandbox import Stopped
from samerun.store.progress import Progress
from samerun.store.threads import StopSwitch, in_parallel


class Executor(Protocol):
    """Something that executes cells without model routes: this machine, or a cluster."""

    cells_at_once: int

    def execute(self, cell: Cell, identity: Identity) -> CellResult:
        """Run the cell to its end, and return its result."""

    def stop(self) -> None:
        """End every cell that runs or is yet to run. Its `execute` raises `Stopped`."""


ConnectCluster = Callable[[Sequence[Cell]], AbstractContextManager[Executor]]


@dataclass
class MatrixRun:
    """One run of some cells. Each result is saved at once, so an interrupted run loses none."""

    local: CellExecutor
    history: History
    folder: ResultsFolder
    selection: Selection
    progress: Progress
    models: ModelRoutes
    connect_cluster: ConnectCluster | None = None
    _last_failed: dict[Cell, list[str]] = field(default_factory=dict)
    _fail_fast: StopSwitch = field(default_factory=StopSwitch)

    def __post_init__(self) -> None:
        self._failures = FailureFeed(self.progress)
        self._early_looks = EarlyLooks(
            self.local, self.history.store, self.selection, self._failures, self.progress
        )

    def run(self, cells: Sequence[Cell]) -> Results:
        """Reuse or execute each cell, and return the results in the order of `cells`."""
        self.folder.check(cells)
        if self.selection.needs_last_failed:
            self._last_failed = {cell: self._failed_before(cell) for cell in cells}
        if self.selection.only_failed:
            cells = [cell for cell in cells if self._last_failed[cell]] or cells

        results: dict[Cell, CellResult] = {}
        decisions: dict[Cell, Decision] = {}
        for cell, earlier in self._consult_history(cells).items():
            if isinstance(earlier, CellResult):
                results[cell] = earlier
            elif earlier and not self.selection.pytest_arguments:
                decisions[cell] = earlier
        due = [cell for cell in cells if cell not in results]
        self.models.approve(due)
        if any(map(self._is_routed, cells)):
            self.history.remember_home()
        for reused in results.values():
            self._keep(reused)
        if self._fail_fast.is_thrown:  # by a result that was reused
            for cell in due:
                self.folder.clear(cell)
        elif due:
            with self._early_looks.running([] if self.connect_cluster else due):
                executed = self._execute_all(due, decisions)
            for result in filter(None, executed):
                results[result.cell] = result

        stopped = {cell: self._failures.of(cell) for cell in cells if cell not in results}
        for cell, tracebacks in stopped.items():
            self.history.add_failures(cell, tracebacks)
        ended = [results[cell] for cell in cells if cell in results]
        if not stopped:
            self._require_selected_tests(ended)
        ended = [result for result in ended if not _selects_nothing(result)]
        folders = {cell: self.folder.of(cell) for cell in [*(r.cell for r in ended), *stopped]}
        plan = self.local.inputs.experiment.plan
        return replace(Results.of(plan, ended, folders), stopped=stopped)

    def _failed_before(self, cell: Cell) -> list[str]:
        """The cell's tests for `--lf`, without those whose file the user has removed."""
        inputs, failed = self.local.inputs, self.history.store.last_failed(cell)
        if not (source := inputs.local_trees.get(cell.snapshot)):
            return [*failed]
        files = source.keys() | inputs.check_inputs[cell.check].keys()
        if inputs.experiment.plan.checks[cell.check].cwd:
            # Its ids start at whichever folder pytest takes for its rootdir.
            for path in list(files):
                while path := path.partition("/")[2]:
                    files.add(path)
        return [test for test in failed if test.partition("::")[0] in files]

    def _require_selected_tests(self, results: list[CellResult]) -> None:
        """Raise if pytest's arguments fit no cell."""
        if absent := set.intersection(*(set(result.absent) for result in results)):
            raise SamerunError(
                f"No cell has {short_list(sorted(absent))}.",
                "A path starts at the top of the snapshot, or at the plan's folder for an input.",
            )
        if all(map(_selects_nothing, results)):
            arguments = shlex.join(self.selection.pytest_arguments)
            raise SamerunError(f"No cell has a test that fits: {arguments}", "Select more tests.")

    def _consult_history(self, cells: Sequence[Cell]) -> dict[Cell, CellResult | Decision | None]:
        """Look up earlier results. With a warm cache, this starts no container."""
        cells = [cell for cell in cells if cell not in self.models.recordings]
        if self.selection.pytest_arguments:  # whoever debugs wants the tests to run, if it is free
            cells = [cell for cell in cells if self._is_routed(cell)]
        known = [cell for cell in cells if self.history.may_know(cell)]
        if known:
            self.local.images.build_all(self.local.inputs.experiment.locks.specs(known))
        return {cell: self.history.consult(cell, self._identity(cell)) for cell in known}

    def _execute_all(
        self, cells: Sequence[Cell], decisions: Mapping[Cell, Decision]
    ) -> list[CellResult | None]:
        """Each cell's result, or None if `--fail-fast` has stopped it."""
        runs_next = not (self.connect_cluster or self._early_looks.need_cores)
        self.local.prepare(cells, self.progress, runs_next)
        self._early_looks.note_built()
        with (
            self._executor(cells) as executor,
            self._fail_fast.calling(self.local.stop),
            self._fail_fast.calling(executor.stop),
            self.progress.stage("Cells", len(cells)) as advance,
        ):

            def execute(cell: Cell) -> CellResult | None:
                if self._fail_fast.is_thrown:
                    self.folder.clear(cell)
                    return None
                try:
                    result = self._execute(cell, executor, decisions.get(cell), len(cells) == 1)
                except Stopped:
                    if not self._fail_fast.is_thrown:
                        raise
                    return None
                advance(1)
                return result

            return in_parallel(execute, cells, executor.cells_at_once)

    def _execute(
        self, cell: Cell, executor: Executor, decision: Decision | None, is_alone: bool
    ) -> CellResult:
        if cell in self.models.recordings:
            return self._execute_replay(cell, is_alone)
        if self._is_routed(cell):
            return self._execute_live(cell, decision, is_alone)
        return self._execute_plain(cell, executor, decision, is_alone)

    def _executor(self, cells: Sequence[Cell]) -> AbstractContextManager[Executor]:
        """The cluster, if there is one and some cell has no model routes. Else this machine."""
        if self.connect_cluster and not all(map(self._is_routed, cells)):
            return self.connect_cluster(cells)
        return nullcontext(self.local)

    def _execute_plain(
        self, cell: Cell, executor: Executor, decision: Decision | None, is_alone: bool
    ) -> CellResult:
        if executor is self.local:
            result = self._execute_here(cell, None, is_alone)
            self._early_looks.note_result(result)
        else:
            self.folder.clear(cell)
            result = executor.execute(cell, self._identity(cell))
        source = self.history.check_source(cell).state
        return self._keep(replace(result, source=source, decision=decision))

    def _execute_live(self, cell: Cell, decision: Decision | None, is_alone: bool) -> CellResult:
        history, identity = self.history, self._identity(cell)
        # Without the lock, another run would mistake this run's journal for an interrupted one.
        with history.lock(cell):
            # Look again: the run that held the lock may just have paid for the same result.
            latest = history.consult(cell, identity) if history.may_know(cell) else None
            if isinstance(latest, CellResult):
                return self._keep(latest)
            records = bool(self.local.inputs.experiment.plan.checks[cell.check].record)
            log, kept = history.open_answers(cell, identity) if records else (None, [])
            if kept:
                answers = plural(len(kept), "kept answer")
                self.progress.note(f"{cell} goes on from {answers}. With --fresh, it starts anew.")
            gateway = self.models.live(
                identity,
                history.journals(cell),
                partial(history.check_source, cell),
                self.local.sandbox.scratch,
                records,
                log,
                kept,
            )
            result = self._execute_here(cell, gateway, is_alone)
            return self._keep(replace(result, decision=decision))

    def _execute_replay(self, cell: Cell, is_alone: bool) -> CellResult:
        check_source, scratch = partial(self.history.check_source, cell), self.local.sandbox.scratch
        recording = self.models.recordings[cell]
        others = self.history.other_recordings(cell, recording)
        # Starting over keeps the answers of two live executions from being mixed in one result.
        while True:
            gateway = self.models.replayed(recording, self._identity(cell), check_source, scratch)
            result = self._execute_here(cell, gateway, is_alone)
            if not (better := gateway.better_recording(others)):
                return self._keep(result)
            recording, answers = better, plural(better.answers, "answer")
            self.progress.note(f"{cell} lacked an answer, so it replays a recording of {answers}.")

    def _execute_here(self, cell: Cell, gateway: CellGateway | None, is_alone: bool) -> CellResult:
        with (
            self.progress.cell(str(cell), is_alone) as display,
            self.folder.growing_log(cell) as write_log,
        ):
            live_log = LiveLog(display, write_log, partial(self._note_failure, cell))
            result = self.local.execute(cell, self._identity(cell), gateway, live_log)
        traffic = result.record.traffic
        return replace(result, source=traffic.source) if traffic else result

    def _note_failure(self, cell: Cell, test: str, traceback: str) -> None:
        if cell in self.models.recordings:
            return  # it may only lack an answer that another recording has
        self._failures.add(cell, test, traceback)
        self._early_looks.end(cell)
        if self.selection.fail_fast:
            self._fail_fast.throw()

    def _is_routed(self, cell: Cell) -> bool:
        return bool(self.local.inputs.experiment.plan.checks[cell.check].routes)

    def _identity(self, cell: Cell) -> Identity:
        return self.selection.adjust(self.local.identity(cell), self._last_failed.get(cell, ()))

    def _keep(self, result: CellResult) -> CellResult:
        is_plans_own = result.identity == self.local.identity(result.cell)
        self.history.keep(result, is_plans_own, self.selection.pytest_arguments)
        self.folder.put(result)
        for test, traceback in result.unexpected_tracebacks.items():
            self._failures.add(result.cell, test, traceback)
        has_failed = result.status != "as-expected" and not _selects_nothing(result)
        if has_failed and self.selection.fail_fast:
            self._fail_fast.throw()
        return result


def _selects_nothing(result: CellResult) -> bool:
    return bool(result.error and result.error.kind == ErrorKind.NOTHING_SELECTED)
