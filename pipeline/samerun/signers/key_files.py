"""Generate and load key files, in PEM form (as OpenSSL writes them) or in OpenSSH's forms."""

import getpass
import locale
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from samerun.core.attest.signatures import Private, PublicKey, SigningKey, supported
from samerun.core.attest.sshsig import SshKey
from samerun.core.formats.document import Malformed
from samerun.core.text import printable
from samerun.core.trust.key_lists import parse_key_list
from samerun.errors import SamerunError
from samerun.host.locks import locked
from samerun.host.private_files import create_private
from samerun.host.terminal import is_terminal
from samerun.host.user_folders import data_folder
from samerun.signers.key_text import PRIVATE_MARK, read_key_text
from samerun.store.atomic import writing_to

PASSPHRASE_VARIABLE = "SAMERUN_KEY_PASSPHRASE"

_SUPPORTED = (
    "A key file must be Ed25519 or ECDSA P-256; samerun keygen makes one. For an RSA key or a "
    "security key, add it to ssh-agent, and give --key its .pub file."
)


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
        for target, content in ((path, private), (_public_path(path), key.public.pem.encode())):
            with (
                writing_to(target),
                create_private(path) if target == path else open(target, "xb") as stream,
            ):
                written.append(target)
                stream.write(content)
    except BaseException as error:
        for half in written:
            half.unlink()
        if isinstance(error, FileExistsError):
            problem = f"{target} exists, and samerun never overwrites a key."
            raise SamerunError(problem, "Choose another name, or move that file away.") from None
        raise
    return key


def load_key(path: Path | None) -> SigningKey | SshKey:
    """Load what `--key` names: a private key, or the public half of a key in ssh-agent.

    None stands for the personal key, which is made on first use.
    """
    if path is None:
        return _personal_key()
    text = read_key_text(path)
    if PRIVATE_MARK in text:
        return _signing_key(path, text)
    key = _parse_public(path, text)
    if "-----BEGIN" in text:
        raise SamerunError(
            f"{path} is a public key, which cannot sign.",
            "Give --key the private key: usually the same name without .pub.",
        )
    return key


def load_public_half(path: Path) -> PublicKey:
    """Return the public key in the file, or the public half of the private key in it."""
    text = read_key_text(path)
    if PRIVATE_MARK in text:
        return _signing_key(path, text).public
    key = _parse_public(path, text)
    if not key.as_key_file:
        raise SamerunError(
            f"{path} holds the {key}, which has no PEM form here.",
            "Give --trust the file as it is.",
        )
    return key.as_key_file


def personal_key_path() -> Path:
    """Return the path of the personal key, which signs when the user gives no `--key`."""
    return data_folder() / "personal.key"


def _personal_key() -> SigningKey:
    path = personal_key_path()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            generate_key(path)
        key = _signing_key(path, read_key_text(path))
        if key.public_path is None:
            _public_path(path).write_bytes(key.public.pem.encode())
    return SigningKey(key.material, _public_path(path), key.encrypted)


def _public_path(path: Path) -> Path:
    return Path(f"{path}.pub")


def _parse_public(path: Path, text: str) -> SshKey:
    try:
        listed = parse_key_list(text, str(path), path.name, datetime.now(UTC)).keys
    except Malformed as error:
        raise SamerunError(
            f"{path}: {error}.", "Give another key; samerun keygen makes one."
        ) from None
    if len(listed) > 1:
        raise SamerunError(f"{path} holds several keys.", "Give a file with only one.")
    assert isinstance(listed[0].key, SshKey)
    return listed[0].key


def _signing_key(path: Path, text: str) -> SigningKey:
    data = f"{text.strip()}\n".encode()
    is_ssh = b"BEGIN OPENSSH" in data
    load = serialization.load_ssh_private_key if is_ssh else serialization.load_pem_private_key
    passphrase = None
    try:
        try:
            key = load(data, None)
        except TypeError:
            passphrase = _passphrase(path)
            key = load(data, passphrase)
        supported(key.public_key())
    except Malformed as error:
        raise SamerunError(f"{path}: {error}.", _SUPPORTED) from None
    except (ValueError, TypeError, UnsupportedAlgorithm, NotImplementedError):
        if passphrase is None:
            raise SamerunError(
                f"{path} is not a key that samerun can read itself.", _SUPPORTED
            ) from None
        raise SamerunError(
            f"The passphrase does not open {path}.", f"Try again, or check {PASSPHRASE_VARIABLE}."
        ) from None
    assert isinstance(key, Private)
    encrypted = b"" if passphrase is None else data
    public_path = _public_path(path)
    return SigningKey(key, public_path if public_path.is_file() else None, encrypted)


def _passphrase(path: Path) -> bytes:
    if given := os.environ.get(PASSPHRASE_VARIABLE):
        return os.fsencode(given)
    if not is_terminal(sys.stdin):
        raise SamerunError(
            f"{path} needs a passphrase, and there is no terminal to ask on.",
            f"Set {PASSPHRASE_VARIABLE}. For a key in ssh-agent, give --key its .pub file.",
        )
    try:
        return getpass.getpass(printable(f"Passphrase for {path}: ")).encode()
    except UnicodeDecodeError as typed:  # in UTF-8 mode, getpass ignores the terminal's encoding
        return typed.object.removesuffix(b"\n").decode(locale.getencoding(), "replace").encode()
