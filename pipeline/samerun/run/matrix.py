"""Run many cells side by side."""

from collections.abc import Sequence

from samerun.errors import SamerunError
from samerun.formats.verdict import Cell, Identity
from samerun.image.build import ImageBuilder
from samerun.progress import in_parallel
from samerun.run.cell import cell_job, execute
from samerun.run.materials import Materials
from samerun.run.result import CellResult
from samerun.run.selection import Selection
from samerun.run.shelf import Shelf
from samerun.run.subjects import Subjects
from samerun.run.workdir import lay_out
from samerun.workbench import Workbench


class Matrix:
    def __init__(self, bench: Workbench, materials: Materials) -> None:
        self.bench = bench
        self.materials = materials
        self.images = ImageBuilder(bench)
        self.subjects = Subjects(bench, materials, self.images)
        self._locks = materials.experiment.locks

    def run(self, cells: Sequence[Cell], selection: Selection, shelf: Shelf) -> list[CellResult]:
        self.prepare(cells)
        with self.bench.progress.stage("Cells", len(cells)) as advance:

            def run_one(cell: Cell) -> CellResult:
                result = self.execute(cell, selection.adjust(self.identity(cell)))
                shelf.put(result)
                advance(1)
                return result

            return in_parallel(run_one, cells, self.bench.jobs)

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

    def execute(self, cell: Cell, identity: Identity) -> CellResult:
        subject = self.subjects.subject(cell)
        workdir = lay_out(cell, subject, self.materials.inputs[cell.check])
        job = cell_job(
            self.bench, identity, self.images.build(self._locks.image(cell)), subject, workdir
        )
        source = self._locks.source(cell.snapshot, cell.target)
        return execute(self.bench, cell, identity, job, source, subject, workdir)

    def _require_pytest(self, cell: Cell) -> None:
        own = self._locks.source(cell.snapshot, cell.target).distribution
        names = [package.name for package in self._locks.image(cell).packages()] + [
            own and own.name
        ]
        if (
            self.materials.experiment.plan.checks[cell.check].kind == "pytest"
            and "pytest" not in names
        ):
            raise SamerunError(
                f"The check {cell.check!r} runs pytest, which the image does not have.",
                'Add "pytest" to the plan\'s `requirements`, and run `samerun lock`.',
            )
