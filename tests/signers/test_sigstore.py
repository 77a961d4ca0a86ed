"""Signing with Sigstore, against a stand-in. Every client runs where there is only loopback."""

import base64
import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from samerun import api
from samerun.core.attest.certificates import read_sigstore_signature
from samerun.core.formats.sealing import SIGNATURE, SIGNER, SUMS
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import verify_bundle
from samerun.verify.reader import open_bundle
from support.project import GREETERS
from support.readme_commands import commands, passing
from support.sigstore_stand_in import StandIn, offline
from support.simulator import forge, read_zip, relisted, write_folder
from support.small_projects import ANY_CHECK, HERE, commit
from support.trust_repository import TrustRepository

pytestmark = [pytest.mark.needs("openssl", "setpriv"), pytest.mark.xdist_group("sigstore")]

ISSUER, OTHER_ISSUER = "https://ci.example.org", "https://login.example.org"
JOB = "https://forge.example.org/team/tidy/release.yml@refs/tags/v1"
ALICE, MALLORY = "alice@example.org", "mallory@example.org"
REPOSITORY, COMMIT = "https://forge.example.org/team/tidy", "c0ffee" * 6 + "1234"
TOOLS = ["samerun verify", "rm -f", "cosign verify-blob ", "cosign", "cosign", "in-toto-verify"]
SIGN = """
import sys
from pathlib import Path
from samerun.api import Progress
from samerun.signers.choose import choose_signing
from support.simulator import Simulator

signing = choose_signing(None, True, Path(sys.argv[1]), Progress())
output = Path(sys.argv[2])
if output.suffix == ".zip":
    Simulator().release(signing, output)
else:
    output.write_bytes(signing.sign(output.read_bytes()))
"""


def sign(stand_in, path, identity, issuer=ISSUER):
    """Release a simulated bundle to a ZIP file, or replace another file by its signature."""
    within = stand_in.within(identity, issuer, repository=REPOSITORY, commit=COMMIT)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [*within, sys.executable, "-c", SIGN, stand_in.config, path]
    subprocess.run(command, env=environment, check=True)
    return read_zip(path) if path.suffix == ".zip" else path.read_bytes()


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return StandIn(tmp_path_factory.mktemp("sigstore"))


@pytest.fixture(scope="module")
def jobs(stand_in, tmp_path_factory):
    """The files of a bundle that JOB signed."""
    return sign(stand_in, tmp_path_factory.mktemp("job") / "x.zip", JOB)


@pytest.fixture
def verify(stand_in, project, tmp_path):
    def run(files, *identities, issuer=ISSUER, config=stand_in.config, status=0):
        shutil.rmtree(tmp_path / "bundle", ignore_errors=True)
        options = [word for each in identities for word in ("--identity", each)]
        options += ["--issuer", issuer, *["--sigstore-config", config] * bool(config)]
        folder, cache = write_folder(files, tmp_path / "bundle"), {"XDG_CACHE_HOME": tmp_path}
        return project.samerun(
            "verify", folder, *options, within=offline(), env=cache, status=status
        ).text

    return run


@pytest.mark.needs("cosign", "unshare")
@pytest.mark.parametrize(("rekor", "timestamps"), [(1, True), (1, False), (2, True)])
@pytest.mark.long
def test_the_readmes_commands_take_a_good_bundle_and_no_changed_one(rekor, timestamps, tmp_path):
    stand_in = StandIn(tmp_path / "sigstore", rekor, timestamps)
    files = sign(stand_in, tmp_path / "x.zip", JOB)
    shutil.copy(stand_in.trusted_root, tmp_path / "trusted_root.json")
    lines = commands(files, TOOLS)[: 6 if rekor == 2 else 3]
    changed = files | {"report.html": b"changed"}
    # The same job may well have signed another list of checksums, which has no sealing key on it.
    (tmp_path / "sums").write_bytes(listing := files[SUMS].splitlines(keepends=True)[0])
    of_other_files = files | {SUMS: listing, SIGNATURE: sign(stand_in, tmp_path / "sums", JOB)}
    for forged in (changed, relisted(changed), of_other_files):
        assert sum(passing(lines, write_folder(forged, tmp_path / "forged"))) == 1  # rm
    assert all(passing(lines, write_folder(files, tmp_path / "good")))


