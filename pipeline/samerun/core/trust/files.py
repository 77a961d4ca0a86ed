"""Read a bundle's files: unchecked through `Bundle`, or checked by hash through `PinnedFiles`."""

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
INCONSISTENT = "The signed files do not agree. Do not rely on this bundle, and tell its signer."


class Bundle(Protocol):
    """An opened ZIP file or folder whose contents are not verified yet.

    File names are in Unicode NFC, and relative to the top folder.
    """

    @property
    def label(self) -> str:
        """The bundle's name in messages."""

    @property
    def sizes(self) -> Mapping[str, int]: ...

    @property
    def outside(self) -> Sequence[str]:
        """The names of clutter files, such as `.DS_Store`, that lie beside the top folder."""

    def chunks(self, name: str) -> Iterator[bytes]:
        """Read a file in chunks, yielding no more bytes than `sizes` gives for it."""


def refusal(bundle: Bundle, path: str, cause: str, next_step: str = INCONSISTENT) -> Refused:
    """Build the error that refuses a bundle because of the file at `path`."""
    return Refused(printable(f"{bundle.label}: {path}: {cause}."), next_step)


class Damaged(Refused):
    """The refusal of the bundle `label`, because this copy is not what was signed."""

    def __init__(self, problem: str, next_step: str, label: str = "") -> None:
        super().__init__(problem, next_step)
        self.label = label


def damaged(bundle: Bundle, path: str, cause: str) -> Damaged:
    """Like `refusal`, for a file that was changed or lost after the bundle was signed."""
    return Damaged(refusal(bundle, path, cause).problem, DAMAGED, bundle.label)


def read_document(bundle: Bundle, path: str) -> bytes:
    """Read a whole file without checking its hash. Raises Refused if it is missing or too large."""
    size = bundle.sizes.get(nfc(path))
    if size is None:
        raise damaged(bundle, path, "it is missing")
    if size > MAX_DOCUMENT_BYTES:
        raise damaged(bundle, path, f"it is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
    return b"".join(bundle.chunks(nfc(path)))


def hash_file(bundle: Bundle, path: str) -> str:
    """Compute a file's SHA-256 without holding the file in memory."""
    digest = hashlib.sha256()
    for chunk in bundle.chunks(nfc(path)):
        digest.update(chunk)
    return digest.hexdigest()


class PinnedFiles:
    """A reader of a bundle's files that checks each read against the hashes in SHA256SUMS.

    A file that changes after it was first checked is therefore still refused. `accounted` records
    which files were asked for, so that the verifier can refuse a file that nothing refers to.
    """

    def __init__(self, bundle: Bundle, sums: Mapping[str, str]) -> None:
        self.bundle = bundle
        self.sums = sums
        self.accounted: dict[str, str] = {}

    def account_for(self, path: str) -> str:
        """Mark a file as belonging in the bundle, and return its SHA-256 from SHA256SUMS.

        Raises Refused if the file is not listed there.
        """
        if path not in self.sums:
            raise self.refusal(path, "it is missing, though the bundle's other files require it")
        self.accounted[path] = self.sums[path]
        return self.sums[path]

    def expect(self, path: str, sha256: str, says: str) -> None:
        """Refuse the bundle unless the file has the hash `sha256`.

        `says` names the document that gives this hash, for the error message.
        """
        if self.account_for(path) != as_sha256(sha256):
            raise self.refusal(path, f"its SHA-256 is not the one in {says}")

    def size(self, path: str) -> int:
        return self.bundle.sizes[nfc(path)]

    def chunks(self, path: str) -> Iterator[bytes]:
        """Read a file in chunks. Its hash is checked at the end, so trust no chunk before that."""
        expected, digest = self.account_for(path), hashlib.sha256()
        for chunk in self.bundle.chunks(nfc(path)):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != expected:
            raise self.changed(path)

    def read(self, path: str) -> bytes:
        """Read a whole file, and check its hash."""
        expected = self.account_for(path)
        data = read_document(self.bundle, path)
        if sha256_of(data) != expected:
            raise self.changed(path)
        return data

    def text(self, path: str, most_bytes: int) -> str | None:
        """Read a file as text. Returns None if it is over `most_bytes` or holds a NUL byte."""
        if self.size(path) > most_bytes:
            return None
        data = self.read(path)
        return None if b"\0" in data else data.decode(errors="backslashreplace")

    def parse(self, model: type[M], path: str) -> M:
        """Read a JSON file as `model`. Raises Refused if it is malformed."""
        with self.blaming(path):
            return parse(model, self.read(path))

    @contextmanager
    def blaming(self, path: str) -> Iterator[None]:
        """Turn a Malformed error inside the block into a refusal that names `path`."""
        try:
            yield
        except NewerFormat as error:
            raise self.refusal(path, str(error), "Upgrade samerun.") from None
        except Malformed as error:
            raise self.refusal(path, str(error)) from None

    def refusal(self, path: str, cause: str, next_step: str = INCONSISTENT) -> Refused:
        """Build the error for a signed file that disagrees with the rest of the bundle."""
        return refusal(self.bundle, path, cause, next_step)

    def changed(self, path: str) -> Refused:
        """Build the error for a file whose hash is not the one in SHA256SUMS."""
        cause = f"it was changed: its SHA-256 is not the one in {SUMS}"
        return damaged(self.bundle, path, cause)
