"""What counts as a secret. The keys are real ones, made for each run."""

import base64
import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12
from hypothesis import given, strategies as st

from samerun.release.scanning import SIGNING_KEY, UNSEARCHABLE, Scanner
from samerun.release.secrets import KeyWatch
from samerun.reporting.secrets import CREDENTIALS, HOME_FOLDER, PASSWORD, PRIVATE_KEY

PLAIN = serialization.NoEncryption()
RSA, CURVE = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())


def new_key(form=PrivateFormat.PKCS8, encoding=Encoding.PEM):
    return ed25519.Ed25519PrivateKey.generate().private_bytes(encoding, form, PLAIN)


PEM = RSA.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, PLAIN)
KEYS = {
    "pkcs8": new_key(),
    "openssh": new_key(PrivateFormat.OpenSSH),
    "encrypted": RSA.private_bytes(
        Encoding.PEM, PrivateFormat.TraditionalOpenSSL, serialization.BestAvailableEncryption(b"x")
    ),
    "crlf": b"\xef\xbb\xbf" + PEM.replace(b"\n", b"\r\n"),
    "utf-16": PEM.decode().encode("utf-16"),
    "in json": json.dumps({"private_key": PEM.decode()}).encode(),
    "in base64": b"client-key-data: " + base64.b64encode(new_key()),
    "in wrapped base64": base64.encodebytes(new_key()),
    "utf-16 without a mark": PEM.decode().encode("utf-16-be"),
    "der": new_key(encoding=Encoding.DER),
    "der rsa": RSA.private_bytes(Encoding.DER, PrivateFormat.TraditionalOpenSSL, PLAIN),
    "der ec": CURVE.private_bytes(Encoding.DER, PrivateFormat.TraditionalOpenSSL, PLAIN),
    "pkcs12": pkcs12.serialize_key_and_certificates(b"", CURVE, None, None, PLAIN),
    "jwk": json.dumps({"kty": "OKP", "d": "a" * 43}).encode(),
    "age": b"AGE-SECRET-KEY-1" + b"Q" * 58,
}


@pytest.fixture(scope="module")
def scan(key, tmp_path_factory):
    scanner = Scanner(KeyWatch(key), tmp_path_factory.mktemp("scratch"))
    return lambda *chunks, name="file": scanner.scan(name, sum(map(len, chunks)), chunks)


def kinds(secrets):
    return [each.kind for each in secrets]


def zipped(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(name, content):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


@pytest.mark.parametrize("form", KEYS)
def test_a_private_key_in_any_form(scan, form):
    assert kinds(scan(KEYS[form])) == [PRIVATE_KEY]


def test_each_key_counts_once_whatever_follows_it(scan):
    assert len(scan(new_key() + new_key())) == 2
    assert scan(PEM + b"0" * 64) == scan(PEM)


def test_keys_are_told_apart_however_they_are_wrapped(scan):
    same = (PEM, KEYS["crlf"], KEYS["in json"], PEM.replace(b"\n", b"\n    "))
    assert len({scan(each)[0].digest for each in same}) == 1
    assert len({scan(new_key(PrivateFormat.OpenSSH))[0].digest for _ in range(3)}) == 3


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.py", "URL = 'postgres://app:hunter2@db/x'", PASSWORD),
        ("a.txt", "redis://:hunter2@db", PASSWORD),
        ("a.txt", "HTTPS://me:pässwört@h", PASSWORD),
        ("a.txt", "https://me@example.org:hunter2@example.org", PASSWORD),
        ("a.txt", "git+https://tok_0123456789abcdefghij@example.org/x", PASSWORD),
        (".env", "API_KEY=made-up", CREDENTIALS),
        ("app/.ENV.Production", "\ufeffA=1\r\n", CREDENTIALS),
        ("prod.env", "# TOKEN=made-up", CREDENTIALS),
        ("ci/.netrc", "machine h login me password x", CREDENTIALS),
        (".aws/credentials", "[default]", CREDENTIALS),
        (".npmrc", "//h/:_authToken=made-up", CREDENTIALS),
        ("log.txt", f"lowerdir+=/home/ada/.local/share/containers/storage/{'L' * 26}", HOME_FOLDER),
        ("log.txt", f"/ada/.local/share/docker/containers/{'0' * 64}/hosts /etc", HOME_FOLDER),
        ("a.txt", "postgresql://app:wJal/rXU#tn@db/x", PASSWORD),
        ("a.txt", "postgresql://db/x?user=app&password=hunter2", PASSWORD),
        ("a.json", r'"postgres:\/\/app:hunter2@db"', PASSWORD),
        ("a.txt", "amqp://app:[hunter2@db", PASSWORD),
        *((name, "A=1", CREDENTIALS) for name in (".env_prod", ".env~", "a.tfstate.backup")),
        ("gcp_credentials.json", '{"refresh_token": "1//x"}', CREDENTIALS),
        ("secrets.prod.yaml", 'db_pass: "#x"', CREDENTIALS),
        *((name, "A=1", CREDENTIALS) for name in (".env (1)", "#.env#", "env.production")),
        ("a.txt", "postgres://a:hun'ter2@db/x", PASSWORD),
        (".environment.yml", "name: x", None),
        (".my.cnf", "password=!x", CREDENTIALS),
        ("ci.yml", "docker://alpine:edge@sha256:00 http://h:{port}/@x ftp://h?pwd={pwd}", None),
        ("a.md", "Images are in ~/.local/share/containers/storage/overlay.", None),
        (".env.example", "API_KEY=", None),
        (".env", "# nothing yet\n\n", None),
        (".npmrc", "fund=false\n//h/:_authToken=${TOKEN}", None),
        ("secrets.py", "token = make()", None),
        ("a.py", 'HEADER = "-----BEGIN PRIVATE KEY-----"', None),
        (
            "a.md",
            "https://user:password@h https://u:${PASS}@h https://u:{pw}@h ftp://u:***@h",
            None,
        ),
        ("a.md", "ssh://git@example.org:22/x http://h:1/@x mailto://a@b http://h:80?q=a@b", None),
    ],
)
def test_passwords_and_credentials(scan, name, content, kind):
    assert kinds(scan(content.encode(), name=name)) == [kind] * bool(kind)


