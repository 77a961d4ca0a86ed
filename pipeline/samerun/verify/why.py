"""Trace a test's result back to everything that produced it, for `samerun why`."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from samerun.core.attest.contents import RecordedCell, RecordedImage
from samerun.core.attest.statements import test_result_path
from samerun.core.formats import bundle_paths
from samerun.core.formats.digests import as_digest
from samerun.core.formats.manifest import LinkEntry, Manifest
from samerun.core.formats.routes import Request
from samerun.core.patterns import matches_test
from samerun.core.trust.verify import Verified
from samerun.reporting.descriptions import (
    REPLAY_MEANS,
    describe_account,
    describe_request,
    describe_scores,
)


@dataclass(frozen=True)
class Step:
    """A node in the tree that `why` shows: one thing that a verdict depends on, such as an image.

    `steps` holds what that thing depends on in turn, such as the image's packages.
    """

    kind: str
    name: str
    digest: str | None = None
    note: str | None = None
    steps: Sequence["Step"] = ()


def trace_tests(bundle: Verified, pattern: str) -> list[Step]:
    """Build one tree for each cell that has a test matching `pattern`.

    If the pattern matches no whole test id in the bundle, it may match part of one.
    """
    for attempt in (pattern, f"*{pattern}*"):
        cells = []
        for result in bundle.cells.values():
            if tests := [test for test in result.tests if matches_test(attempt, test)]:
                cells.append(_cell(bundle, result, tests))
        if cells:
            return cells
    return []


def _cell(bundle: Verified, result: RecordedCell, tests: list[str]) -> Step:
    identity = result.identity
    statement = test_result_path(result)
    inputs = _files(bundle.experiment.inputs[result.cell.check])
    source = list(_source(bundle, result))
    harness = _files(bundle.experiment.harness)
    by_stem: dict[str, list[str]] = {}
    for name in result.outputs:
        by_stem.setdefault(PurePosixPath(name).stem, []).append(name)
    steps = [
        *(_test(result, test, by_stem) for test in tests),
        Step("verdict", result.path(bundle_paths.VERDICT), result.record.verdict),
        Step("statement", statement, as_digest(bundle.files.sums[statement])),
        *_attribution(result),
        *(Step("score", words) for words in describe_scores(result.verdict)),
        *_outputs(result),
        *(Step("before", shlex.join(command)) for command in identity.before or ()),
        *_downloads(bundle, result),
        Step(identity.kind, shlex.join(identity.arguments)),
        Step("inputs", result.cell.check, identity.inputs, steps=inputs),
        Step("source", result.cell.snapshot, identity.source.tree, steps=source),
        *_members(bundle, result),
        _image("image", result.image),
        Step("harness", bundle_paths.HARNESS, identity.harness, steps=harness),
    ]
    return Step("cell", str(result.cell), result.record.identity, result.status, steps)


def _test(result: RecordedCell, test: str, outputs: Mapping[str, list[str]]) -> Step:
    """Build one test's step. `outputs` holds the names of the cell's outputs, by their stem."""
    assert result.verdict and result.judgement
    steps = []
    declared = result.judgement.declared.get(test, [])
    for expected in declared:
        steps.append(Step("expectation", expected.outcome, note=expected.reason or None))
        if expected.match is not None:
            held = "held" if result.verdict.matches.get(test) else "did not hold"
            steps.append(Step("match", expected.match, note=held))
    if not declared:
        steps.append(Step("expectation", "none", note="so it may not fail"))
    if message := result.record.messages.get(test):
        steps.append(Step("message", message))
    # Checks often write a trace for each test, named after its function or its parameters.
    function, _, parameters = test.rpartition("::")[2].removesuffix("]").partition("[")
    for name in (*outputs.get(function, ()), *outputs.get(parameters, ())):
        path, digest = result.output_path(name), result.outputs[name]
        steps.append(Step("output", path, digest, "named after this test"))
    surprise = result.judgement.surprises.get(test)
    note = f"unexpected: {surprise}" if surprise else result.verdict.tests[test]
    return Step("test", test, note=note, steps=steps)


def _attribution(result: RecordedCell) -> Iterator[Step]:
    attributed, traffic = result.attributed, result.record.traffic
    if not (attributed and traffic and result.judgement):
        return
    steps = [Step("reason", why) for why in attributed.reasons]
    if traffic.replayed:
        steps.append(Step("replayed", "from a recording", traffic.replayed.of, REPLAY_MEANS))
    if traffic.recording:
        steps.append(Step("recording", result.path(bundle_paths.RECORDING), traffic.recording))
    for role, account in attributed.roles.items():
        requests = [_request(request) for request in traffic.requests if request.role == role]
        steps.append(Step("role", role, note=describe_account(account), steps=requests))
    for attempt in traffic.interrupted:
        requests = [*map(_request, attempt.requests)]
        steps.append(Step("interrupted", "an earlier execution", attempt.identity, steps=requests))
    surprise = result.judgement.misattributed
    note = f"unexpected: {surprise}" if surprise else None
    yield Step("attribution", attributed.attribution, note=note, steps=steps)


def _request(request: Request) -> Step:
    return Step("request", request.id, request.behaviour.digest(), describe_request(request))


def _downloads(bundle: Verified, result: RecordedCell) -> Iterator[Step]:
    for path, download in bundle.experiment.plan.downloads_of(result.cell.check).items():
        note = download.pypi and f"a file of {download.pypi}"
        yield Step("download", path, as_digest(download.sha256), note)


def _outputs(result: RecordedCell) -> Iterator[Step]:
    if result.outputs:
        files = [Step("output", name, digest) for name, digest in result.outputs.items()]
        yield Step("outputs", result.path(bundle_paths.OUTPUTS), steps=files)


def _source(bundle: Verified, result: RecordedCell) -> Iterator[Step]:
    source, snapshot = result.source, result.cell.snapshot
    origin = bundle.experiment.plan.origin(snapshot)
    if source.archive:
        digest = as_digest(source.archive.sha256)
        yield Step("archive", source.archive.file, digest, _asserted(bool(origin.sha256)))
    if source.commit:
        yield Step("commit", source.commit)
    patched = bundle.experiment.plan.lineage(snapshot)[1:]
    for name, sha256 in zip(patched, source.patches, strict=True):
        yield Step("patch", bundle_paths.patch(name), as_digest(sha256))
    if result.build:
        unused = "not installed" if result.is_only_built else None
        for name, sha256 in result.build.record.files.items():
            yield Step("built", name, as_digest(sha256), unused)
        if origin.source_date:
            yield Step("source date", origin.source_date)
        yield from (Step("build constraint", line) for line in origin.build_constraints or ())
        for name, value in (origin.build_env or {}).items():
            yield Step("build variable", f"{name}={value}")
        yield _image("build image", result.build.builder)
    for name, blob in source.blobs.items():
        note = f"Git blob {blob.git}, {_asserted(blob.asserted)}"
        yield Step("blob", name, as_digest(blob.sha256), note)
    if local := bundle.experiment.local_sources.get(snapshot):
        yield from _files(local.tree)


def _members(bundle: Verified, result: RecordedCell) -> Iterator[Step]:
    for name, member in (result.identity.members or {}).items():
        build = bundle.builds[bundle_paths.member_build_folder(result.cell.variant, name)]
        steps = [
            Step("built", file, as_digest(sha256)) for file, sha256 in build.record.files.items()
        ]
        steps.append(_image("build image", build.builder))
        if own := bundle.experiment.member_sources.get((result.cell.snapshot, name)):
            steps += _files(own.tree)
        note = None if own else f"in the snapshot's folder {member.project or '.'}"
        yield Step("member", name, member.tree, note, steps)


def _asserted(is_asserted: bool) -> str:
    return "asserted by the plan" if is_asserted else "observed"


def _image(kind: str, image: RecordedImage) -> Step:
    packages = [Step("package", p.file, as_digest(p.sha256)) for p in image.spec.packages()]
    return Step(kind, image.folder, image.digest, steps=packages)


def _files(manifest: Manifest) -> list[Step]:
    return [
        Step("link", name, note=f"to {entry.link}")
        if isinstance(entry, LinkEntry)
        else Step("file", name, as_digest(entry.sha256), "executable" if entry.executable else None)
        for name, entry in manifest.files.items()
    ]
