"""Read a bundle's files into `BundleContents`, and refuse the bundle if they contradict each other.

Whatever can be recomputed is recomputed: the cells from the plan, each identity from the locks and
inputs, each attribution from the requests, each score from its file, and each status from the
attribution, the outcomes and the expectations.
"""

from collections.abc import Iterator, Mapping
from itertools import zip_longest

from samerun.core.attest.contents import Build, BundleContents, RecordedCell, RecordedImage
from samerun.core.differences import departure
from samerun.core.formats import bundle_paths
from samerun.core.formats.cells import Cell, PythonName, Variant, variants_of
from samerun.core.formats.digests import as_digest, digest_of
from samerun.core.formats.document import Malformed, Platform, parse, parse_json
from samerun.core.formats.image import ImageListing, oci_config, oci_manifest
from samerun.core.formats.locks import ImageSpec, Package
from samerun.core.formats.manifest import FileEntry
from samerun.core.formats.recording import Exchange, split_lines
from samerun.core.formats.routes import Traffic
from samerun.core.formats.verdict import BuildRecord, Identity, RunRecord, Verdict
from samerun.core.judge.attribution import Attributed, attribute_cell
from samerun.core.judge.expectations import Judgement, compare_with_plan
from samerun.core.judge.outputs import Scores, read_scores
from samerun.core.plan.experiment import Experiment
from samerun.core.trust.files import PinnedFiles
from samerun.core.trust.sources import read_experiment, read_plan


def examine(files: PinnedFiles, platform: Platform, *, is_rerun: bool) -> BundleContents:
    """Check that a bundle's files agree and return what they record, or raise Refused.

    Signatures are not checked here. Only a rerun's bundle may hold a replay or a cell in error, or
    be of a platform that its plan does not name.
    """
    plan = read_plan(files)
    experiment = read_experiment(files, plan.for_rerun_on(platform) if is_rerun else plan, platform)
    locks, cells = experiment.locks, experiment.plan.cells(platform)
    lock_path = bundle_paths.image_lock(experiment.plan.name)
    images = {spec.digest(): _read_image(files, spec, lock_path) for spec in locks.specs(cells)}
    builds = {build.folder: build for build in _dependency_builds(files, images)}

    results = {}
    build_of = {
        variant: _snapshot_build(files, experiment, variant, images)
        for variant in variants_of(cells)
    }
    for cell in cells:
        result = results[cell] = _read_cell(files, experiment, cell, images, build_of[cell.variant])
        for name in locks.members(cell):
            if (folder := bundle_paths.member_build_folder(cell.variant, name)) not in builds:
                builder = images[locks.member_builder(cell.variant, name).digest()]
                builds[folder] = _read_build(files, folder, builder, None, None)
                _expect_built(files, builds[folder], experiment.member_digest(cell.variant, name))
        path = result.path(bundle_paths.RUN_RECORD)
        if not result.verdict and not is_rerun:
            raise files.refusal(path, "the cell is in error, which only a rerun may report")
        if result.record.replayed and not is_rerun:
            raise files.refusal(path, "the cell is a replay, which only a rerun may report")
    builds |= {build.folder: build for build in build_of.values() if build}

    full = _holds_packages(files, locks.packages(cells))
    is_ported = platform not in plan.platforms
    return BundleContents(
        experiment, platform, images, builds, results, full, dict(files.accounted), is_ported
    )


def expect_bytes(files: PinnedFiles, path: str, due: bytes) -> None:
    """Refuse the bundle unless the file at `path` is exactly `due`, a recomputed JSON document."""
    if as_digest(files.account_for(path)) != digest_of(due):
        with files.blaming(path):
            raise files.refusal(path, departure(parse_json(files.read(path)), parse_json(due)))


def _holds_packages(files: PinnedFiles, packages: list[Package]) -> bool:
    """Whether this is a full bundle. One that holds any locked package must hold them all."""
    if not any(bundle_paths.package(package) in files.sums for package in packages):
        return False
    for package in packages:
        files.expect(bundle_paths.package(package), package.sha256, "the lock")
    # No lock lists the host's tools. That is safe: a rerun uses one only if samerun pins its hash.
    for path in files.sums:
        if path.rpartition("/")[0] == bundle_paths.TOOLS:
            files.account_for(path)
    return True