def test_random_bytes_and_public_keys_are_no_secret(scan, key):
    assert scan(random.Random(0).randbytes(2**24)) == scan(key.public.pem.encode()) == []


@given(st.integers(0, 3000), st.integers(300, 5000))
def test_where_the_chunks_break_makes_no_difference(scan, lines, size):
    text = b"x\n" * lines + PEM + b"y\n" * 999 + b"see https://me:hunter2@example.org"
    found = scan(*(text[at : at + size] for at in range(0, len(text), size)))
    assert found == scan(text)
    assert [each.line for each in found] == [lines + 1, text.count(b"\n") + 1]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, bytes])
def test_archives_are_searched(scan, key, compress):
    inner = zipped({"a/.env": "A=1", "b": key.secret})
    found = scan(compress(tarred("top/x.zip", inner)))
    assert [(each.kind, each.member) for each in found] == [
        (CREDENTIALS, "top/x.zip/a/.env"),
        (SIGNING_KEY, "top/x.zip/b"),
    ]


def test_what_other_tools_can_unpack_is_searched(scan):
    packed = gzip.compress(tarred("a", PEM + random.Random(0).randbytes(99_999)))
    broken = zipped({"a": "x" * 99, "b": PEM})
    for content in (
        b"#!/usr/bin/python3\n" + zipped({"a": PEM}),
        packed + b"\n",
        packed[:-9999],
        broken[:31] + b"\xff\xff" + broken[33:],
    ):
        assert set(kinds(scan(content))) == {PRIVATE_KEY}


@given(st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]), st.data())
def test_no_damage_raises_an_error(scan, compress, data):
    whole = compress(data.draw(st.sampled_from([zipped({"a": "x" * 99}), tarred("a", b"x")])))
    at, cut = data.draw(st.integers(0, 600)) % (len(whole) + 1), data.draw(st.integers(0, 4))
    assert scan(whole[:at] + data.draw(st.binary(max_size=4)) + whole[at + cut :]) == []


def test_a_damaged_archive_is_searched_as_it_is_and_a_bomb_is_not_passed(scan, monkeypatch):
    assert kinds(scan(b"PK\3\4" + PEM)) == [PRIVATE_KEY]
    assert scan(gzip.compress(b"text" * 999)[:-9]) == []
    nested = b""
    for _ in range(20):
        nested = gzip.compress(nested)
    monkeypatch.setattr("samerun.release.scanning._ALWAYS_UNPACKED", 2**20)
    assert kinds(scan(nested)) == kinds(scan(bz2.compress(bytes(2**22)))) == [UNSEARCHABLE]


def test_a_file_that_was_searched_before_has_its_secrets_under_each_name(scan):
    text = b"# a comment\n" + new_key()
    (alone,) = scan(text)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        for name in ("one.py", "two.py"):
            zipped.writestr(name, text)
    assert scan(archive.getvalue()) == [
        alone._replace(member=name) for name in ("one.py", "two.py")
    ]
    assert kinds(scan(text, name=".env")) == [CREDENTIALS, PRIVATE_KEY]
    assert kinds(scan(b"harmless\n")) == []
    assert kinds(scan(b"harmless\n", text)) == [PRIVATE_KEY]
