"""Unpack one gzip, bzip2 or xz stream, and refuse a file that holds anything more.

The standard library's readers go on into a second stream, where other tools stop.
"""

from __future__ import annotations

import zlib
from collections.abc import Generator, Iterator
from typing import BinaryIO

from samerun.audit.comparison import limits
from samerun.audit.comparison.members import CHUNK
from samerun.errors import Malformed

_CUT_SHORT = "it was cut short"
_DAMAGED = "its packed data is damaged, or not of the kind that its name says"


def unpacked_chunks(stream: BinaryIO, name: str) -> Iterator[bytes]:
    """Yield the unpacked bytes of the file called `name`, in pieces of a bounded size."""
    if name.endswith((".gz", ".tgz")):
        rest = yield from _gzip_chunks(stream)
    else:
        rest = yield from _bzip2_or_xz_chunks(stream, name)
    rest += stream.read(CHUNK)
    if rest.strip(b"\0") or stream.read(1):
        raise Malformed("a second stream or other bytes follow its packed data")


def _gzip_chunks(stream: BinaryIO) -> Generator[bytes, None, bytes]:
    decoder = zlib.decompressobj(16 + zlib.MAX_WBITS)
    while not decoder.eof:
        packed = decoder.unconsumed_tail or stream.read(CHUNK)
        try:
            chunk = decoder.decompress(packed, CHUNK)
        except zlib.error:
            raise Malformed(_DAMAGED) from None
        if not packed and not chunk:
            raise Malformed(_CUT_SHORT)
        yield chunk
    return decoder.unused_data


def _bzip2_or_xz_chunks(stream: BinaryIO, name: str) -> Generator[bytes, None, bytes]:
    # A Python can be built without these modules, and few sdists need them.
    import bz2  # noqa: PLC0415
    import lzma  # noqa: PLC0415

    decoder: bz2.BZ2Decompressor | lzma.LZMADecompressor = bz2.BZ2Decompressor()
    if name.endswith(".xz"):
        decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ, limits.MAX_DECODER_BYTES)
    while not decoder.eof:
        packed = b""
        if decoder.needs_input and not (packed := stream.read(CHUNK)):
            raise Malformed(_CUT_SHORT)
        try:
            chunk = decoder.decompress(packed, CHUNK)
        except (OSError, lzma.LZMAError) as error:
            if "memory" in str(error).lower():  # lzma has one class for all errors
                raise limits.PastLimits("it needs too much memory to unpack") from None
            raise Malformed(_DAMAGED) from None
        yield chunk
    return decoder.unused_data
