"""Each refusal starts from the bundle that `test_an_honest_bundle_verifies` accepts."""

import base64
import json
from dataclasses import replace

import pytest

from samerun.core.attest import dsse, intoto_layout
from samerun.core.formats.digests import digest_of
from samerun.core.formats.document import canonical
from samerun.core.formats.sealing import LAYOUT, RELEASE, SIGNATURE, SUMS
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import verify_bundle
from samerun.errors import Refused
from support.simulator import (
    BASELINE,
    CANDIDATE,
    HINT,
    OTHER,
    PLAN,
    MemoryBundle,
    Simulator,
    envelope_of,
    forge,
    payload_of,
    read_zip,
    relisted,
)


def refusal(files, *trusted):
    with pytest.raises(Refused) as caught:
        verify_bundle(MemoryBundle(files), TrustPolicy.of(*(each.public for each in trusted)))
    assert caught.value.next_step
    return caught.value.problem


def named(files, start, end=""):
    return next(path for path in files if path.startswith(start) and path.endswith(end))


def edited(files, path, change):
    document = json.loads(files[path])
    change(document)
    return files | {path: canonical(document)}


def without(files, start):
    return {path: data for path, data in files.items() if not path.startswith(start)}


def test_an_honest_bundle_verifies(honest, keys):
    verified = verify_bundle(MemoryBundle(honest), TrustPolicy.of(keys[1].public, keys[0].public))
    assert verified.signer.credential == keys[0].public
    assert verified.as_expected and verified.full
    assert len(verified.cells) == 6
    assert verified.sums_digest == digest_of(honest[SUMS])
    assert set(verified.files.sums) == honest.keys() - {SUMS, SIGNATURE}
    assert b"".join(verified.chunks("inputs/test_hints.py")) == b"pass\n"


def test_signing_the_same_files_again_is_no_forgery(honest, key):
    assert verify_bundle(MemoryBundle(forge(honest, key)), TrustPolicy.of(key.public)).as_expected


def test_an_unexpected_cell_is_authentic_but_not_as_expected(key, tmp_path):
    simulator = Simulator(tests={"baseline": {HINT: "passed"}})
    files = read_zip(simulator.release(key, tmp_path / "x.zip"))
    assert not verify_bundle(MemoryBundle(files), TrustPolicy.of(key.public)).as_expected


@pytest.mark.parametrize("rewrite", [dict, relisted], ids=["as-listed", "relisted"])
@pytest.mark.parametrize("action", ["changed", "missing"])
def test_every_file_is_named_when_it_is_changed_or_removed(honest, key, action, rewrite):
    for path in honest.keys() - ({SUMS, SIGNATURE} if rewrite is relisted else set()):
        files = honest | {path: honest[path] + b"x"}
        if action == "missing":
            del files[path]
        problem = refusal(rewrite(files), key)
        assert path in problem and action in problem, path


@pytest.mark.parametrize("rewrite", [dict, relisted], ids=["as-listed", "relisted"])
@pytest.mark.parametrize(
    "path", ["extra", "inputs/conftest.py", "attestations/x.link", "inputs/__MACOSX/x", "x.pyc"]
)
def test_an_added_file_is_named(honest, key, path, rewrite):
    assert f"{path}: it was added" in refusal(rewrite(honest | {path: b""}), key)


def test_clutter_is_named_and_never_read(honest, key):
    clutter = [".DS_Store", "__MACOSX/._x", "cells/Thumbs.db", "samerun-inspection.link"]
    bundle = MemoryBundle(honest)
    bundle.sizes |= dict.fromkeys(clutter, 1)  # Reading one would raise KeyError.
    assert verify_bundle(bundle, TrustPolicy.of(key.public)).ignored == clutter


def test_a_signed_file_with_a_name_like_clutter_is_checked(key, tmp_path):
    files = read_zip(Simulator(inputs={".DS_Store": b"1"}).release(key, tmp_path / "x.zip"))
    assert "inputs/.DS_Store: it was changed" in refusal(files | {"inputs/.DS_Store": b"2"}, key)


def test_a_file_that_changes_after_verification_is_refused_when_read(honest, key):
    bundle = MemoryBundle(honest)
    verified = verify_bundle(bundle, TrustPolicy.of(key.public))
    bundle._files["inputs/test_hints.py"] = b"evil\n"
    with pytest.raises(Refused, match=r"inputs/test_hints\.py: it was changed"):
        list(verified.chunks("inputs/test_hints.py"))


