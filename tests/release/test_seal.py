import base64
import json
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

from samerun.core.attest import statements
from samerun.core.formats.sealing import RELEASE
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import verify_bundle
from samerun.errors import Exit, SamerunError
from samerun.release.secrets import KeyWatch
from support.simulator import (
    BASELINE,
    HINT,
    OTHER,
    PLAN,
    MemoryBundle,
    Simulator,
    payload_of,
    read_zip,
    seal_files,
    sha256,
    write_folder,
)


def statement(files, key, start):
    return payload_of(next(d for p, d in files.items() if f"attestations/{start}" in p), key)


def hashes(resources):
    return {each["name"]: each["digest"]["sha256"] for each in resources}


def refused_files(files, key, folder):
    """The message, once it is clear that the bundle that was there is unharmed."""
    earlier = Simulator().release(key, folder / "x.zip").read_bytes()
    (folder / "SHA256SUMS").unlink()
    with pytest.raises(SamerunError) as caught:
        seal_files(files, key, folder / "x.zip")
    assert caught.value.exit_status == Exit.FAILED
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"x.zip": earlier}
    return str(caught.value)


def test_the_same_payload_gives_the_same_zip(honest_zip, key, tmp_path):
    again = Simulator(full=True).release(key, tmp_path / "again.zip")
    assert again.read_bytes() == honest_zip.read_bytes()


def test_securesystemslib_accepts_every_statement(honest, key):
    public = SSlibKey.from_crypto(key.public.material, key.public.fingerprint)
    envelopes = [data for path, data in honest.items() if path.endswith(".intoto.json")]
    assert len(envelopes) == 1 + 6 + 2 * 4 + 4  # the release, cells, images twice, builds
    for data in envelopes:
        assert Envelope.from_dict(json.loads(data)).verify([public], 1)


def test_a_declared_failure_is_still_reported_as_failed(honest, key):
    baseline = statement(honest, key, "test-result-hints-baseline-3.11")
    assert baseline["predicateType"] == statements.TEST_RESULT
    assert baseline["predicate"]["result"] == "FAILED"
    assert baseline["predicate"]["failedTests"] == [HINT]
    assert baseline["predicate"]["passedTests"] == [OTHER]
    subjects, wheel = hashes(baseline["subject"]), "tidy-1.0-py3-none-any.whl"
    assert subjects[f"{BASELINE}/verdict.json"] == sha256(honest[f"{BASELINE}/verdict.json"])
    assert subjects[wheel] == sha256(honest[f"packages/pypi/{wheel}"])
    assert statement(honest, key, "test-result-hints-candidate")["predicate"]["result"] == "PASSED"
    assert wheel not in hashes(statement(honest, key, "test-result-hints-mutant")["subject"])


def test_provenance_names_every_package_and_what_was_built(honest, key):
    packages = {path.rpartition("/")[2]: sha256(data) for path, data in honest.items()}
    image = statement(honest, key, "image-3.11")
    ((path, digest),) = hashes(image["subject"]).items()
    assert digest == sha256(honest[path])
    needs = hashes(image["predicate"]["buildDefinition"]["resolvedDependencies"])
    for name in ("python-3.11.9-h0_0_cpython.conda", "pytest-8.3.5-py3-none-any.whl"):
        assert needs[name] == packages[name]
    built = hashes(statement(honest, key, "wheel-snapshots-candidate")["subject"])
    assert built == {n: packages[n] for n in ("tidy-2.0-py3-none-any.whl", "tidy-2.0.tar.gz")}


def test_the_release_is_about_the_plan_the_locks_and_every_verdict(honest, key):
    paths = ["samerun.toml", "containers/hints.lock.json", "snapshots/hints.lock.json"]
    paths += [path for path in honest if path.endswith("verdict.json")]
    subjects = hashes(payload_of(honest[RELEASE], key)["subject"])
    assert subjects == {path: sha256(honest[path]) for path in paths}


def test_locks_and_a_plan_saved_on_windows(key, tmp_path):
    files = Simulator().files()
    for path in ("samerun.toml", "containers/hints.lock.json", "snapshots/hints.lock.json"):
        files[path] = b"\xef\xbb\xbf" + files[path].replace(b"\n", b"\r\n")
    sealed = read_zip(seal_files(files, key, tmp_path / "x.zip"))
    assert verify_bundle(MemoryBundle(sealed), TrustPolicy.of(key.public)).as_expected


