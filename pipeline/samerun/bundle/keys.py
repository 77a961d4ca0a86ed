"""Generate and load key files, in PEM form (as OpenSSL writes them) or in OpenSSH's forms."""

import getpass
import locale
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from platformdirs import user_data_path

from samerun.core.attest.signatures import Private, Public, PublicKey, SigningKey
from samerun.core.text import printable
from samerun.errors import SamerunError
from samerun.store.atomic import writing_to
from samerun.store.locks import locked

PASSPHRASE_VARIABLE = "SAMERUN_KEY_PASSPHRASE"
MAX_KEY_BYTES = 2**16

_PRIVATE_MARK = b"PRIVATE KEY-----"
_SUPPORTED = "Use an Ed25519 or ECDSA P-256 key, in PEM or OpenSSH form; samerun keygen makes one."


def generate_key(path: Path) -> SigningKey:
    """Generate an Ed25519 key, and write it to `path` and its public half to `path`.pub.

    The private key is encrypted if SAMERUN_KEY_PASSPHRASE is set. No existing file is overwritten.
    """
    key = SigningKey(ed25519.Ed25519PrivateKey.generate(), _public_path(path))
    passphrase = os.fsencode(os.environ.get(PASSPHRASE_VARIABLE, ""))
    private = key.material.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(passphrase)
        if passphrase
        else serialization.NoEncryption(),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    written: list[Path] = []
    try:
        for target, content, mode in (
            (path, private, 0o600),
            (_public_path(path), key.public.pem.encode(), 0o644),
        ):
            descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            with writing_to(target), open(descriptor, "wb") as stream:
                written.append(target)
                stream.write(content)
    except BaseException as error:
        for target in written:
            target.unlink()
        if isinstance(error, FileExistsError):
            problem = f"{error.filename} exists, and samerun never overwrites a key."
            raise SamerunError(problem, "Choose another name, or move that file away.") from None
        raise
    return key


def load_signing_key(path: Path | None) -> SigningKey:
    """Load the private key at `path`, or for None the personal key, which is made on first use."""
    if path is None:
        return _personal_key()
    data = _read(path)
    if _PRIVATE_MARK not in data:
        _parse_public(path, data)
        raise SamerunError(
            f"{path} is a public key, which cannot sign.",
            "Give --key the private key: usually the same name without .pub.",
        )
    material, encrypted = _parse_private(path, data)
    public_path = _public_path(path)
    return SigningKey(
        material, public_path if public_path.is_file() else None, data if encrypted else b""
    )


def load_trusted_keys(paths: Iterable[Path]) -> list[PublicKey]:
    """Load the public keys given with `--trust`, without duplicates. A private key is an error."""
    keys = []
    for path in paths:
        data = _read(path)
        if _PRIVATE_MARK in data:
            raise SamerunError(
                f"{path} is a private key.",
                f"Keep it secret, and give --trust the public half: usually {_public_path(path)}.",
            )
        keys.append(PublicKey.of(_parse_public(path, data)))
    return list(dict.fromkeys(keys))


def load_public_half(path: Path) -> PublicKey:
    """Return the public key in the file, or the public half of the private key in it."""
    data = _read(path)
    if _PRIVATE_MARK in data:
        return PublicKey.of(_parse_private(path, data)[0].public_key())
    return PublicKey.of(_parse_public(path, data))


def personal_key_path() -> Path:
    """Return the path of the personal key, which signs when the user gives no `--key`."""
    return user_data_path("samerun") / "personal.key"


def _personal_key() -> SigningKey:
    path = personal_key_path()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            generate_key(path)
        key = load_signing_key(path)
        if key.public_path is None:
            _public_path(path).write_text(key.public.pem)
    return SigningKey(key.material, _public_path(path), key.encrypted)


def _public_path(path: Path) -> Path:
    return Path(f"{path}.pub")


def _read(path: Path) -> bytes:
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_KEY_BYTES + 1)
    except OSError as error:
        problem = f"The key {path} cannot be read: {error.strerror}."
        raise SamerunError(problem, "Check the path; samerun keygen makes a new key.") from None
    if len(data) > MAX_KEY_BYTES:
        raise SamerunError(f"{path} is too large to be a key.", _SUPPORTED)
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise SamerunError(f"{path} is UTF-16 text.", "Save it as UTF-8.")
    return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").strip() + b"\n"


def _parse_public(path: Path, data: bytes) -> Public:
    is_pem = b"-----BEGIN" in data
    if data.count(b"-----BEGIN" if is_pem else b" AAAA") > 1:
        raise SamerunError(f"{path} holds several keys.", "Put each key in a separate file.")
    load = serialization.load_pem_public_key if is_pem else serialization.load_ssh_public_key
    try:
        key = load(data)
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        raise SamerunError(f"{path} is not a key that samerun can read.", _SUPPORTED) from None
    return _supported(path, key)


def _parse_private(path: Path, data: bytes) -> tuple[Private, bool]:
    """Return the key, and whether a passphrase protects it."""
    is_ssh = b"BEGIN OPENSSH" in data
    load = serialization.load_ssh_private_key if is_ssh else serialization.load_pem_private_key
    passphrase = None
    try:
        try:
            key = load(data, None)
        except TypeError:
            passphrase = _passphrase(path)
            key = load(data, passphrase)
    except (ValueError, TypeError, UnsupportedAlgorithm, NotImplementedError):
        if passphrase is None:
            raise SamerunError(f"{path} is not a key that samerun can read.", _SUPPORTED) from None
        raise SamerunError(
            f"The passphrase does not open {path}.", f"Try again, or check {PASSPHRASE_VARIABLE}."
        ) from None
    _supported(path, key.public_key())
    assert isinstance(key, Private)
    return key, passphrase is not None


def _supported(path: Path, key: object) -> Public:
    if isinstance(key, ed25519.Ed25519PublicKey):
        return key
    if isinstance(key, ec.EllipticCurvePublicKey):
        if isinstance(key.curve, ec.SECP256R1):
            return key
        kind = f"ECDSA on {key.curve.name}"
    else:
        kind = type(key).__name__.removesuffix("PublicKey")
    raise SamerunError(f"{path} is a key of an unsupported type: {kind}.", _SUPPORTED)


def _passphrase(path: Path) -> bytes:
    if given := os.environ.get(PASSPHRASE_VARIABLE):
        return os.fsencode(given)
    if not sys.stdin.isatty():
        raise SamerunError(
            f"{path} needs a passphrase, and there is no terminal to ask on.",
            f"Set {PASSPHRASE_VARIABLE}.",
        )
    try:
        return getpass.getpass(printable(f"Passphrase for {path}: ")).encode()
    except UnicodeDecodeError as typed:  # in UTF-8 mode, getpass ignores the terminal's encoding
        return typed.object.removesuffix(b"\n").decode(locale.getencoding(), "replace").encode()