def test_no_trusted_key(honest):
    assert "--trust is missing" in refusal(honest)


def test_another_signer_is_refused_though_its_key_is_in_the_bundle(keys, tmp_path):
    simulator = Simulator(inputs={"signer.pub": keys[1].public.pem.encode()})
    files = read_zip(simulator.release(keys[1], tmp_path / "x.zip"))
    problem = refusal(files, keys[0])
    assert f"{SIGNATURE}: no trusted key" in problem
    assert keys[1].public.fingerprint in problem


def test_no_attestation(honest, key):
    assert f"{RELEASE}: it is missing" in refusal(forge(without(honest, "attestations"), key), key)


@pytest.mark.slow
def test_each_attestation_must_be_there_and_be_signed_by_the_one_signer(honest, keys):
    signer, other = keys[:2]
    for path in (path for path in honest if path.startswith("attestations/")):
        assert f"{path}: it is missing" in refusal(forge(without(honest, path), signer), signer)
        payload = dsse.unwrap(honest[path], signer.public)
        mixed = honest | {path: dsse.wrap(payload, other, keyid=signer.public.fingerprint)}
        assert f"{path}: it is not signed by" in refusal(forge(mixed, signer), signer, other)


@pytest.mark.parametrize("start", ["release", "test-result", "image", "sbom", "wheel"])
def test_a_valid_envelope_of_another_predicate_type(honest, key, start):
    path = named(honest, f"attestations/{start}")
    statement = payload_of(honest[path], key) | {"predicateType": "urn:other"}
    files = forge(honest | {path: envelope_of(statement, key)}, key)
    assert f'{path}: predicateType is "urn:other"' in refusal(files, key)


def test_a_valid_envelope_of_another_payload_type(honest, key):
    payload = dsse.unwrap(honest[RELEASE], key.public)
    signature = key.sign(b"DSSEv1 10 text/plain %d %b" % (len(payload), payload))
    signatures = [{"sig": base64.b64encode(signature).decode()}]
    files = edited(
        honest, RELEASE, lambda e: e.update(payloadType="text/plain", signatures=signatures)
    )
    assert f"{RELEASE}: payloadType" in refusal(forge(files, key), key)


def test_a_valid_envelope_of_another_cell(honest, key):
    path = named(honest, "attestations/test-result-hints-baseline")
    other = named(honest, "attestations/test-result-hints-candidate")
    assert f"{path}: " in refusal(forge(honest | {path: honest[other]}, key), key)


@pytest.mark.parametrize("start", ["release", "test-result", "run."])
def test_a_valid_envelope_of_another_release_with_the_same_verdicts(honest, key, tmp_path, start):
    later = Simulator(full=True, started="2027-01-01T00:00:00Z").release(key, tmp_path / "x.zip")
    path = named(honest, f"attestations/{start}")
    files = honest | {path: read_zip(later)[path]}
    assert f"{path}: it was changed" in refusal(files, key)
    assert f"{path}: " in refusal(forge(files, key), key)


@pytest.mark.parametrize(
    "path",
    [f"{BASELINE}/verdict.json", "containers/hints.lock.json", "manifests/inputs/hints.json"],
)
def test_a_repeated_key_in_a_document(honest, key, path):
    files = honest | {path: honest[path].replace(b"{", b'{"format": 1,', 1)}
    problem = refusal(forge(files, key), key)
    assert path in problem and "'format' is repeated" in problem


def test_a_repeated_key_in_an_envelope_or_its_payload(honest, key):
    outer = honest[LAYOUT].replace(b"{", b'{"payload": "",', 1)
    payload = dsse.unwrap(honest[LAYOUT], key.public).replace(b"{", b'{"inspect":[],', 1)
    for envelope in (outer, dsse.wrap(payload, key)):
        problem = refusal(forge(honest | {LAYOUT: envelope}, key), key)
        assert LAYOUT in problem and "is repeated" in problem


@pytest.mark.parametrize("depth", [33, 100_000])
def test_deep_nesting(honest, key, depth):
    files = honest | {f"{BASELINE}/run.json": b"[" * depth + b"]" * depth}
    assert "run.json: it is nested more than 32 deep" in refusal(forge(files, key), key)


