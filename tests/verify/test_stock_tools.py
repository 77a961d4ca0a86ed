"""The very commands that a bundle's README gives, run with no network."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from samerun.core.attest import statements
from samerun.core.attest.signatures import SigningKey
from support.readme_commands import commands, run
from support.simulator import PLAN, Simulator, payload_of, read_zip, relisted, write_folder

pytestmark = pytest.mark.needs("cosign", "openssl", "unshare")

TOOLS = ["samerun verify", "openssl", "sha256sum", "cosign", "cosign", "in-toto-verify"]
AWKWARD = "it's $(touch pwned) `x` [é]"


def unpack(files, key, folder):
    (folder / "KEY.pub").write_text(key.public.pem)
    return write_folder(files, folder / "bundle")


@pytest.fixture(scope="module", params=["real, Ed25519", "awkward names, P-256"])
def signed(request, key, tmp_path_factory):
    if request.param.startswith("real"):
        return key, request.getfixturevalue("real")
    key = SigningKey(ec.generate_private_key(ec.SECP256R1()))
    plan = PLAN.replace("checks.hints", f'checks."{AWKWARD}"').replace('"hints"', '"my.linker"')
    simulator = Simulator(plan=plan, inputs={"test_hints.py": b"", "x.pyc": b"", "a b~": b""})
    return key, read_zip(simulator.release(key, tmp_path_factory.mktemp("stock") / "x.zip"))


@pytest.mark.container
def test_every_command_passes_and_leaves_a_folder_that_verifies(signed, tmp_path):
    key, files = signed
    folder, lines = unpack(files, key, tmp_path), commands(files, TOOLS)
    for line in [*lines, lines[0]]:
        done = run(line, folder)
        assert done.returncode == 0, (line, done.stdout, done.stderr)
    assert "not read: samerun-inspection.link" in done.stdout


@pytest.mark.container
def test_every_command_refuses_a_changed_bundle(signed, tmp_path):
    key, files = signed
    changed = {p: d + b"\n" for p, d in files.items() if p.endswith((".toml", "verdict.json"))}
    for line in commands(files, TOOLS):
        # Whoever rewrites the list gets past sha256sum, but not past openssl.
        forged = files | changed if line.startswith("sha256sum") else relisted(files | changed)
        assert run(line, unpack(forged, key, tmp_path)).returncode == 1, line


def test_every_signature_check_refuses_another_key(honest, keys, tmp_path):
    folder = unpack(honest, keys[1], tmp_path)
    for line in commands(honest, TOOLS):
        assert run(line, folder).returncode == (0 if line.startswith("sha256sum") else 1), line


@pytest.mark.parametrize(
    ("path", "data", "rule"),
    [
        ("report.html", b"changed", "DISALLOW"),
        ("inputs/conftest.py", b"added", "DISALLOW"),
        ("cells/hints/mutant/3.12-linux-64/verdict.json", None, "REQUIRE"),
    ],
)
def test_in_toto_verify_looks_at_the_files_on_disk(honest, key, tmp_path, path, data, rule):
    files = {name: content for name, content in (honest | {path: data}).items() if content}
    done = run(commands(honest, TOOLS)[-1], unpack(files, key, tmp_path))
    assert done.returncode == 1 and f"RuleVerificationError: '{rule}" in done.stderr


def test_cosign_accepts_every_other_kind_of_statement(honest, key, tmp_path):
    folder = unpack(honest, key, tmp_path)
    wheel = "builds/snapshots/candidate/3.11-linux-64/tidy-2.0-py3-none-any.whl"
    for start, kind, file in (
        ("image", statements.PROVENANCE, None),
        ("sbom", statements.CYCLONEDX, None),
        ("wheel-snapshots", statements.PROVENANCE, wheel),
    ):
        path = next(path for path in honest if path.startswith(f"attestations/{start}"))
        file = file or payload_of(honest[path], key)["subject"][0]["name"]
        line = commands(honest, TOOLS)[3].partition("--type")[0]
        done = run(f"{line} --type {kind} --signature {path} {file}", folder)
        assert done.returncode == 0, done.stderr
