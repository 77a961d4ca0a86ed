"""Compute a bundle's in-toto statements from its evidence.

The signer and the verifier both call these functions, so what they return is part of format 1. A
change needs a new format number, or existing bundles stop verifying.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from samerun.core.attest.contents import Build, BundleContents, RecordedCell, RecordedImage
from samerun.core.attest.sbom import bill_of_materials, package_url
from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.attestation import (
    AcrossPlatforms,
    Agreement,
    ReleasedCell,
    ReleasedSnapshot,
    ReleasePredicate,
)
from samerun.core.formats.cells import Cell
from samerun.core.formats.digests import as_digest, as_sha256
from samerun.core.formats.locks import Package
from samerun.core.formats.verdict import Verdict
from samerun.core.judge.expectations import FAILURES
from samerun.core.plan.model import Snapshot

STATEMENT = "https://in-toto.io/Statement/v1"
PROVENANCE = "https://slsa.dev/provenance/v1"
TEST_RESULT = "https://in-toto.io/attestation/test-result/v0.1"
CYCLONEDX = "https://cyclonedx.org/bom"
RELEASE = "urn:samerun:release:1"

Json = dict[str, Any]


def statements(evidence: BundleContents) -> Iterator[tuple[str, Json]]:
    """Yield the path and contents of every statement except the release statement."""
    for image in evidence.built_images.values():
        yield sealing.statement_path("image", image.folder), _image_provenance(evidence, image)
        sbom = _statement([_image(image)], CYCLONEDX, bill_of_materials(image))
        yield sealing.statement_path("sbom", image.folder), sbom
    snapshots = evidence.path_snapshots
    for build in evidence.builds.values():
        origin = evidence.experiment.plan.origin(build.snapshot) if build.snapshot else None
        provenance = _build_provenance(build, snapshots.get(build.snapshot or ""), origin)
        yield sealing.statement_path("wheel", build.folder), provenance
    for result in evidence.cells.values():
        if result.verdict:
            yield test_result_path(result), _test_result(evidence, result, result.verdict)


def test_result_path(result: RecordedCell) -> str:
    """The path in the bundle of a cell's test-result statement."""
    return sealing.statement_path("test-result", bundle_paths.cell_folder(result.cell))


def release_statement(
    evidence: BundleContents,
    statement_sums: Mapping[str, str],
    *,
    signer: str,
    samerun: str,
    rerun_of: str | None,
    compared: Agreement | None,
    cells_compared: Mapping[Cell, Agreement],
    across: AcrossPlatforms | None,
) -> Json:
    """Build the statement that sums up the bundle and lists the hashes of all other statements.

    `signer` is the fingerprint of the key that signs it, and `samerun` is the version that signed.
    For a rerun, `rerun_of` is the digest of the original bundle's `SHA256SUMS`, and the arguments
    after it say how the rerun and each of its cells compare with the original.
    """
    snapshots = evidence.path_snapshots
    number: Literal[1, 2] = 2 if compared or snapshots else 1
    release = ReleasePredicate(
        format=3 if across else number,
        name=evidence.experiment.plan.name,
        platform=evidence.platform,
        signer=signer,
        samerun=samerun,
        rerun_of=rerun_of,
        compared=compared,
        across=across,
        snapshots=snapshots or None,
        full=evidence.full,
        as_expected=evidence.as_expected,
        cells={
            str(cell): ReleasedCell(
                status=result.status,
                identity=result.record.identity,
                verdict=result.record.verdict,
                record=as_digest(evidence.sums[result.path(bundle_paths.RUN_RECORD)]),
                compared=cells_compared.get(cell),
                replayed=True if result.record.replayed else None,
            )
            for cell, result in evidence.cells.items()
        },
        statements={path: as_digest(sha256) for path, sha256 in statement_sums.items()},
    )
    paths = [*evidence.plan_files, *evidence.verdict_files]
    return _statement([_file(evidence, path) for path in paths], RELEASE, release.data())


def _image_provenance(evidence: BundleContents, image: RecordedImage) -> Json:
    spec = image.spec
    builders = [evidence.built_images[each.builder.digest()] for each in spec.sdists]
    return _provenance(
        [_image(image)],
        "urn:samerun:image:1",
        {"python": spec.python, "platform": spec.platform, "spec": spec.digest()},
        [*map(_package, spec.packages()), *map(_image, builders)],
    )