def test_a_newer_format_is_refused_by_name(honest, key):
    files = edited(honest, "harness/interface.json", lambda v: v.update(format=3, rules=4))
    assert "interface.json: it has format 3" in refusal(forge(files, key), key)
    files = edited(honest, f"{BASELINE}/verdict.json", lambda v: v.update(format=5))
    assert "verdict.json: it has format 5" in refusal(forge(files, key), key)
    statement = payload_of(honest[RELEASE], key) | {"predicateType": "urn:samerun:release:2"}
    with pytest.raises(Refused, match=r"release:2.*\nUpgrade samerun"):
        verify_bundle(
            MemoryBundle(forge(honest | {RELEASE: envelope_of(statement, key)}, key)),
            TrustPolicy.of(key.public),
        )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"garbage\n", "is not a SHA-256"),
        (b"0" * 64 + b"  ../outside\n", "not a plain path"),
        (b"0" * 64 + b"  README.md\n", "listed twice"),
        (b"0" * 64 + b"  x", "does not end with a line feed"),
    ],
)
def test_a_malformed_line_that_is_signed(honest, key, line, cause):
    listing = honest[SUMS] + line
    assert cause in refusal(honest | {SUMS: listing, SIGNATURE: key.sign(listing)}, key)


def test_an_inspection_that_is_not_ours(honest, key):
    layout = payload_of(honest[LAYOUT], key)
    layout["inspect"][0]["run"] = ["echo"]
    files = forge(honest | {LAYOUT: envelope_of(layout, key)}, key)
    assert f'{LAYOUT}: inspect[0].run[0] is "echo"' in refusal(files, key)


def test_a_layout_in_the_place_of_a_link(honest, key):
    path = intoto_layout.link_path("run", key.public)
    assert f'{path}: _type is "layout"' in refusal(forge(honest | {path: honest[LAYOUT]}, key), key)


def swap_cells(files):
    theirs = {p.replace(CANDIDATE, BASELINE): d for p, d in files.items() if CANDIDATE in p}
    return files | theirs


def verdict_with(change):
    return lambda files: edited(files, f"{BASELINE}/verdict.json", change)


def record_with(**fields):
    return lambda files: edited(files, f"{BASELINE}/run.json", lambda r: r.update(fields))


def replaced(start, end="", data=b"{}\n"):
    return lambda files: files | {named(files, start, end): data}


def plan_with(old, new):
    return lambda files: files | {"samerun.toml": PLAN.replace(old, new).encode()}


def other_input_and_manifest(files):
    other = Simulator(inputs={"test_hints.py": b"edited\n"}).files()
    return files | {p: other[p] for p in ("inputs/test_hints.py", "manifests/inputs/hints.json")}


def build_with(**fields):
    path = "builds/snapshots/candidate/3.11-linux-64/build.json"
    return lambda files: edited(files, path, lambda record: record.update(fields))


def other_layer(files):
    path = named(files, "images/", "files.json")
    return edited(files, path, lambda listing: listing["layers"][0].update(blob=digest_of(b"")))


