"""What a bundle's files say, once they are known to agree with each other."""

from collections.abc import Mapping
from dataclasses import dataclass

from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Outcome, Platform
from samerun.core.formats.locks import ImageSpec, Package, Source
from samerun.core.formats.verdict import BuildRecord, Identity, RunRecord, Status, Verdict
from samerun.core.rules.attribution import Attributed
from samerun.core.rules.identity import Experiment
from samerun.core.rules.status import Judgement


@dataclass(frozen=True)
class ImageEvidence:
    spec: ImageSpec
    folder: str
    digest: str


@dataclass(frozen=True)
class Build:
    """Of a snapshot, or else of a dependency that has no wheel."""

    folder: str
    record: BuildRecord
    builder: ImageEvidence
    archive: Package | None
    snapshot: str | None


@dataclass(frozen=True)
class CellEvidence:
    """A cell in error has a record, and neither verdict nor judgement."""

    cell: Cell
    identity: Identity
    source: Source
    image: ImageEvidence
    build: Build | None
    record: RunRecord
    verdict: Verdict | None
    judgement: Judgement | None
    attributed: Attributed | None  # for a cell with routes

    @property
    def status(self) -> Status:
        return self.verdict.status if self.verdict else "error"

    @property
    def tests(self) -> dict[str, Outcome]:
        return self.verdict.tests if self.verdict else {}

    @property
    def outputs(self) -> dict[str, str]:
        return self.verdict.outputs if self.verdict else {}

    def path(self, name: str) -> str:
        """Where one of the cell's files lies in the bundle."""
        return f"{bundle_paths.cell_folder(self.cell)}/{name}"

    def output_path(self, output: str) -> str:
        return self.path(f"{bundle_paths.OUTPUTS}/{output}")


@dataclass(frozen=True)
class Evidence:
    experiment: Experiment
    platform: Platform
    built_images: Mapping[str, ImageEvidence]  # by the digest of the spec
    builds: Mapping[str, Build]  # by folder
    cells: Mapping[Cell, CellEvidence]  # in the plan's order
    full: bool
    sums: Mapping[str, str]  # the SHA-256 of each file that all this was read from

    @property
    def as_expected(self) -> bool:
        return all(result.status == "as-expected" for result in self.cells.values())

    @property
    def plan_files(self) -> list[str]:
        return [bundle_paths.PLAN, *bundle_paths.locks(self.experiment.plan.name)]

    @property
    def verdict_files(self) -> list[str]:
        return [each.path(bundle_paths.VERDICT) for each in self.cells.values() if each.verdict]
