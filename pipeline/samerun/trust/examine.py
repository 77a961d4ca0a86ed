"""Work out, from a bundle's files alone, what they say. Refuse them if they disagree.

Nothing that can be recomputed is believed: the cells come from the plan, each identity from the
locks and inputs, each attribution from the requests, and each status from those, the outcomes
and the expectations.
"""

from collections.abc import Iterator, Mapping

from samerun.attest.evidence import Build, CellEvidence, Evidence, ImageEvidence
from samerun.attribution import Attributed, attribute_cell
from samerun.experiment import Experiment
from samerun.formats import layout
from samerun.formats.document import Platform, digest_of, parse_json
from samerun.formats.image import ImageListing, oci_config, oci_manifest
from samerun.formats.locks import ImageSpec, Package
from samerun.formats.verdict import BuildRecord, Cell, Identity, RunRecord, Verdict
from samerun.judge import Judgement, judge_cell
from samerun.trust.differences import departure
from samerun.trust.files import PinnedFiles
from samerun.trust.sources import read_experiment


def examine(files: PinnedFiles, platform: Platform, *, is_rerun: bool) -> Evidence:
    experiment = read_experiment(files, platform)
    locks, cells = experiment.locks, experiment.plan.cells(platform)
    lock_path = layout.image_lock(experiment.plan.name)
    images = {spec.digest(): _read_image(files, spec, lock_path) for spec in locks.specs(cells)}
    builds = {build.folder: build for build in _dependency_builds(files, images)}

    results = {}
    places: dict[tuple[str, str], tuple[ImageEvidence, Build | None]] = {}
    for cell in cells:
        place = (cell.snapshot, cell.target)
        if place not in places:
            image = images[locks.image(cell).digest()]
            places[place] = (image, _snapshot_build(files, experiment, cell, images))
        results[cell] = _read_cell(files, experiment, cell, *places[place])
        if not results[cell].verdict and not is_rerun:
            path = results[cell].path(layout.RUN_RECORD)
            raise files.refusal(path, "the cell is in error, which only a rerun may report")
    builds |= {build.folder: build for _, build in places.values() if build}

    full = _holds_packages(files, locks.packages(cells))
    return Evidence(experiment, platform, images, builds, results, full, dict(files.accounted))


def expect_bytes(files: PinnedFiles, path: str, due: bytes) -> None:
    """`due` is a JSON document that follows from the other files."""
    if f"sha256:{files.account_for(path)}" != digest_of(due):
        with files.blaming(path):
            raise files.refusal(path, departure(parse_json(files.read(path)), parse_json(due)))


def _holds_packages(files: PinnedFiles, packages: list[Package]) -> bool:
    """A bundle holds all its packages, or none."""
    if not any(layout.package(package) in files.sums for package in packages):
        return False
    for package in packages:
        files.expect(layout.package(package), package.sha256, "the lock")
    # No lock names these. A rerun uses one only if samerun itself pins its hash.
    for path in files.sums:
        if path.rpartition("/")[0] == layout.TOOLS:
            files.account_for(path)
    return True


def _read_image(files: PinnedFiles, spec: ImageSpec, lock_path: str) -> ImageEvidence:
    versions = [package.version for package in spec.conda if package.name == "python"]
    if len(versions) != 1 or not f"{versions[0]}.".startswith(f"{spec.python}."):
        raise files.refusal(lock_path, f"its image for Python {spec.python} holds another Python")
    folder = layout.image_folder(spec)
    layers = files.parse(ImageListing, f"{folder}/{layout.IMAGE_LISTING}").layers
    config = oci_config(spec, [layer.blob for layer in layers])
    manifest = oci_manifest(config, [(layer.blob, layer.size) for layer in layers])
    expect_bytes(files, f"{folder}/{layout.IMAGE_CONFIG}", config)
    expect_bytes(files, f"{folder}/{layout.IMAGE_MANIFEST}", manifest)
    return ImageEvidence(spec, folder, digest_of(manifest))


