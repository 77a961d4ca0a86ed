"""Build a verifier's `TrustPolicy` from their files, folders and Sigstore identities."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from samerun.core.attest.signers import SigstoreIdentity
from samerun.core.formats.document import Malformed
from samerun.core.trust.key_lists import KeyList, is_pattern, parse_key_list
from samerun.core.trust.policy import SigstoreRoot, TrustPolicy
from samerun.errors import SamerunError
from samerun.signers.key_text import CONFIG_ADVICE, PRIVATE_MARK, read_key_text

MAX_TRUSTED_KEYS = 10_000
MAX_PATTERNS = 100  # each is held against every name

_NOT_MEANT = re.compile(r"revo(ked|cation)|(~|#|\.(bak|old|orig|rej))$", re.IGNORECASE)
_FORMS = (
    "Give --trust a public key, a list of SSH keys, an allowed_signers file, or a folder of these. "
    "Keys in PEM form must be Ed25519 or ECDSA P-256."
)


def load_policy(
    paths: Sequence[Path],
    identities: Sequence[SigstoreIdentity] = (),
    sigstore_config: Path | None = None,
) -> TrustPolicy:
    """Read what the user gave as `--trust`, `--identity`, `--issuer` and `--sigstore-config`."""
    now = datetime.now(UTC)
    lists: list[KeyList] = []
    warnings: list[str] = []
    for path in paths:
        if path.is_dir():
            found, strays = _folder(path, now)
            lists += found
            warnings += strays
        else:
            lists.append(_file(path, now))
    for key_list in lists:
        for why in key_list.left_out:
            warnings.append(f"{key_list.label}, {why}, so it is left out.")
    _check_limits(lists)
    root = None
    if identities:
        if not all(identity and issuer for identity, issuer in identities):
            raise SamerunError(
                "--identity or --issuer is empty.", "Give both, as the signer states them."
            )
        if sigstore_config:
            read_key_text(sigstore_config, CONFIG_ADVICE)
        with needing_sigstore("--identity"):
            root = _LazyRoot(sigstore_config)
    return TrustPolicy(_with_distinct_names(lists), identities, root, warnings)


@contextmanager
def needing_sigstore(option: str) -> Iterator[None]:
    """Raise if the library for `option` is missing, or if the block cannot import it."""
    try:
        if not find_spec("sigstore"):
            raise ImportError
        yield
    except ImportError:
        problem = f"{option} needs the library sigstore."
        raise SamerunError(problem, "Install it: pip install 'samerun[sigstore]'") from None


@dataclass
class _LazyRoot:
    """A `SigstoreRoot` that loads Sigstore's client only once a Sigstore signature turns up."""

    config: Path | None

    @property
    def is_private(self) -> bool:
        return self.config is not None

    @property
    def update_advice(self) -> str:
        return self._instance.update_advice

    def logged_time(self, message: bytes, signature: bytes, certificate: bytes) -> datetime:
        return self._instance.logged_time(message, signature, certificate)

    @cached_property
    def _instance(self) -> SigstoreRoot:
        with needing_sigstore("--identity"):
            from samerun.signers.sigstore import trusted_instance  # noqa: PLC0415 (an extra)
        return trusted_instance(self.config)


def _with_distinct_names(lists: Sequence[KeyList]) -> list[KeyList]:
    """The lists, with the whole path as the name of those whose files have the same name."""
    labels: dict[str, set[str]] = {}
    for key_list in lists:
        labels.setdefault(key_list.name, set()).add(key_list.label)
    named = []
    for key_list in lists:
        is_shared = key_list.name and len(labels[key_list.name]) > 1
        named.append(replace(key_list, name=key_list.label) if is_shared else key_list)
    return named


class _NoKeys(SamerunError):
    """The error for a file that is not a list of keys."""


def _file(path: Path, now: datetime) -> KeyList:
    text = read_key_text(
        path, "Give --trust the path of a file. Save a forge's list of keys first."
    )
    if PRIVATE_MARK in text:
        raise SamerunError(
            f"{path} is a private key.",
            f"Keep it secret, and give --trust the public half: usually {path}.pub.",
        )
    try:
        # A pipe's name, such as /dev/fd/63, says nothing about its keys.
        return parse_key_list(text, str(path), path.name if path.is_file() else "", now)
    except Malformed as error:
        raise _NoKeys(f"{path}: {error}.", _FORMS) from None


def _folder(folder: Path, now: datetime) -> tuple[list[KeyList], list[str]]:
    """The lists in a folder, and a warning for each other thing there, such as a README."""
    lists, warnings = [], []
    for path in sorted(child for child in folder.iterdir() if not child.name.startswith(".")):
        try:
            if not path.is_file():
                raise _NoKeys(f"{path}: it is not a file.", _FORMS)
            if _NOT_MEANT.search(path.name):
                raise _NoKeys(f"{path}: it looks like a backup, or a list of revoked keys.", _FORMS)
            lists.append(_file(path, now))
        except _NoKeys as error:
            warnings.append(f"{error.problem} The whole file is left out.")
    if not lists:
        problem = " ".join([f"The folder {folder} holds no key.", *warnings[:3]])
        raise SamerunError(problem, _FORMS)
    return lists, warnings


def _check_limits(lists: Sequence[KeyList]) -> None:
    keys = [listed for key_list in lists for listed in key_list.keys]
    lines = {tuple(listed.principals) for listed in keys}
    patterns = sum(len(line) for line in lines if any(map(is_pattern, line)))
    if len(keys) > MAX_TRUSTED_KEYS or patterns > MAX_PATTERNS:
        raise SamerunError(
            f"--trust names more than {MAX_TRUSTED_KEYS:,} keys or {MAX_PATTERNS} patterns.",
            "Give only the lines of those whose bundles you check.",
        )