def _build_provenance(
    build: Build, state: ReleasedSnapshot | None, origin: Snapshot | None
) -> Json:
    archives = [build.archive] if build.archive else []
    parameters: Json = {"tree": build.record.tree} | (state.data() if state else {})
    # Only a commit that was built as it is counts among the build's sources.
    commit = state.commit if state and not (state.edited or state.artifacts) else None
    if build.record.sdist:
        parameters["sdist"] = build.record.sdist
    if origin:
        parameters |= {key: getattr(origin, key) for key in origin.rebuild_keys}
    other_image = build.record.sdist_image
    return _provenance(
        [_resource(file, sha256) for file, sha256 in sorted(build.record.files.items())],
        "urn:samerun:wheel:1",
        parameters | ({"snapshot": build.snapshot} if build.snapshot else {}),
        [
            _resource("tree", build.record.tree),
            *([{"name": "commit", "digest": {"gitCommit": commit}}] if commit else []),
            _image(build.builder),
            *([_resource("the image that built the sdist", other_image)] if other_image else []),
            *map(_package, [*archives, *build.builder.spec.packages()]),
        ],
    )


def _provenance(subjects: list[Json], kind: str, parameters: Json, needs: list[Json]) -> Json:
    predicate = {
        "buildDefinition": {
            "buildType": kind,
            "externalParameters": parameters,
            "resolvedDependencies": needs,
        },
        "runDetails": {"builder": {"id": "urn:samerun:builder:1"}},
    }
    return _statement(subjects, PROVENANCE, predicate)


def _test_result(evidence: BundleContents, result: RecordedCell, verdict: Verdict) -> Json:
    def tests(*outcomes: str) -> list[str]:
        return sorted(test for test, outcome in verdict.tests.items() if outcome in outcomes)

    subjects = [
        _file(evidence, result.path(bundle_paths.VERDICT)),
        _resource(f"snapshot {result.cell.snapshot}", result.identity.source.tree),
    ]
    for name, member in sorted((result.identity.members or {}).items()):
        if member.tree != result.identity.source.tree:
            subjects.append(_resource(f"member {name}", member.tree))
    # A result for a patched snapshot says nothing about the original archive, so leave that out.
    archive = result.source.archive
    archives = [archive] if archive and not result.source.patches else []
    # A file that the cell was only given is no subject, or it would pass for tested.
    given = evidence.experiment.plan.downloaded_packages(result.cell.check)
    if result.is_only_built:
        given += archives
    else:
        subjects += map(_package, archives)
    failed, warned = tests(*FAILURES), tests("xfailed", "xpassed")
    traffic, recording = result.record.traffic, []
    if traffic and traffic.recording:
        note = {"annotations": {"replayed": bool(traffic.replayed)}}
        recording.append(_file(evidence, result.path(bundle_paths.RECORDING)) | note)
    predicate = {
        "result": "FAILED" if failed else "WARNED" if warned else "PASSED",
        "configuration": [
            _file(evidence, bundle_paths.PLAN),
            _file(evidence, result.path(bundle_paths.RUN_RECORD)),
            _image(result.image),
            *recording,
            *map(_package, given),
        ],
        "passedTests": tests("passed"),
        "warnedTests": warned,
        "failedTests": failed,
    }
    return _statement(subjects, TEST_RESULT, predicate)


def _statement(subjects: list[Json], predicate_type: str, predicate: Json) -> Json:
    return {
        "_type": STATEMENT,
        "subject": subjects,
        "predicateType": predicate_type,
        "predicate": predicate,
    }


def _resource(name: str, digest: str) -> Json:
    return {"name": name, "digest": {"sha256": as_sha256(digest)}}


def _file(evidence: BundleContents, path: str) -> Json:
    return _resource(path, evidence.sums[path])


def _image(image: RecordedImage) -> Json:
    return _resource(f"{image.folder}/{bundle_paths.IMAGE_MANIFEST}", image.digest)


def _package(package: Package) -> Json:
    return _resource(package.file, package.sha256) | {"uri": package_url(package)}
