"""Run a plan's cells: reuse the results that still count, and execute the rest in parallel."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from samerun.core.formats.cells import Cell
from samerun.core.formats.verdict import Identity
from samerun.core.rules.reuse import Decision
from samerun.core.text import some
from samerun.errors import SamerunError
from samerun.gateway.consent import Binder, Binding, Bindings
from samerun.gateway.ledger import Replaced
from samerun.gateway.replay import Recording
from samerun.run.conclusion import HAS_NO
from samerun.run.executor import CellExecutor, RoutedRun
from samerun.run.following import Follower
from samerun.run.history import History
from samerun.run.reports import NOTHING_SELECTED
from samerun.run.results import CellResult, Results
from samerun.run.results_folder import ResultsFolder
from samerun.run.selection import Selection
from samerun.store.progress import Progress
from samerun.store.threads import in_parallel


class Executor(Protocol):
    """Something that executes cells without model routes: this machine, or a cluster."""

    cells_at_once: int

    def execute(self, cell: Cell, identity: Identity) -> CellResult:
        """Run the cell to its end, and return its result."""


ConnectCluster = Callable[[Sequence[Cell]], AbstractContextManager[Executor]]


@dataclass
class MatrixRun:
    """One run of some cells. Each result is saved at once, so an interrupted run loses none."""

    local: CellExecutor
    history: History
    folder: ResultsFolder
    selection: Selection
    progress: Progress
    connect_cluster: ConnectCluster | None = None
    recordings: Mapping[Cell, Recording] = field(default_factory=dict)  # of the cells to replay
    _replaced: Replaced = field(default_factory=dict)
    _last_failed: dict[Cell, list[str]] = field(default_factory=dict)

    def run(self, cells: Sequence[Cell], bind: Binder) -> Results:
        """Reuse or execute each cell, and return the results in the order of `cells`.

        `bind` supplies the addresses and API keys of model routes. It is asked only about the cells
        that must be executed live.
        """
        for cell in cells:
            self.folder.check(cell)
        if self.selection.needs_last_failed:
            self._last_failed = {cell: self._failed_before(cell) for cell in cells}
        if self.selection.only_failed:
            cells = [cell for cell in cells if self._last_failed[cell]] or cells
        earlier = self._consult_history([each for each in cells if each not in self.recordings])
        results = {cell: each for cell, each in earlier.items() if isinstance(each, CellResult)}
        decisions = {cell: each for cell, each in earlier.items() if isinstance(each, Decision)}
        due = [cell for cell in cells if cell not in results]
        decisions = {} if self.selection.pytest_arguments else decisions
        bindings = bind([cell for cell in due if cell not in self.recordings])
        for reused in results.values():
            self._keep(reused)
        if due:
            results |= zip(due, self._execute_all(due, bindings, decisions), strict=True)
        ordered = self._with_selected_tests([results[cell] for cell in cells])
        folders = {each.cell: self.folder.of(each.cell) for each in ordered}
        return Results.of(self.local.inputs.experiment.plan, ordered, folders)

    def _failed_before(self, cell: Cell) -> list[str]:
        """The cell's tests for `--lf`, without those whose file the user has removed."""
        inputs, failed = self.local.inputs, self.history.store.last_failed(cell)
        if not (source := inputs.local_trees.get(cell.snapshot)):
            return [*failed]
        files = source.keys() | inputs.check_inputs[cell.check].keys()
        return [test for test in failed if test.partition("::")[0] in files]

    def _with_selected_tests(self, results: list[CellResult]) -> list[CellResult]:
        """Leave out the cells with no selected test. Raises if the arguments fit no cell."""
        everywhere = set.intersection(*({*each.record.warnings} for each in results))
        if absent := [each.removeprefix(HAS_NO) for each in everywhere if each.startswith(HAS_NO)]:
            raise SamerunError(
                f"No cell has {some(sorted(absent))}.",
                "A path starts at the top of the snapshot, or at the plan's folder for an input.",
            )
        if not (selected := [each for each in results if each.record.error != NOTHING_SELECTED]):
            arguments = shlex.join(self.selection.pytest_arguments)
            raise SamerunError(f"No cell has a test that fits: {arguments}", "Select more tests.")
        return selected

    def _consult_history(self, cells: Sequence[Cell]) -> dict[Cell, CellResult | Decision | None]:
        """Look up earlier results. With a warm cache, this starts no container."""
        if self.selection.pytest_arguments:  # whoever debugs wants the tests to run, if it is free
            cells = [each for each in cells if self._is_routed(each)]
        known = [cell for cell in cells if self.history.may_know(cell)]
        if known:
            self.local.images.build_all(self.local.inputs.experiment.locks.specs(known))
        return {cell: self.history.consult(cell, self._identity(cell)) for cell in known}

    def _execute_all(
        self, cells: Sequence[Cell], bindings: Bindings, decisions: Mapping[Cell, Decision]
    ) -> list[CellResult]:
        self.local.prepare(cells, self.progress, runs_next=not self.connect_cluster)
        with self._executor(cells) as executor, self.progress.stage("Cells", len(cells)) as advance:

            def execute(cell: Cell) -> CellResult:
                decision, is_alone = decisions.get(cell), len(cells) == 1
                if cell in self.recordings:
                    result = self._execute_replay(cell, is_alone)
                elif cell.check in bindings:
                    result = self._execute_routed(cell, bindings[cell.check], decision, is_alone)
                else:
                    result = self._execute_plain(cell, executor, decision, is_alone)
                advance(1)
                return result

            return in_parallel(execute, cells, executor.cells_at_once)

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
        else:
            result = executor.execute(cell, self._identity(cell))
        source = self.history.check_source(cell).state
        return self._keep(replace(result, source=source, decision=decision))

    def _execute_routed(
        self, cell: Cell, bindings: Mapping[str, Binding], decision: Decision | None, is_alone: bool
    ) -> CellResult:
        from samerun.run.routed import run_live  # noqa: PLC0415 (needs the `gateway` extra)

        history, identity = self.history, self._identity(cell)
        # Without the lock, another run would mistake this run's journal for an interrupted one.
        with history.lock(cell):
            # Look again: the run that held the lock may just have paid for the same result.
            latest = history.consult(cell, identity) if history.may_know(cell) else None
            if isinstance(latest, CellResult):
                return self._keep(latest)
            journals, check = history.journals(cell), partial(history.check_source, cell)
            records = bool(self.local.inputs.experiment.plan.checks[cell.check].record)
            sandbox, replaced = self.local.sandbox, self._replaced
            routed = partial(
                run_live, sandbox, identity, bindings, journals, check, replaced, records
            )
            result = self._execute_here(cell, routed, is_alone)
            assert result.record.traffic
            source = result.record.traffic.source
            return self._keep(replace(result, source=source, decision=decision))

    def _execute_replay(self, cell: Cell, is_alone: bool) -> CellResult:
        from samerun.run.routed import run_replayed  # noqa: PLC0415 (needs the `gateway` extra)

        check, recording = partial(self.history.check_source, cell), self.recordings[cell]
        routed = partial(run_replayed, self.local.sandbox, self._identity(cell), recording, check)
        result = self._execute_here(cell, routed, is_alone)
        assert result.record.traffic
        return self._keep(replace(result, source=result.record.traffic.source))

    def _execute_here(self, cell: Cell, routed: RoutedRun | None, is_alone: bool) -> CellResult:
        with (
            self.progress.cell(str(cell), is_alone) as display,
            self.folder.growing_log(cell) as write_log,
        ):
            follower = Follower(display, write_log)
            return self.local.execute(cell, self._identity(cell), routed, follower)

    def _is_routed(self, cell: Cell) -> bool:
        return bool(self.local.inputs.experiment.plan.checks[cell.check].routes)

    def _identity(self, cell: Cell) -> Identity:
        return self.selection.adjust(self.local.identity(cell), self._last_failed.get(cell, ()))

    def _keep(self, result: CellResult) -> CellResult:
        is_plans_own = result.identity == self.local.identity(result.cell)
        self.history.keep(result, is_plans_own, self.selection.pytest_arguments)
        self.folder.put(result)
        return result
