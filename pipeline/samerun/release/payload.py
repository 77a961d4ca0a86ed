"""Collect a bundle's payload: the files that go into it before anything is signed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from samerun.build.distributions import Kind, SourceBuild
from samerun.build.images import ImageBuilder
from samerun.build.snapshots import SnapshotInstaller
from samerun.build.tools import ToolFailed
from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell, Variant, variants_of
from samerun.core.formats.checkout import Revision
from samerun.core.formats.locks import Package
from samerun.core.formats.verdict import BuildRecord
from samerun.core.plan.locks import Locks
from samerun.core.trust.original import ORIGINAL_SUMS, carried_files
from samerun.core.trust.verify import Verified
from samerun.fetch.archives import Archives
from samerun.project.inputs import RunInputs
from samerun.run.results import CellResult
from samerun.runtime.bubblewrap import pinned
from samerun.store.progress import Progress
from samerun.store.threads import Memo
from samerun.store.tree import File, Spool, files_of

Files = dict[str, File | bytes]


@dataclass(frozen=True)
class PayloadCollector:
    """A collector of a finished run's plan, locks, sources, builds and results."""

    inputs: RunInputs
    snapshots: SnapshotInstaller
    images: ImageBuilder
    archives: Archives
    progress: Progress
    revisions: Mapping[str, Revision] = field(default_factory=dict)  # by `path` snapshot
    original: Verified | None = None  # the bundle that was rerun
    _built: Memo[dict[str, File]] = field(default_factory=Memo)
    _members: Memo[Files] = field(default_factory=Memo)

    def collect(self, results: Sequence[CellResult], full: bool) -> dict[str, File]:
        """Return the files by their paths in the bundle. `full` adds every package's archive."""
        inputs = self.inputs
        cells = [result.cell for result in results]
        files: Files = {**inputs.documents, **self._images(cells)}
        for name, file in inputs.harness.files.items():
            files[f"{bundle_paths.HARNESS}/{name}"] = file
        files |= {bundle_paths.patch(name): patch for name, patch in inputs.patches.items()}
        for variant in variants_of(cells):
            files |= self._snapshot(variant)
        for cell in cells:
            for name in inputs.experiment.locks.members(cell):
                files |= self._members.get((cell.variant, name), partial(self._member, cell, name))
        files |= self._check_inputs(files)
        if full:
            files |= {bundle_paths.download(path): file for path, file in inputs.downloads.items()}
            packages = packages_by_path(inputs.experiment.locks, cells)
            files |= zip(packages, self.archives.files(list(packages.values())), strict=True)

        # One cell at a time, so that the documents of all cells are never in memory together.
        payload = {}
        with Spool(self.archives.cache.scratch) as spool:
            for contents in chain([files], map(cell_files, results), self._of_original()):
                for path, content in contents.items():
                    payload[path] = spool.add(content) if isinstance(content, bytes) else content
        return payload

    def distributions(self, variant: Variant) -> dict[str, File]:
        """The wheel and sdist that a bundle gets for a `path` snapshot, by their file names."""
        if sdist := self.snapshots.sdist_build(variant):
            wheel = self.snapshots.wheel_build(variant)
            assert wheel
            return dict([wheel.build("wheel"), sdist.build("sdist")])
        is_local = variant.snapshot in self.inputs.local_trees
        source = self.snapshots.source_build(variant) if is_local else None
        return self._built.get(variant, lambda: self._wheel_and_sdist(source)) if source else {}

    def _of_original(self) -> Iterator[Files]:
        if original := self.original:
            yield {ORIGINAL_SUMS: original.listing}
            for path in carried_files(original, self.images.platform):
                yield {f"{bundle_paths.ORIGINAL}/{path}": original.files.read(path)}

    def _wheel_and_sdist(self, source: SourceBuild) -> dict[str, File]:
        built = dict([source.build("wheel")])
        try:
            built |= [source.build("sdist")]
        except ToolFailed as failure:
            # This package is not published, and no verdict depends on its sdist.
            cause = (failure.log or failure.summary).splitlines()[-1]
            self.progress.note(f"The bundle has no sdist of {source.name}, as it failed: {cause}")
        return built

    def _check_inputs(self, others: Files) -> Files:
        """The inputs and their manifests, without the files that are among the sources already."""
        sums = {path: file.sha256 for path, file in others.items() if isinstance(file, File)}
        files: Files = {}
        for check, tree in self.inputs.check_inputs.items():
            manifest = self.inputs.experiment.inputs[check]
            files[bundle_paths.inputs_manifest(check)] = manifest.encode()
            places = bundle_paths.input_files(sums, manifest)
            for path, file in files_of(tree).items():
                if places[path] not in sums:
                    files[places[path]] = file
        return files

    def _images(self, cells: list[Cell]) -> Files:
        files: Files = {}
        for spec in self.inputs.experiment.locks.specs(cells):
            image = self.images.build(spec)
            folder = bundle_paths.image_folder(spec)
            files[f"{folder}/{bundle_paths.IMAGE_MANIFEST}"] = image.manifest
            files[f"{folder}/{bundle_paths.IMAGE_CONFIG}"] = image.config
            files[f"{folder}/{bundle_paths.IMAGE_LISTING}"] = image.listing().encode()
            for dependency in spec.sdists:
                folder = bundle_paths.dependency_build_folder(dependency.sdist, dependency.builder)
                files |= _build(self.images.dependency(dependency), folder, {})
        return files

    def _member(self, cell: Cell, name: str) -> Files:
        """The record of a member's build, and its files unless they are the snapshot's."""
        experiment, key = self.inputs.experiment, (cell.snapshot, name)
        source = self.snapshots.member_build(cell.variant, name)
        folder = bundle_paths.member_build_folder(cell.variant, name)
        files = _build(source, folder, {}, experiment.member_digest(cell.variant, name))
        if local := experiment.member_sources.get(key):
            files[bundle_paths.member_source(*key)] = local.encode()
            for path, file in files_of(self.inputs.member_trees[key]).items():
                files[f"{bundle_paths.member_folder(*key)}/{path}"] = file
        return files

    def _snapshot(self, variant: Variant) -> Files:
        """Return all files of a `path` snapshot, or only the blobs and licences of any other."""
        locks = self.inputs.experiment.locks
        name = variant.snapshot
        source = locks.source(variant)
        local = self.inputs.experiment.local_sources.get(name)
        folder = bundle_paths.source_folder(name, locks.snapshots.snapshots[name], source)
        files: Files = {
            f"{folder}/{path}": file
            for path, file in files_of(self.snapshots.tree(variant)).items()
            if local or path in source.blobs or path in source.licenses
        }
        if local and name in self.revisions:
            local = local.model_copy(update={"format": 3, "revision": self.revisions[name]})
        if local:
            files[bundle_paths.local_source(name)] = local.encode()
        if source_build := self.snapshots.source_build(variant):
            folder = bundle_paths.snapshot_build_folder(variant)
            sdist = self.snapshots.sdist_build(variant)
            kind = self.inputs.experiment.plan.origin(name).build_only or "wheel"
            files |= _build(
                source_build, folder, self.distributions(variant), sdist=sdist, kind=kind
            )
        return files


