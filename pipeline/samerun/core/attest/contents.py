"""The contents of a bundle as Python objects, after `trust.examine` has found them consistent."""

from collections.abc import Mapping
from dataclasses import dataclass

from samerun.core.formats import bundle_paths
from samerun.core.formats.attestation import ReleasedSnapshot
from samerun.core.formats.cells import Cell
from samerun.core.formats.document import Outcome, Platform
from samerun.core.formats.locks import ImageSpec, Package, Source
from samerun.core.formats.verdict import BuildRecord, Identity, RunRecord, Status, Verdict
from samerun.core.judge.attribution import Attributed
from samerun.core.judge.expectations import Judgement
from samerun.core.plan.experiment import Experiment


@dataclass(frozen=True)
class RecordedImage:
    """A built image: its spec, its folder in the bundle and the digest of its OCI manifest."""

    spec: ImageSpec
    folder: str
    digest: str


@dataclass(frozen=True)
class Build:
    """A build from source: of the snapshot `snapshot`, or else of a dependency or a member."""

    folder: str
    record: BuildRecord
    builder: RecordedImage
    archive: Package | None
    snapshot: str | None


@dataclass(frozen=True)
class RecordedCell:
    """Everything that a bundle records about one cell.

    A cell in error has a run record, but no verdict and no judgement.
    """

    cell: Cell
    identity: Identity
    source: Source
    image: RecordedImage
    build: Build | None
    record: RunRecord
    verdict: Verdict | None
    judgement: Judgement | None
    attributed: Attributed | None  # for a cell with routes

    @property
    def status(self) -> Status:
        return self.verdict.status if self.verdict else "error"

    @property
    def is_only_built(self) -> bool:
        """Whether its snapshot has `build_only`, so that the cell says nothing of how it works."""
        return bool(self.identity.source.build_only)

    @property
    def tests(self) -> dict[str, Outcome]:
        """Each test's outcome, by id. Empty for a cell in error."""
        return self.verdict.tests if self.verdict else {}

    @property
    def outputs(self) -> dict[str, str]:
        """Each output file's digest, by its path under `/out`. Empty for a cell in error."""
        return self.verdict.outputs if self.verdict else {}

    def path(self, name: str) -> str:
        """The path in the bundle of one of the cell's files, such as `verdict.json`."""
        return f"{bundle_paths.cell_folder(self.cell)}/{name}"

    def output_path(self, output: str) -> str:
        """The path in the bundle of one of the cell's outputs."""
        return self.path(f"{bundle_paths.OUTPUTS}/{output}")


@dataclass(frozen=True)
class Distributed:
    """A wheel or an sdist of the signer's own project, which the bundle holds at `path`."""

    snapshot: str
    file: str
    path: str
    sha256: str
    is_built_here: bool  # or else `wheels` names it
    cells: list[Cell]  # those that installed this wheel, or one that was built from this sdist


@dataclass(frozen=True)
class BundleContents:
    """The checked contents of a whole bundle, from which its signed statements are computed."""

    experiment: Experiment
    platform: Platform
    built_images: Mapping[str, RecordedImage]  # by the digest of the spec
    builds: Mapping[str, Build]  # by folder
    cells: Mapping[Cell, RecordedCell]  # in the plan's order
    full: bool  # the bundle holds every locked package
    sums: Mapping[str, str]  # by path: the SHA-256 of each file that this evidence covers
    is_ported: bool  # its plan does not name its platform, so a rerun has made these locks

    @property
    def as_expected(self) -> bool:
        """Whether every cell's status is `as-expected`."""
        return all(result.status == "as-expected" for result in self.cells.values())

    @property
    def has_replays(self) -> bool:
        """Whether any cell's model answers came from a recording."""
        return any(result.record.replayed for result in self.cells.values())

    @property
    def path_snapshots(self) -> dict[str, ReleasedSnapshot]:
        """The version and commit of each `path` snapshot, if the bundle records its revision."""
        versions = {}
        for build in self.builds.values():
            for file in sorted(build.record.files):
                if file.endswith(".whl") and "-" in file:
                    versions[build.snapshot] = file.split("-")[1]
        return {
            name: ReleasedSnapshot(
                **local.revision.data(), version=versions.get(name, local.version)
            )
            for name, local in self.experiment.local_sources.items()
            if local.revision
        }

    @property
    def distributions(self) -> list[Distributed]:
        """The files of all `path` and `wheels` snapshots, once for each snapshot and content."""
        plan, found = self.experiment.plan, dict[tuple[str, str, str], Distributed]()
        for cell, result in self.cells.items():
            name, build = cell.snapshot, result.build
            if plan.snapshots[name].wheels:
                folder = f"sources/{name}"
                listed = self.experiment.local_sources[name].tree.files
                files = {file: self.sums.get(f"{folder}/{file}", "") for file in listed}
            elif build and plan.snapshots[name].path is not None:
                folder, files = build.folder, build.record.files
            else:
                continue
            for file, sha256 in files.items():
                new = Distributed(name, file, f"{folder}/{file}", sha256, bool(build), [])
                known = found.setdefault((name, file, sha256), new)
                tested = (result.record.wheel, build and build.record.sdist)
                if result.verdict and result.record.wheel and file in tested:
                    known.cells.append(cell)
        return list(found.values())

    @property
    def plan_files(self) -> list[str]:
        """The paths in the bundle of the plan and its two locks."""
        return [bundle_paths.PLAN, *bundle_paths.locks(self.experiment.plan.name)]

    @property
    def verdict_files(self) -> list[str]:
        """The path in the bundle of each `verdict.json`."""
        return [cell.path(bundle_paths.VERDICT) for cell in self.cells.values() if cell.verdict]