def _read_image(files: PinnedFiles, spec: ImageSpec, lock_path: str) -> RecordedImage:
    named = PythonName.of(spec.python).version
    versions = [package.version for package in spec.conda if package.name == "python"]
    if len(versions) != 1 or not f"{versions[0]}.".startswith(f"{named}."):
        raise files.refusal(lock_path, f"its image for Python {spec.python} holds another Python")
    folder = bundle_paths.image_folder(spec)
    layers = files.parse(ImageListing, f"{folder}/{bundle_paths.IMAGE_LISTING}").layers
    config = oci_config(spec, [layer.blob for layer in layers])
    manifest = oci_manifest(config, [(layer.blob, layer.size) for layer in layers])
    expect_bytes(files, f"{folder}/{bundle_paths.IMAGE_CONFIG}", config)
    expect_bytes(files, f"{folder}/{bundle_paths.IMAGE_MANIFEST}", manifest)
    return RecordedImage(spec, folder, digest_of(manifest))


def _dependency_builds(files: PinnedFiles, images: Mapping[str, RecordedImage]) -> Iterator[Build]:
    for image in images.values():
        for each in image.spec.sdists:
            folder = bundle_paths.dependency_build_folder(each.sdist, each.builder)
            yield _read_build(files, folder, images[each.builder.digest()], each.sdist, None)


def _snapshot_build(
    files: PinnedFiles,
    experiment: Experiment,
    variant: Variant,
    images: Mapping[str, RecordedImage],
) -> Build | None:
    spec = experiment.locks.builder(variant)
    if spec is None:
        return None
    archive = experiment.locks.source(variant).archive
    folder = bundle_paths.snapshot_build_folder(variant)
    build = _read_build(files, folder, images[spec.digest()], archive, variant.snapshot)
    _expect_built(files, build, experiment.tree_digest(variant))
    if not _has_sound_sdist(build, images):
        path = f"{folder}/{bundle_paths.BUILD_RECORD}"
        raise files.refusal(path, "it names an sdist or an image that the bundle does not have")
    if archive is None:
        for name, sha256 in build.record.files.items():
            files.expect(f"{folder}/{name}", sha256, f"{folder}/{bundle_paths.BUILD_RECORD}")
    return build


def _has_sound_sdist(build: Build, images: Mapping[str, RecordedImage]) -> bool:
    record = build.record
    if not record.sdist:
        return not record.sdist_image
    has_image = record.sdist_image in (None, *(image.digest for image in images.values()))
    return has_image and record.sdist in record.files and not build.archive


def _expect_built(files: PinnedFiles, build: Build, tree: str) -> None:
    if build.record.tree != tree:
        path = f"{build.folder}/{bundle_paths.BUILD_RECORD}"
        raise files.refusal(path, "it records a build of files other than the snapshot's")


def _read_build(
    files: PinnedFiles,
    folder: str,
    builder: RecordedImage,
    archive: Package | None,
    snapshot: str | None,
) -> Build:
    path = f"{folder}/{bundle_paths.BUILD_RECORD}"
    record = files.parse(BuildRecord, path)
    if record.build_image != builder.digest:
        raise files.refusal(path, f"it records a build image other than {builder.folder}")
    if not record.files:
        raise files.refusal(path, "it names no file that was built")
    return Build(folder, record, builder, archive, snapshot)