def test_verify_shows_the_time_the_repository_and_the_commit(jobs, verify):
    said = verify(jobs, ALICE, JOB)
    assert f"signed by {JOB} (issuer {ISSUER})" in said
    assert f"repository: {REPOSITORY}\n" in said and f"commit: {COMMIT}\n" in said
    logged = datetime.fromisoformat(said.partition("signature at ")[2][:19]).replace(tzinfo=UTC)
    entry = json.loads(jobs[SIGNATURE])["verificationMaterial"]["tlogEntries"][0]
    assert logged.timestamp() == int(entry["integratedTime"])


@pytest.mark.parametrize(
    ("identity", "issuer"),
    [(JOB[:-1], ISSUER), (JOB.upper(), ISSUER), (".*", ISSUER), (JOB, f"{ISSUER}/")],
)
def test_the_identity_and_the_issuer_match_exactly(identity, issuer, jobs, verify):
    assert "no trusted identity" in verify(jobs, identity, issuer=issuer, status=1)


@pytest.mark.parametrize(
    "options",
    [
        ["--identity", JOB],
        ["--issuer", ISSUER],
        ["--identity", JOB, "--issuer", ""],
        ["--identity", "a", "--identity", "b", *["--issuer", ISSUER] * 3],
        ["--sigstore-config", "x.json"],
    ],
)
def test_half_an_identity_is_an_error_and_not_the_same_as_no_trust(options, honest_zip, project):
    assert "--issuer" in project.samerun("why", honest_zip, "hint", *options, status=2).err


def test_another_instance_cannot_vouch_for_the_identity(jobs, verify, tmp_path):
    rogue = StandIn(tmp_path / "rogue")
    forged = sign(rogue, tmp_path / "x.zip", JOB)
    assert verify(forged, JOB, config=rogue.config)
    assert "Sigstore does not vouch for it" in verify(forged, JOB, status=1)
    said = verify(jobs, JOB, config=None, status=1)  # the public root, which needs no network
    assert "Sigstore does not vouch for it" in said and "--sigstore-config" in said


def test_a_key_that_the_cached_root_lacks_is_fetched_as_advised(jobs, stand_in, verify, tmp_path):
    config = json.loads(stand_in.config.read_text())
    old_root = config["trustedRoot"] | {
        "tlogs": json.loads(StandIn(tmp_path / "old").trusted_root.read_text())["tlogs"]
    }
    repository = TrustRepository(tmp_path / "tuf")

    def run(*command):
        return repository.run_client(command, tmp_path)

    repository.publish(old_root, config["signingConfig"])
    first_use = ["--instance", repository.URL, "trust-instance", repository.root]
    assert run(sys.executable, "-m", "sigstore", *first_use).returncode == 0
    folder = write_folder(jobs, tmp_path / "signed")
    check = [sys.executable, "-m", "samerun", "verify", folder]
    check += ["--identity", JOB, "--issuer", ISSUER]
    refused = run(*check)
    assert refused.returncode == 1 and "may lack a newer key" in refused.stdout

    repository.publish(config["trustedRoot"], config["signingConfig"])
    assert run(*check).returncode == 1  # verifying stays offline
    assert run(*shlex.split(refused.stdout.split("`")[1])).returncode == 0
    assert run(*check).returncode == 0

    (tmp_path / "old.json").write_text(json.dumps(old_root))
    said = verify(jobs, JOB, config=tmp_path / "old.json", status=1)
    assert "Get the current --sigstore-config" in said and "update-trust-root" not in said


