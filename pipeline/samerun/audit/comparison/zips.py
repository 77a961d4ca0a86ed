"""Read the entries of a wheel or a zipped sdist, as strictly as those of a bundle."""

import re
import stat
from collections.abc import Iterator
from typing import BinaryIO

from samerun.audit.comparison import limits
from samerun.audit.comparison.members import Item
from samerun.errors import Malformed
from samerun.verify import strictzip

_IN_EVERY_SIGNATURE = re.compile(b"[\x01-\x08]")  # of a ZIP record


def zip_items(stream: BinaryIO) -> Iterator[Item]:
    """Yield each entry. Its bytes are unpacked and checked only if they are read."""
    entries, directory = _read_directory(stream)
    unpacked_bytes = sum(entry.size for entry in entries)
    limits.check_totals(len(entries), unpacked_bytes)
    limits.check_ratio(unpacked_bytes, directory)
    comments = [strictzip.read_comment(stream) or b"", *(entry.comment for entry in entries)]
    if any(map(_IN_EVERY_SIGNATURE.search, comments)):
        raise Malformed("a comment in it is not text, and could hold another archive")

    for entry in strictzip.locate_data(stream, entries, directory):
        if not entry.has_plain_name:
            raise Malformed(f"installers read the name {entry.raw_name!r} in different ways")
        chunks = _named_chunks(stream, entry)
        if entry.name.endswith("/"):
            yield Item(entry.name[:-1], "folder", entry.mode, chunks)
        elif entry.mode & 0o111 and not stat.S_ISREG(entry.mode):
            raise Malformed(f"only some installers make {entry.name!r} executable")
        else:
            yield Item(entry.name, "file", entry.mode, chunks)


def _read_directory(stream: BinaryIO) -> tuple[list[strictzip.Entry], int]:
    if stream.read(2) != b"PK":
        raise Malformed("it does not start like a ZIP file")
    most = strictzip.Limits(limits.MAX_ENTRIES, limits.MAX_LISTING_BYTES, limits.MAX_NAME_BYTES)
    try:
        return strictzip.read_directory(stream, most)
    except strictzip.TooLarge as error:
        raise limits.PastLimits(str(error)) from None


def _named_chunks(stream: BinaryIO, entry: strictzip.Entry) -> Iterator[bytes]:
    try:
        yield from strictzip.entry_chunks(stream, entry)
    except Malformed as fault:
        raise Malformed(f"{entry.name!r}: {fault}") from None