LIES = {
    "a cell dropped": (lambda f: without(f, BASELINE), f"{BASELINE}/run.json: it is missing"),
    "a cell added": (lambda f: f | {"cells/x/verdict.json": b""}, "x/verdict.json: nothing in"),
    "another cell's verdict": (swap_cells, f"{BASELINE}/verdict.json: identity."),
    "an edited input": (replaced("inputs/"), "inputs/test_hints.py: its SHA-256 is not"),
    "an edited input and manifest": (other_input_and_manifest, "verdict.json: identity.inputs"),
    "an input in no manifest": (lambda f: f | {"inputs/x.py": b""}, "inputs/x.py: nothing in"),
    "other arguments": (plan_with('pytest = ["', 'pytest = ["-x", "'), "identity.arguments"),
    "another expectation": (plan_with('"dropped"', '"kept"'), "identity.expectations[0].match"),
    "another release": (plan_with("tidy==1.0", "tidy==2.0"), "the locks do not match it"),
    "a broken plan": (plan_with("requirements", "requirement"), "samerun.toml: line 4: unknown"),
    "a failure hidden by the status": (
        verdict_with(lambda v: v["tests"].update({OTHER: "failed"})),
        'verdict.json: status is "as-expected", but the bundle\'s files give "unexpected"',
    ),
    "a match that did not hold": (verdict_with(lambda v: v.update(matches={})), "status is"),
    "no test": (verdict_with(lambda v: v.update(tests={})), "not a valid verdict"),
    "an undeclared output": (
        verdict_with(lambda v: v["outputs"].update(x=digest_of(b""))),
        "does not declare the output x",
    ),
    "a verdict in another form": (
        lambda f: f | {f"{BASELINE}/verdict.json": f[f"{BASELINE}/verdict.json"] + b"\n"},
        "not formatted as samerun writes it",
    ),
    "an edited output": (replaced(f"{BASELINE}/out/"), "out/table.txt: its SHA-256 is not"),
    "another cell's record": (record_with(identity=digest_of(b"")), "record of another cell"),
    "another verdict's record": (record_with(verdict=digest_of(b"")), f"in {BASELINE}/run.json"),
    "a verdict and an error": (record_with(error="crashed"), "either a verdict's digest or"),
    "a cell in error": (record_with(verdict=None, error="crashed"), "only a rerun may"),
    "another wheel": (record_with(wheel="x.whl", wheel_sha256="0" * 64), "x.whl is not the wheel"),
    "another harness": (replaced("harness/"), "identity.harness"),
    "an edited blob": (replaced("sources/baseline/tidy"), "tidy/core.py: its SHA-256 is not"),
    "no licence": (lambda f: without(f, "sources/baseline/LICENSE"), "LICENSE: it is missing"),
    "edited local source": (
        replaced("sources/candidate/"),
        "candidate/tidy/core.py: its SHA-256 is not",
    ),
    "an edited patch": (replaced("patches/"), "patches/mutant.diff: its SHA-256 is not"),
    "an untested wheel": (replaced("builds/snapshots/", ".whl"), ".whl: its SHA-256 is not"),
    "built from another tree": (build_with(tree=digest_of(b"")), "of files other than"),
    "built in another image": (build_with(build_image=digest_of(b"")), "build image other than"),
    "another layer": (other_layer, "config.json: rootfs.diff_ids[0]"),
    "another image manifest": (replaced("images/", "manifest.json"), "manifest.json: config is"),
    "another SBOM": (replaced("images/", "sbom.cdx.json"), "sbom.cdx.json: bomFormat is absent"),
    "an edited package": (replaced("packages/"), "its SHA-256 is not the one in the lock"),
    "a package dropped": (lambda f: without(f, "packages/pypi/pytest"), "any.whl: it is missing"),
}


@pytest.mark.parametrize(("lie", "message"), LIES.values(), ids=LIES)
def test_a_signer_who_signs_files_that_disagree(honest, key, lie, message):
    assert message in refusal(forge(lie(honest), key), key)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"locked_version": "2.0"}, "tidy-2.0-py3-none-any.whl, but the plan says tidy==1.0"),
        ({"python_version": "3.110.1"}, "image for Python 3.11 holds another Python"),
        ({"plan": PLAN.replace("blobs =", f'sha256 = "{"0" * 64}"\nblobs =')}, "whose SHA-256"),
        (
            {"plan": PLAN.replace('["tidy/core.py"]', f'{{"tidy/core.py" = "{"0" * 40}"}}')},
            "blob id that the plan gives for tidy/core.py",
        ),
        (
            {"plan": PLAN.replace('pypi = "tidy==1.0"', f'git = "x"\nrev = "{"0" * 40}"')},
            "is locked to the commit",
        ),
    ],
)
def test_locks_that_name_something_else_than_the_plan(honest, key, changes, message):
    files = honest | replace(Simulator(), **changes).files()
    assert message in refusal(forge(files, key), key)


def test_a_release_statement_that_flatters(key, tmp_path):
    simulator = Simulator(tests={"baseline": {HINT: "passed"}})
    files = read_zip(simulator.release(key, tmp_path / "x.zip"))
    statement = payload_of(files[RELEASE], key)
    statement["predicate"]["as_expected"] = True
    files = forge(files | {RELEASE: envelope_of(statement, key)}, key)
    assert "predicate.as_expected is true" in refusal(files, key)