def test_signing_anothers_bundle_as_ones_own(jobs, stand_in, verify, key, project, tmp_path):
    def signed_again(files, identity, issuer=ISSUER):
        (tmp_path / "sums").write_bytes(files[SUMS])
        return files | {SIGNATURE: sign(stand_in, tmp_path / "sums", identity, issuer)}

    posing = "who is not the signer that the bundle's own files name"
    assert verify(signed_again(jobs, JOB), JOB)
    assert posing in verify(signed_again(jobs, MALLORY), JOB, MALLORY, status=1)
    elsewhere = signed_again(jobs, JOB, OTHER_ISSUER)
    assert posing in verify(elsewhere, JOB, issuer=OTHER_ISSUER, status=1)
    folder = write_folder(forge(jobs, key), tmp_path / "by a key file")
    assert posing in project.samerun("verify", folder, "--trust", key.public_path, status=1).err


def test_a_signature_that_was_lifted_or_put_together(jobs, stand_in, verify, tmp_path):
    other = sign(stand_in, tmp_path / "x.zip", JOB)
    assert "another bundle's" in verify(jobs | {SIGNATURE: other[SIGNATURE]}, JOB, status=1)
    ours, theirs = (json.loads(each[SIGNATURE]) for each in (jobs, other))
    material, entry = ours["verificationMaterial"], ours["verificationMaterial"]["tlogEntries"][0]
    earlier = entry | {"integratedTime": str(int(entry["integratedTime"]) - 1)}
    for change in (
        {"tlogEntries": theirs["verificationMaterial"]["tlogEntries"]},
        {"tlogEntries": [earlier]},
        {"tlogEntries": []},
        {"tlogEntries": [entry | {"canonicalizedBody": "e30="}]},
        {"certificate": {"rawBytes": "AAAA"}},
    ):
        signature = json.dumps(ours | {"verificationMaterial": material | change}).encode()
        assert "Refused" in verify(jobs | {SIGNATURE: signature}, JOB, status=1)
    assert verify(jobs | {SIGNATURE: json.dumps(ours).encode()}, JOB)


@pytest.mark.parametrize("rekor", [1, 2])
def test_a_false_timestamp_beside_a_true_time_is_not_shown(rekor, verify, tmp_path):
    stand_in = StandIn(tmp_path / "sigstore", rekor)
    files = sign(stand_in, tmp_path / "x.zip", JOB)
    signature = json.loads(files[SIGNATURE])
    stamps = signature["verificationMaterial"]["timestampVerificationData"]["rfc3161Timestamps"]
    true = base64.b64decode(stamps[0]["signedTimestamp"])
    year = str((datetime.now(UTC) - timedelta(minutes=1)).year)
    false = true.replace(b"\x18\x0f" + year.encode(), b"\x18\x0f2001")
    assert false != true
    stamps.insert(0, {"signedTimestamp": base64.b64encode(false).decode()})
    respelled = json.dumps(signature).replace("inclusionPromise", "inclusion_promise")
    said = verify(files | {SIGNATURE: respelled.encode()}, JOB, config=stand_in.config)
    assert f"signature at {year}-" in said


def test_a_quorum_counts_each_identity_with_its_issuer(jobs, stand_in, project, tmp_path):
    write_folder(jobs, tmp_path / "first")
    sign(stand_in, tmp_path / "again.zip", JOB)
    sign(stand_in, tmp_path / "elsewhere.zip", JOB, OTHER_ISSUER)
    bundles = [tmp_path / name for name in ("first", "again.zip", "elsewhere.zip")]
    options = ["--identity", JOB, "--issuer", ISSUER, "--identity", JOB, "--issuer", OTHER_ISSUER]
    options += ["--sigstore-config", stand_in.config, "--json"]
    project.samerun("compare", *bundles[:2], *options, within=offline(), status=3)
    compared = project.samerun("compare", *bundles, *options, within=offline()).json
    assert compared["people"] == [[0, 1], [2]]


def test_without_trust_the_identity_is_only_a_claim(jobs, tmp_path):
    with open_bundle(write_folder(jobs, tmp_path / "bundle")) as bundle:
        signer = verify_bundle(bundle, TrustPolicy(takes_anyone=True)).signer
    assert signer.credential == api.SigstoreIdentity(JOB, ISSUER)
    assert str(signer).startswith("someone who claims") and not (signer.logged or signer.name)