def test_only_a_rerun_may_hold_a_cell_in_error(honest, key, tmp_path):
    simulator = Simulator(errors={"mutant": "It timed out."})
    assert "only a rerun" in refused_files(simulator.files(), key, tmp_path)
    rerun = simulator.release(key, tmp_path / "x.zip", honest)
    verified = verify_bundle(MemoryBundle(read_zip(rerun)), TrustPolicy.of(key.public))
    assert [result.status for result in verified.cells.values()][-2:] == ["error", "error"]
    assert not verified.as_expected


def test_a_payload_that_would_not_verify_is_not_written(key, tmp_path):
    assert "stray: nothing in" in refused_files(Simulator().files() | {"stray": b""}, key, tmp_path)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"a": b"", "A": b""}, "two entries of one name"), ({"a\\b": b""}, "backslash")],
)
def test_names_that_some_systems_cannot_unpack(key, tmp_path, inputs, message):
    assert message in refused_files(Simulator(inputs=inputs).files(), key, tmp_path)


@pytest.mark.slow
def test_the_signing_key_in_a_log_an_output_or_a_message(key, tmp_path):
    pem = key.public_path.with_suffix("").read_bytes()
    for path, files in {
        "log.txt": Simulator().files() | {f"{BASELINE}/log.txt": pem},
        "out/table.txt": Simulator(outputs={"baseline": {"table.txt": key.secret}}).files(),
        "run.json": Simulator(messages={"baseline": {HINT: repr(pem)}}).files(),
    }.items():
        assert f"{BASELINE}/{path} holds the signing key" in refused_files(files, key, tmp_path)


def test_the_signing_key_is_found_wherever_lines_and_chunks_break(key):
    for offset in range(60):
        encoded = base64.b64encode(bytes(offset) + key.secret).decode()
        text = textwrap.fill(encoded, 64).encode()
        chunks = [text[at : at + 7] for at in range(0, len(text), 7)]
        with pytest.raises(SamerunError, match="holds the signing key"):
            list(KeyWatch(key).passing("log", chunks))


@pytest.mark.parametrize(
    "source",
    [
        'git = "https://me:hunter2@example.org/x.git"\nrev = "v1"',
        'git = "https://hunter2@example.org/x.git"\nrev = "v1"',
        'git = "ssh://me\\u003ahunter2@example.org/x.git"\nrev = "v1"',
    ],
)
def test_a_password_in_the_plan_is_neither_packed_nor_repeated(key, tmp_path, source):
    files = Simulator(plan=PLAN.replace('pypi = "tidy==1.0"', source)).files()
    message = refused_files(files, key, tmp_path)
    assert "password" in message and "hunter2" not in message


@pytest.mark.parametrize(
    "url", ["ssh://git@example.org:22/x", "git@example.org:x", "http://h:1/@x"]
)
def test_a_url_without_a_password_is_packed(key, tmp_path, url):
    plan = PLAN.replace('pypi = "tidy==1.0"', f'git = "{url}"\nrev = "v1"')
    files = read_zip(Simulator(plan=plan).release(key, tmp_path / "x.zip"))
    assert url.encode() in files["samerun.toml"]


@pytest.mark.slow
def test_the_checksums_beside_gain_or_replace_a_line_even_in_a_race(key, tmp_path):
    (tmp_path / "other.tar").write_bytes(b"")
    (tmp_path / "SHA256SUMS").write_text(f"{'0' * 64} *0.zip\r\n{sha256(b'')}  other.tar")
    names = ["0.zip", "1.zip", "1.zip", "a b.zip", "back\\slash.zip", "back\\slash.zip"]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: Simulator().release(key, tmp_path / name), names))
    checked = subprocess.check_output(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=tmp_path)
    assert checked.count(b": OK\n") == 5 == len(list(tmp_path.iterdir())) - 1


@pytest.mark.parametrize("output", ["hints/dist/x.zip", "hints", "SHA256SUMS"])
def test_an_output_that_would_spoil_something(honest, key, tmp_path, output):
    write_folder(honest, tmp_path / "hints")
    with pytest.raises(SamerunError, match="Choose another --output"):
        Simulator().release(key, tmp_path / output)