def _dependency_builds(files: PinnedFiles, images: Mapping[str, ImageEvidence]) -> Iterator[Build]:
    for image in images.values():
        for each in image.spec.sdists:
            folder = layout.dependency_build_folder(each.sdist, each.builder)
            yield _read_build(files, folder, images[each.builder.digest()], each.sdist, None)


def _snapshot_build(
    files: PinnedFiles, experiment: Experiment, cell: Cell, images: Mapping[str, ImageEvidence]
) -> Build | None:
    spec = experiment.locks.builder(cell.snapshot, cell.target)
    if spec is None:
        return None
    source = experiment.locks.source(cell.snapshot, cell.target)
    folder = layout.snapshot_build_folder(cell.snapshot, cell.target)
    build = _read_build(files, folder, images[spec.digest()], source.archive, cell.snapshot)
    path = f"{folder}/{layout.BUILD_RECORD}"
    if build.record.tree != (source.tree or experiment.local_sources[cell.snapshot].tree.digest()):
        raise files.refusal(path, "it was built from another tree than the snapshot's")
    if source.archive is None:
        for name, sha256 in build.record.files.items():
            files.expect(f"{folder}/{name}", sha256, path)
    return build


def _read_build(
    files: PinnedFiles,
    folder: str,
    builder: ImageEvidence,
    archive: Package | None,
    snapshot: str | None,
) -> Build:
    path = f"{folder}/{layout.BUILD_RECORD}"
    record = files.parse(BuildRecord, path)
    if record.build_image != builder.digest:
        raise files.refusal(path, f"it was built in another image than {builder.folder}")
    if not record.files:
        raise files.refusal(path, "it names no file that was built")
    return Build(folder, record, builder, archive, snapshot)


def _read_cell(
    files: PinnedFiles,
    experiment: Experiment,
    cell: Cell,
    image: ImageEvidence,
    build: Build | None,
) -> CellEvidence:
    folder = layout.cell_folder(cell)
    identity = experiment.identity(cell, image.digest, build.builder.digest if build else None)
    record_path = f"{folder}/{layout.RUN_RECORD}"
    record = files.parse(RunRecord, record_path)
    files.account_for(f"{folder}/{layout.LOG}")

    if bool(identity.routing) != bool(record.traffic):
        raise files.refusal(record_path, "a cell has traffic if, and only if, its check has routes")
    attributed = attribute_cell(identity, record)

    verdict, judgement = None, None
    if record.verdict:
        verdict, judgement = _read_verdict(files, folder, identity, attributed)
        files.expect(f"{folder}/{layout.VERDICT}", record.verdict, record_path)
    if {record.identity, (record.traffic or record).identity} != {identity.digest()}:
        raise files.refusal(record_path, "it is the record of another cell or experiment")
    if bool(record.verdict) == bool(record.error):
        raise files.refusal(record_path, "it must hold either a verdict's digest or an error")
    built = build.record.files if build else {}
    if record.wheel and built.get(record.wheel) != record.wheel_sha256:
        raise files.refusal(record_path, f"{record.wheel} is not the wheel that was built")
    source = experiment.locks.source(cell.snapshot, cell.target)
    return CellEvidence(
        cell, identity, source, image, build, record, verdict, judgement, attributed
    )


def _read_verdict(
    files: PinnedFiles, folder: str, identity: Identity, attributed: Attributed | None
) -> tuple[Verdict, Judgement]:
    path = f"{folder}/{layout.VERDICT}"
    verdict = files.parse(Verdict, path)
    attribution = attributed.attribution if attributed else None
    judgement = judge_cell(identity, verdict.tests, verdict.matches, attribution)
    if verdict.identity == identity and judgement.error:
        raise files.refusal(path, f"it is no verdict: {judgement.error}")
    due = verdict.model_copy(
        update={"identity": identity, "attribution": attribution, "status": judgement.status}
    )
    expect_bytes(files, path, due.encode())
    for output, digest in verdict.outputs.items():
        if not any(f"{output}/".startswith(f"{declared}/") for declared in identity.outputs):
            raise files.refusal(path, f"the plan does not declare the output {output}")
        files.expect(f"{folder}/{layout.OUTPUTS}/{output}", digest, path)
    return verdict, judgement
