import hashlib
import os
import pty
import subprocess
import sys

import pytest

from samerun.errors import Exit, SamerunError
from samerun.signers.key_files import generate_key, load_key, load_public_half
from samerun.signers.trusted import load_policy
from support.simulator import Simulator

pytestmark = pytest.mark.needs("openssl", "ssh-keygen")

PASSPHRASE = "correct hörse"
PUBLIC = " && openssl pkey -in key -passin env:P -pubout -out key.pub"
P256 = "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key"
PLAIN = {
    "openssl-ed25519": "openssl genpkey -algorithm ed25519 -out key" + PUBLIC,
    "openssl-p256": P256 + PUBLIC,
    "openssl-ecparam": "openssl ecparam -name prime256v1 -genkey -out key" + PUBLIC,
    "ssh-ed25519": "ssh-keygen -q -t ed25519 -N '' -C 'a b' -f key",
    "ssh-p256": "ssh-keygen -q -t ecdsa -N '' -C me -f key",
}
ENCRYPTED = {
    "openssl-ed25519-encrypted": "openssl genpkey -algorithm ed25519 -aes256 -pass env:P -out key"
    + PUBLIC,
    "openssl-p256-encrypted": f"{P256} -aes256 -pass env:P" + PUBLIC,
    "ssh-ed25519-encrypted": 'ssh-keygen -q -t ed25519 -a 1 -N "$P" -C me -f key',
    "ssh-p256-encrypted": 'ssh-keygen -q -t ecdsa -a 1 -N "$P" -C me -f key',
}


def make(recipe, folder):
    subprocess.run(recipe, shell=True, cwd=folder, env=os.environ | {"P": PASSPHRASE}, check=True)
    return folder / "key", folder / "key.pub"


def load_trusted_keys(paths):
    return load_policy(paths).key_files()


def problem(function, argument):
    with pytest.raises(SamerunError) as caught:
        function(argument)
    assert caught.value.exit_status == Exit.FAILED
    return str(caught.value)


@pytest.mark.parametrize("recipe", (PLAIN | ENCRYPTED).values(), ids=PLAIN | ENCRYPTED)
def test_keys_as_people_have_them(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_KEY_PASSPHRASE", PASSPHRASE)
    private, public = make(recipe, tmp_path)
    key = load_key(private)
    (trusted,) = load_trusted_keys([public])
    assert trusted == key.public == load_public_half(private)
    assert key.public_path == public
    assert trusted.signed(b"message", key.sign(b"message"))
    assert not trusted.signed(b"massage", key.sign(b"message"))

    assert "is a private key" in problem(load_trusted_keys, [private])
    if "openssl" in recipe:
        assert "is a public key" in problem(load_key, public)

    # No bundle may hold the key, but its public half is welcome.
    Simulator(inputs={"key.pub": public.read_bytes()}).release(key, tmp_path / "good.zip")
    with pytest.raises(SamerunError, match="inputs/notes holds the signing key"):
        Simulator(inputs={"notes": private.read_bytes()}).release(key, tmp_path / "bad.zip")


@pytest.mark.parametrize("name", ["openssl-ed25519", "ssh-p256"])
def test_a_key_saved_on_windows(name, tmp_path):
    private, public = make(PLAIN[name], tmp_path)
    before = load_key(private).public
    for path in (private, public):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert [load_key(private).public] == load_trusted_keys([public]) == [before]


def test_one_key_in_two_forms_is_one_key(tmp_path):
    _, public = make(PLAIN["ssh-p256"] + " && ssh-keygen -e -m PKCS8 -f key > pem", tmp_path)
    (key,) = load_trusted_keys([public, tmp_path / "pem"])
    command = ["openssl", "pkey", "-pubin", "-in", tmp_path / "pem", "-outform", "DER"]
    assert key.fingerprint == hashlib.sha256(subprocess.check_output(command)).hexdigest()


@pytest.mark.parametrize("name", ["openssl-ed25519-encrypted", "ssh-ed25519-encrypted"])
def test_a_wrong_or_missing_passphrase(name, tmp_path, monkeypatch):
    private, _ = make(ENCRYPTED[name], tmp_path)
    monkeypatch.delenv("SAMERUN_KEY_PASSPHRASE", raising=False)
    assert "Set SAMERUN_KEY_PASSPHRASE" in problem(load_key, private)
    monkeypatch.setenv("SAMERUN_KEY_PASSPHRASE", "wrong")
    assert "does not open" in problem(load_key, private)


def test_a_passphrase_from_a_prompt(tmp_path, monkeypatch):
    monkeypatch.delenv("SAMERUN_KEY_PASSPHRASE", raising=False)
    private, public = make(ENCRYPTED["ssh-ed25519-encrypted"], tmp_path)
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "samerun", "keygen", "--show", private],
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stderr.read(14) == b"Passphrase for"
        os.write(keyboard, f"{PASSPHRASE}\n".encode())
        pem, _ = process.communicate(timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert pem.decode() == load_public_half(public).pem


@pytest.mark.parametrize(
    ("recipe", "kind"),
    [
        ("openssl genpkey -quiet -algorithm RSA -out key" + PUBLIC, "RSA"),
        ("openssl genpkey -algorithm ed448 -out key" + PUBLIC, "Ed448"),
        ("ssh-keygen -q -t ecdsa -b 384 -N '' -C me -f key", "ECDSA on secp384r1"),
    ],
)
def test_an_unsupported_type(recipe, kind, tmp_path):
    private, public = make(recipe, tmp_path)
    assert f"unsupported type: {kind}." in problem(load_key, private)
    assert "add it to ssh-agent" in problem(load_key, private)
    if "openssl" in recipe:
        assert f"unsupported type: {kind}." in problem(load_trusted_keys, [public])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no key"),
        (b"\x00\xff" * 40, "is not a key"),
        (b"ssh-ed25519 AAAA\n", "is not a key"),
        (b"x" * (2**23 + 1), "too large"),
        ("-----BEGIN PUBLIC KEY-----".encode("utf-16"), "UTF-16"),
        (b"# ours\nssh-ed25519 AAAAb\n", "line 2 is not a key"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_key(content, message, tmp_path):
    (tmp_path / "key").write_bytes(content)
    assert message in problem(load_trusted_keys, [tmp_path / "key"])
    assert "cannot be read" in problem(load_key, tmp_path / "missing")


@pytest.mark.parametrize("existing", ["key", "key.pub"])
def test_keygen_never_overwrites(existing, tmp_path):
    (tmp_path / existing).write_text("mine")
    assert f"{existing} exists" in problem(generate_key, tmp_path / "key")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {existing: "mine"}


def test_keygen_writes_a_key_that_only_its_owner_can_read(command, tmp_path):
    done = command("keygen", "new/key", umask=0)
    assert (tmp_path / "new/key").stat().st_mode & 0o777 == 0o600
    assert load_trusted_keys([tmp_path / "new/key.pub"])[0].fingerprint in done.stdout


def test_keygen_encrypts_when_there_is_a_passphrase(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_KEY_PASSPHRASE", PASSPHRASE)
    key = generate_key(tmp_path / "key")
    assert b"ENCRYPTED" in (tmp_path / "key").read_bytes()
    assert load_key(tmp_path / "key").public == key.public


def test_the_personal_key_is_made_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    first = load_key(None)
    assert first.public_path.is_relative_to(tmp_path)
    first.public_path.unlink()
    assert [load_key(None).public] == load_trusted_keys([first.public_path])
    assert load_key(None).public == first.public
