"""A bundle's bytes, first as a stranger handed them over, then as pinned by their hashes."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

from samerun.core.formats.digests import as_sha256, sha256_of
from samerun.core.formats.document import M, Malformed, NewerFormat, parse
from samerun.core.formats.sealing import MAX_DOCUMENT_BYTES, SUMS, nfc
from samerun.core.text import printable
from samerun.errors import Refused

DAMAGED = "Do not rely on this copy; get the bundle from its signer again."
INCONSISTENT = "Its signer signed files that do not agree. Do not rely on it, and tell them."


class Bundle(Protocol):
    """Nothing here is authentic. Names are `nfc`, and relative to the top folder."""

    @property
    def label(self) -> str:
        """What messages call the bundle."""

    @property
    def sizes(self) -> Mapping[str, int]: ...

    @property
    def outside(self) -> Sequence[str]:
        """Clutter that lies beside the top folder."""

    def chunks(self, name: str) -> Iterator[bytes]:
        """No more bytes than `sizes` says."""


def refusal(bundle: Bundle, path: str, cause: str, next_step: str = INCONSISTENT) -> Refused:
    return Refused(printable(f"{bundle.label}: {path}: {cause}."), next_step)


def read_document(bundle: Bundle, path: str) -> bytes:
    """A file that is small enough to hold in memory."""
    size = bundle.sizes.get(nfc(path))
    if size is None:
        raise refusal(bundle, path, "it is missing", DAMAGED)
    if size > MAX_DOCUMENT_BYTES:
        raise refusal(bundle, path, f"it is larger than {MAX_DOCUMENT_BYTES >> 20} MiB", DAMAGED)
    return b"".join(bundle.chunks(nfc(path)))


def hash_file(bundle: Bundle, path: str) -> str:
    digest = hashlib.sha256()
    for chunk in bundle.chunks(nfc(path)):
        digest.update(chunk)
    return digest.hexdigest()


class PinnedFiles:
    """Every read is hashed, so a file that changes after it was checked is still refused.

    It also remembers which files were asked for: one that nothing accounts for is a flaw.
    """

    def __init__(self, bundle: Bundle, sums: Mapping[str, str]) -> None:
        self.bundle = bundle
        self.sums = sums
        self.accounted: dict[str, str] = {}

    def account_for(self, path: str) -> str:
        """Returns the file's SHA-256."""
        if path not in self.sums:
            raise self.refusal(path, "it is missing, though the other files call for it")
        self.accounted[path] = self.sums[path]
        return self.sums[path]

    def expect(self, path: str, sha256: str, says: str) -> None:
        if self.account_for(path) != as_sha256(sha256):
            raise self.refusal(path, f"it is not the file that {says} names")

    def size(self, path: str) -> int:
        return self.bundle.sizes[nfc(path)]

    def chunks(self, path: str) -> Iterator[bytes]:
        """The hash is checked after the last chunk: use none of them before that."""
        expected, digest = self.account_for(path), hashlib.sha256()
        for chunk in self.bundle.chunks(nfc(path)):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != expected:
            raise self.changed(path)

    def read(self, path: str) -> bytes:
        expected = self.account_for(path)
        data = read_document(self.bundle, path)
        if sha256_of(data) != expected:
            raise self.changed(path)
        return data

    def text(self, path: str, most_bytes: int) -> str | None:
        """The file's text, unless it is larger than that or no text at all."""
        if self.size(path) > most_bytes:
            return None
        data = self.read(path)
        return None if b"\0" in data else data.decode(errors="backslashreplace")

    def parse(self, model: type[M], path: str) -> M:
        with self.blaming(path):
            return parse(model, self.read(path))

    @contextmanager
    def blaming(self, path: str) -> Iterator[None]:
        try:
            yield
        except NewerFormat as error:
            raise refusal(self.bundle, path, str(error), "Upgrade samerun.") from None
        except Malformed as error:
            raise self.refusal(path, str(error)) from None

    def refusal(self, path: str, cause: str) -> Refused:
        return refusal(self.bundle, path, cause)

    def changed(self, path: str) -> Refused:
        cause = f"it was changed: its SHA-256 is not the one in {SUMS}"
        return refusal(self.bundle, path, cause, DAMAGED)