@pytest.mark.container
def test_a_real_release_in_ci_and_a_rerun_after_a_login(stand_in, greeters):
    greeters.plan(GREETERS, HERE, ANY_CHECK)
    commit(greeters, {"notes.txt": ""})
    greeters.samerun("lock")
    greeters.samerun("build")
    private = ["--sigstore", "--sigstore-config", stand_in.config]
    done = greeters.samerun("release", *private, within=stand_in.within(JOB, ISSUER, commit=COMMIT))
    assert done.err.startswith("Your identity will enter the log")
    assert stand_in.requests().count("rekor") == stand_in.requests().count("fulcio") == 1
    check = done.out.rpartition("To check it: samerun ")[2].split()
    said = greeters.samerun(*check, within=offline()).out
    assert "As expected: yes" in said and f"{COMMIT}, which no snapshot names" in said
    assert json.loads(read_zip(greeters.folder / "dist/greetings.zip")[SIGNER])["identity"] == JOB

    trust, login = ["--identity", JOB, "--issuer", ISSUER], {"login": "browser"}
    within = stand_in.within(ALICE, OTHER_ISSUER, **login)
    rerun = greeters.samerun("rerun", check[1], *trust, *private, "--json", within=within).json
    assert rerun["bundle"] == "dist/greetings-rerun-sigstore.zip"
    signers = [each["signed_by"] for each in rerun["comparison"]["bundles"]]
    assert [(e["identity"], e["issuer"]) for e in signers] == [(JOB, ISSUER), (ALICE, OTHER_ISSUER)]
    assert (rerun["comparison"]["result"], rerun["comparison"]["keys"]) == ("same", 2)


@pytest.mark.container
@pytest.mark.parametrize(
    ("trouble", "cause", "runs"),
    [
        ({"login": None}, "finds no identity of a CI job", False),
        ({"failing": "token"}, "The CI job has no identity", False),
        ({"failing": "fulcio"}, "Sigstore gave no certificate", True),
        ({"failing": "rekor"}, "did not log the signature", True),
    ],
)
def test_trouble_is_named_and_writes_no_bundle(trouble, cause, runs, stand_in, greeters):
    greeters.plan(GREETERS, ANY_CHECK)
    greeters.samerun("build")
    within = stand_in.within(JOB, ISSUER, **trouble)
    private = ["--sigstore", "--sigstore-config", stand_in.config]
    assert cause in greeters.samerun("release", *private, within=within, status=2).err
    assert (greeters.folder / ".samerun").exists() == runs
    assert not list(greeters.folder.glob("dist/*"))


def test_the_public_log_is_announced_before_anything_is_asked(stand_in, greeters, tmp_path):
    greeters.plan(GREETERS, ANY_CHECK)
    within, cache = stand_in.within(JOB, ISSUER), {"XDG_CACHE_HOME": tmp_path}
    done = greeters.samerun("release", "--sigstore", within=within, env=cache, status=2)
    assert done.err.startswith("Your identity will enter Sigstore's public log")
    assert "public root cannot be fetched" in done.err


def test_without_the_extra(project):
    project.write("hidden/sigstore.py", "raise ImportError")
    project.plan(GREETERS, ANY_CHECK)
    trust = ["--identity", JOB, "--issuer", ISSUER]
    signed = Path(__file__).parents[2] / "attestations/samples/format-3/sigstore.zip"
    with zipfile.ZipFile(signed) as bundle:
        (name,) = [name for name in bundle.namelist() if name.endswith("/SHA256SUMS.sig")]
        subject = read_sigstore_signature(bundle.read(name))[0].subject
    trust += ["--identity", subject.identity, "--issuer", subject.issuer]
    for arguments in (["release", "--sigstore"], ["verify", signed, *trust]):
        done = project.samerun(*arguments, env={"PYTHONPATH": "hidden"}, status=2)
        assert "samerun[sigstore]" in done.err