def _build(
    source: SourceBuild,
    folder: str,
    published: dict[str, File],
    tree: str = "",
    sdist: SourceBuild | None = None,
    kind: Kind = "wheel",
) -> Files:
    """The record of a source build, with those of its distributions that are `published`.

    `sdist` made the sdist from which the wheel was built, if it was. `kind` is the file to
    record if none is published.
    """
    built = published or dict([source.build(kind)])
    record = BuildRecord(
        tree=tree or source.tree_digest,
        build_image=source.builder.digest,
        files={name: file.sha256 for name, file in built.items()},
    )
    if sdist:
        image = None if sdist.builder.digest == source.builder.digest else sdist.builder.digest
        facts = {"format": 2, "sdist": sdist.build("sdist")[0], "sdist_image": image}
        record = record.model_copy(update=facts)
    files: Files = {f"{folder}/{name}": file for name, file in published.items()}
    return files | {f"{folder}/{bundle_paths.BUILD_RECORD}": record.encode()}


def packages_by_path(locks: Locks, cells: Sequence[Cell]) -> dict[str, Package]:
    """Return the archives of a full bundle by path: those that `cells` need, and bubblewrap's."""
    packages = {bundle_paths.package(package): package for package in locks.packages(cells)}
    return packages | {bundle_paths.tool(tool): tool for tool in pinned(cells[0].platform)}


def cell_files(result: CellResult) -> Files:
    """The files that a bundle gets from one cell, by their paths there."""
    files: Files = {bundle_paths.RUN_RECORD: result.record.encode(), bundle_paths.LOG: result.log}
    if result.recording:
        files[bundle_paths.RECORDING] = result.recording
    if result.verdict:
        files[bundle_paths.VERDICT] = result.verdict.encode()
        for path in result.verdict.outputs:
            files[f"{bundle_paths.OUTPUTS}/{path}"] = result.files[path]
    return {f"{bundle_paths.cell_folder(result.cell)}/{path}": file for path, file in files.items()}
