"""Run many cells side by side."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from samerun.errors import SamerunError
from samerun.formats.routes import Binding
from samerun.formats.verdict import Cell, Identity
from samerun.image.build import ImageBuilder
from samerun.progress import in_parallel
from samerun.reuse import Decision
from samerun.run.access import Binder
from samerun.run.cell import RoutedRun, cell_job, execute
from samerun.run.history import History
from samerun.run.materials import Materials
from samerun.run.result import CellResult
from samerun.run.selection import Selection
from samerun.run.shelf import Shelf
from samerun.run.subjects import Subjects
from samerun.run.workdir import lay_out
from samerun.workbench import Workbench

if TYPE_CHECKING:
    from samerun.gateway.ledger import Replaced

Execute = Callable[[Cell, Identity], CellResult]


class Matrix:
    def __init__(self, bench: Workbench, materials: Materials) -> None:
        self.bench = bench
        self.materials = materials
        self.images = ImageBuilder(bench)
        self.subjects = Subjects(bench, materials, self.images)
        self._locks = materials.experiment.locks
        self._replaced: Replaced = {}

    def run(
        self,
        cells: Sequence[Cell],
        selection: Selection,
        history: History,
        bind: Binder,
        shelf: Shelf,
    ) -> list[CellResult]:
        """Each result is kept as soon as it exists, so a run that is cut short can go on."""
        for cell in cells:
            shelf.check(cell)
        earlier = self._consult(cells, selection, history)
        results = {cell: each for cell, each in earlier.items() if isinstance(each, CellResult)}
        due = [cell for cell in cells if cell not in results]
        bindings = bind(due)

        def keep(result: CellResult) -> CellResult:
            history.keep(result, is_plans_own=result.identity == self.identity(result.cell))
            shelf.put(result)
            return result

        def run_one(cell: Cell, execute_unrouted: Execute) -> CellResult:
            identity, decision = selection.adjust(self.identity(cell)), earlier.get(cell)
            assert not isinstance(decision, CellResult)
            if identity.routing is None:
                result = execute_unrouted(cell, identity)
                return keep(replace(result, source=history.look(cell).state, decision=decision))
            # Another run would take this one's journal for that of an interrupted execution.
            with self.bench.cache.lock(history.store.folder(cell).name):
                # The run that held the lock may just have paid for this very result.
                if history.may_know(cell) and isinstance(
                    new := history.consult(cell, identity), CellResult
                ):
                    return keep(new)
                result = self._execute_routed(cell, identity, bindings[cell.check], history)
                return keep(replace(result, decision=decision))

        for result in results.values():
            keep(result)
        if due:
            self.prepare(due)
            with (
                self._executor(due) as (executor, at_once),
                self.bench.progress.stage("Cells", len(due)) as advance,
            ):
                executed = in_parallel(
                    lambda cell: (run_one(cell, executor), advance(1))[0], due, at_once
                )
            results |= zip(due, executed, strict=True)
        return [results[cell] for cell in cells]

    def prepare(self, cells: Sequence[Cell]) -> None:
        """A fault in the plan, the locks or the sources shows before any cell runs."""
        for cell in cells:
            self._require_pytest(cell)
        self.bench.sandbox.runtime()
        self.subjects.check_all(cells)
        self.images.build_all(self._locks.specs(list(cells)))
        distinct = list({(cell.snapshot, cell.target): cell for cell in cells}.values())
        with self.bench.progress.stage("Snapshots", len(distinct)) as advance:
            in_parallel(
                lambda cell: (self.subjects.subject(cell), advance(1)), distinct, self.bench.jobs
            )
        for cell in cells:
            lay_out(cell, self.subjects.subject(cell), self.materials.inputs[cell.check])

    def identity(self, cell: Cell) -> Identity:
        builder = self._locks.builder(cell.snapshot, cell.target)
        return self.materials.experiment.identity(
            cell,
            self.images.build(self._locks.image(cell)).digest,
            self.images.build(builder).digest if builder else None,
        )

    def execute(
        self, cell: Cell, identity: Identity, routed: RoutedRun | None = None
    ) -> CellResult:
        """For a cell without routes, this needs nothing but the materials."""
        subject = self.subjects.subject(cell)
        workdir = lay_out(cell, subject, self.materials.inputs[cell.check])
        job = cell_job(
            self.bench, identity, self.images.build(self._locks.image(cell)), subject, workdir
        )
        source = self._locks.source(cell.snapshot, cell.target)
        return execute(self.bench, cell, identity, job, source, subject, workdir, routed)

    @contextmanager
    def _executor(self, cells: Sequence[Cell]) -> Iterator[tuple[Execute, int]]:
        """What executes cells without routes, and how many at once."""
        checks = self.materials.experiment.plan.checks
        if self.bench.scheduler is None or all(checks[cell.check].routes for cell in cells):
            yield self.execute, self.bench.jobs
            return
        from samerun.cluster.client import connect

        with connect(self.bench.scheduler, self, cells) as cluster:
            yield cluster.execute, cluster.cells_at_once

    def _execute_routed(
        self, cell: Cell, identity: Identity, bindings: Mapping[str, Binding], history: History
    ) -> CellResult:
        from samerun.run.routed import run_routed

        journals, look = history.journals(cell), partial(history.look, cell)
        routed = partial(
            run_routed, self.bench.sandbox, identity, bindings, journals, look, self._replaced
        )
        result = self.execute(cell, identity, routed)
        assert result.record.traffic
        return replace(result, source=result.record.traffic.source)

    def _consult(
        self, cells: Sequence[Cell], selection: Selection, history: History
    ) -> dict[Cell, CellResult | Decision | None]:
        """Needs the images' digests, which the cache has, and neither runtime nor snapshot."""
        known = [cell for cell in cells if history.may_know(cell)]
        if known:
            self.images.build_all(self._locks.specs(known))
        return {
            cell: history.consult(cell, selection.adjust(self.identity(cell))) for cell in known
        }

    def _require_pytest(self, cell: Cell) -> None:
        own = self._locks.source(cell.snapshot, cell.target).distribution
        names = {package.name for package in self._locks.image(cell).packages()}
        has_pytest = "pytest" in names or (own and own.name == "pytest")
        if self.materials.experiment.plan.checks[cell.check].kind == "pytest" and not has_pytest:
            raise SamerunError(
                f"The check {cell.check!r} runs pytest, which the image does not have.",
                'Add "pytest" to the plan\'s `requirements`, and run `samerun lock`.',
            )
