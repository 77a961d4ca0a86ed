"""Collect the files of a bundle, before anything is signed."""

from collections.abc import Sequence

from samerun.formats import layout
from samerun.formats.verdict import BuildRecord, Cell
from samerun.image.distributions import Buildable
from samerun.image.tools import ToolFailed
from samerun.run.matrix import Matrix
from samerun.run.result import CellResult
from samerun.runtime.bwrap_program import pinned
from samerun.tree import File, Spool, files_of, manifest_of

Files = dict[str, File | bytes]


def collect_payload(matrix: Matrix, results: Sequence[CellResult], full: bool) -> dict[str, File]:
    materials, bench = matrix.materials, matrix.bench
    cells = [result.cell for result in results]
    files: Files = {**materials.documents, **_inputs(matrix), **_images(matrix, cells)}
    files |= {f"{layout.HARNESS}/{name}": file for name, file in bench.harness.items()}
    files |= {layout.patch(name): patch for name, patch in materials.patches.items()}
    for cell in {(cell.snapshot, cell.target): cell for cell in cells}.values():
        files |= _snapshot(matrix, cell)
    if full:
        packages = {
            layout.package(each): each for each in materials.experiment.locks.packages(cells)
        }
        packages |= {layout.tool(each): each for each in pinned(bench.platform)}
        files |= zip(packages, bench.archives(list(packages.values())), strict=True)
    with Spool(bench.scratch) as spool:

        def spooled(contents: Files) -> dict[str, File]:
            return {
                path: spool.add(each) if isinstance(each, bytes) else each
                for path, each in contents.items()
            }

        payload = spooled(files)
        for result in results:
            payload |= spooled(_cell(result))
    return payload


def _inputs(matrix: Matrix) -> Files:
    files: Files = {}
    for check, tree in matrix.materials.inputs.items():
        files[layout.inputs_manifest(check)] = matrix.materials.experiment.inputs[check].encode()
        files |= {f"{layout.INPUTS}/{path}": file for path, file in files_of(tree).items()}
    return files


def _images(matrix: Matrix, cells: list[Cell]) -> Files:
    files: Files = {}
    for spec in matrix.materials.experiment.locks.specs(cells):
        image, folder = matrix.images.build(spec), layout.image_folder(spec)
        files[f"{folder}/{layout.IMAGE_MANIFEST}"] = image.manifest
        files[f"{folder}/{layout.IMAGE_CONFIG}"] = image.config
        files[f"{folder}/{layout.IMAGE_LISTING}"] = image.listing().encode()
        for dependency in spec.sdists:
            folder = layout.dependency_build_folder(dependency.sdist, dependency.builder)
            files |= _build(matrix, matrix.images.dependency(dependency), folder, publishable=False)
    return files


def _snapshot(matrix: Matrix, cell: Cell) -> Files:
    experiment = matrix.materials.experiment
    source = experiment.locks.source(cell.snapshot, cell.target)
    folder = layout.source_folder(
        cell.snapshot, experiment.locks.snapshots.snapshots[cell.snapshot], source
    )
    local = experiment.local_sources.get(cell.snapshot)
    files: Files = {
        f"{folder}/{path}": file
        for path, file in files_of(matrix.subjects.tree(cell)).items()
        if local or path in source.blobs or path in source.licenses
    }
    if local:
        files[layout.local_source(cell.snapshot)] = local.encode()
    if buildable := matrix.subjects.buildable(cell):
        folder = layout.snapshot_build_folder(cell.snapshot, cell.target)
        files |= _build(matrix, buildable, folder, publishable=bool(local))
    return files


def _build(matrix: Matrix, buildable: Buildable, folder: str, publishable: bool) -> Files:
    built = dict([buildable.build(matrix.bench, "wheel")])
    try:
        built |= [buildable.build(matrix.bench, "sdist")] if publishable else []
    except ToolFailed as failure:
        # No verdict rests on it.
        cause = failure.problem.splitlines()[-1]
        matrix.bench.progress.note(f"The bundle has no sdist in {folder}, as it failed: {cause}")
    record = BuildRecord(
        tree=manifest_of(buildable.tree).digest(),
        build_image=buildable.builder.digest,
        files={name: file.sha256 for name, file in built.items()},
    )
    files: Files = {f"{folder}/{name}": file for name, file in built.items() if publishable}
    return files | {f"{folder}/{layout.BUILD_RECORD}": record.encode()}


def _cell(result: CellResult) -> Files:
    files: Files = {layout.RUN_RECORD: result.record.encode(), layout.LOG: result.log}
    if result.verdict:
        files[layout.VERDICT] = result.verdict.encode()
        files |= {f"{layout.OUTPUTS}/{path}": result.files[path] for path in result.verdict.outputs}
    return {f"{layout.cell_folder(result.cell)}/{path}": file for path, file in files.items()}