def _read_cell(
    files: PinnedFiles,
    experiment: Experiment,
    cell: Cell,
    images: Mapping[str, RecordedImage],
    build: Build | None,
) -> RecordedCell:
    folder = bundle_paths.cell_folder(cell)
    image = images[experiment.locks.image(cell).digest()]
    identity = experiment.identity(cell, lambda spec: images[spec.digest()].digest)
    record_path = f"{folder}/{bundle_paths.RUN_RECORD}"
    record = files.parse(RunRecord, record_path)
    files.account_for(f"{folder}/{bundle_paths.LOG}")

    if bool(identity.routing) != bool(record.traffic):
        raise files.refusal(record_path, "it must hold `traffic` exactly when the check has routes")
    attributed = attribute_cell(identity, record)
    if (traffic := record.traffic) and experiment.plan.checks[cell.check].record:
        _check_recording(files, f"{folder}/{bundle_paths.RECORDING}", traffic, bool(record.verdict))
    elif traffic and traffic.live_recording:
        raise files.refusal(record_path, "it names a recording, though the check has no `record`")

    verdict, judgement = None, None
    if record.verdict:
        verdict, judgement = _read_verdict(files, folder, identity, attributed)
        files.expect(f"{folder}/{bundle_paths.VERDICT}", record.verdict, record_path)
    if {record.identity, (record.traffic or record).identity} != {identity.digest()}:
        raise files.refusal(record_path, "it is the record of another cell or experiment")
    if bool(record.verdict) == bool(record.error):
        raise files.refusal(record_path, "it must hold either a verdict's digest or an error")
    built = build.record.files if build else {}
    if experiment.plan.origin(cell.snapshot).wheels:
        given = experiment.local_sources[cell.snapshot].tree.files
        built = {name: e.sha256 for name, e in given.items() if isinstance(e, FileEntry)}
    if record.wheel and built.get(record.wheel) != record.wheel_sha256:
        raise files.refusal(record_path, f"{record.wheel} is not the wheel that was built")
    source = experiment.locks.source(cell.variant)
    return RecordedCell(
        cell, identity, source, image, build, record, verdict, judgement, attributed
    )


def _read_verdict(
    files: PinnedFiles, folder: str, identity: Identity, attributed: Attributed | None
) -> tuple[Verdict, Judgement]:
    path = f"{folder}/{bundle_paths.VERDICT}"
    verdict = files.parse(Verdict, path)
    attribution = attributed.attribution if attributed else None
    judgement = compare_with_plan(
        identity, verdict.tests, verdict.matches, attribution, verdict.undeclared
    )
    if not verdict.tests.keys() >= (verdict.undeclared or {}).keys():
        raise files.refusal(path, "its `undeclared` names a test that it does not have")
    if verdict.identity == identity and judgement.error:
        raise files.refusal(path, f"it is not a valid verdict: {judgement.error}")
    scores: dict[str, object] = dict.fromkeys(Scores._fields)
    if identity.scores:
        scores_path = f"{folder}/{bundle_paths.OUTPUTS}/{bundle_paths.SCORES}"
        files.expect(scores_path, verdict.outputs.get(bundle_paths.SCORES, ""), path)
        with files.blaming(scores_path):
            scores = read_scores(files.read(scores_path), identity.scores)._asdict()
    due = verdict.model_copy(
        update={"identity": identity, "attribution": attribution, "status": judgement.status}
        | scores
    )
    expect_bytes(files, path, due.encode())
    for output, digest in verdict.outputs.items():
        if not any(f"{output}/".startswith(f"{declared}/") for declared in identity.outputs):
            raise files.refusal(path, f"the plan does not declare the output {output}")
        files.expect(f"{folder}/{bundle_paths.OUTPUTS}/{output}", digest, path)
    return verdict, judgement


def _check_recording(files: PinnedFiles, path: str, traffic: Traffic, has_verdict: bool) -> None:
    """Refuse the bundle unless the file at `path` is the recording of `traffic`.

    Only a cell in error may have a request that could not be recorded.
    """
    files.expect(path, traffic.recording or "", "the cell's run record")
    recorded = [request for request in traffic.requests if request.exchange or has_verdict]
    with files.blaming(path):
        pairs = zip_longest(recorded, split_lines(files.chunks(path)))
        for number, (request, line) in enumerate(pairs, 1):
            if not (request and line and request.exchange == digest_of(line)):
                raise Malformed(f"line {number} is not the one that the cell's run record names")
            exchange = parse(Exchange, line)
            status = exchange.response.status if exchange.response else None
            facts = exchange.id, exchange.request.route, status
            if facts != (request.id, request.route, request.status):
                raise Malformed(f"line {number} has another id, route or status than its record")
