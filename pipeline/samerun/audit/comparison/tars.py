"""Read the entries of a tar file, and refuse one that different tools could unpack differently.

The standard `tarfile` only decodes single headers here. Its own loop reads an extended header of
any size, stops quietly at a damaged header, and settles contradictions in its own way.
"""

from __future__ import annotations

import io
import re
import tarfile
from collections.abc import Iterator
from typing import BinaryIO

from samerun.audit.comparison import limits
from samerun.audit.comparison.compression import unpacked_chunks
from samerun.audit.comparison.members import Item
from samerun.errors import Malformed
from samerun.verify import strictzip

_BLOCK = tarfile.BLOCKSIZE
_SIZE, _MAGIC, _PREFIX = slice(124, 136), slice(257, 265), 345
_OCTAL = re.compile(rb" *[0-7]+[ \0]*")
_GNU_KEYS = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_EXTENDED = (tarfile.XHDTYPE, tarfile.XGLTYPE, *_GNU_KEYS)
_PAX_RECORD = re.compile(rb"([1-9][0-9]{0,5}) ([!-<>-~]+)=")
# These PAX fields change no file's name or content.
_IDLE_KEY = re.compile(
    r"[amc]time|[ug]id|[ug]name|comment|hdrcharset|LIBARCHIVE\.(creationtime|xattr\..*)"
    r"|SCHILY\.(dev|ino|nlink|fflags|xattr\..*)"
)


class _Unpacked:
    """The unpacked bytes of a tar file, which can be read once."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = b""
        self._at = 0

    def up_to(self, size: int) -> Iterator[bytes]:
        while size:
            if self._at == len(self._chunk):
                chunk = next(self._chunks, None)
                if chunk is None:
                    return
                self._chunk, self._at = chunk, 0
            piece = self._chunk[self._at : self._at + size]
            self._at += len(piece)
            size -= len(piece)
            yield piece

    def content(self, size: int) -> Iterator[bytes]:
        """Yield an entry's bytes, and pass over the zeros that fill its last block."""
        left = size
        for piece in self.up_to(size):
            left -= len(piece)
            yield piece
        padding = b"".join(self.up_to(-size % _BLOCK))
        if left or len(padding) != -size % _BLOCK:
            raise Malformed("it was cut short")
        if padding.strip(b"\0"):
            raise Malformed("it holds bytes that belong to no entry")


def tar_items(stream: BinaryIO, name: str) -> Iterator[Item]:
    """Yield each entry of the compressed tar file that is called `name`."""
    if strictzip.read_comment(stream) is not None:
        raise Malformed("it ends like a ZIP file, and some releases of pip would unpack it as one")
    packed_bytes = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    data = _Unpacked(unpacked_chunks(stream, name))
    for header in _headers(data, packed_bytes):
        chunks = data.content(header.size)
        yield _item(header, chunks)
        for _ in chunks:
            pass
    _check_end(data)


def _headers(data: _Unpacked, packed_bytes: int) -> Iterator[tarfile.TarInfo]:
    """Yield each entry's header, with its extended headers applied."""
    count = unpacked_bytes = extended_bytes = 0
    fields: dict[str, str] = {}
    kinds: list[bytes] = []  # of the extended headers since the last entry
    while (block := b"".join(data.up_to(_BLOCK))).strip(b"\0"):
        header = _decode(block)
        if header.type in _EXTENDED:
            extended_bytes += header.size
            if header.size > limits.MAX_HEADER_BYTES or extended_bytes > limits.MAX_LISTING_BYTES:
                raise limits.PastLimits("its extended headers are too large")
            if header.type in kinds or (header.type == tarfile.XGLTYPE and kinds):
                raise Malformed("an entry has extended headers that repeat or are out of order")
            kinds.append(header.type)
            _add_fields(fields, header.type, b"".join(data.content(header.size)))
            continue
        count += 1
        unpacked_bytes += header.size
        _apply(fields, header)
        limits.check_totals(count, unpacked_bytes)
        limits.check_ratio(unpacked_bytes, packed_bytes)
        yield header
        fields, kinds = {}, []
    if kinds:
        raise Malformed("it ends with an extended header")


def _decode(block: bytes) -> tarfile.TarInfo:
    try:
        header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        raise Malformed("it is not a tar file, or one of its headers is damaged") from None
    if header.type == tarfile.GNUTYPE_SPARSE:
        raise limits.PastLimits("it holds a sparse file")
    limits.check_totals(0, header.size)
    if not _OCTAL.fullmatch(block[_SIZE]):
        raise Malformed(f"tools read the size of {header.name!r} in different ways")
    # Some tools ignore a prefix or an extended header if the magic is not that of its format.
    is_posix, is_gnu = block[_MAGIC] == tarfile.POSIX_MAGIC, block[_MAGIC] == tarfile.GNU_MAGIC
    if not is_posix and (block[_PREFIX] or (header.type in _EXTENDED and not is_gnu)):
        raise Malformed(f"the header of {header.name!r} mixes two tar formats")
    return header


def _add_fields(fields: dict[str, str], kind: bytes, content: bytes) -> None:
    if kind in _GNU_KEYS:
        records = [(_GNU_KEYS[kind], content.removesuffix(b"\0"))]
    else:
        records = list(_pax_records(content))
    for key, value in records:
        if key.startswith("GNU.sparse."):
            raise limits.PastLimits("it holds a sparse file")
        if _IDLE_KEY.fullmatch(key):
            continue
        if key in fields or key not in ("path", "linkpath", "size") or kind == tarfile.XGLTYPE:
            raise Malformed(f"tools apply its extended field {key[:60]!r} in different ways")
        fields[key] = value.decode(errors="surrogateescape")


def _pax_records(content: bytes) -> Iterator[tuple[str, bytes]]:
    at = 0
    while at < len(content):
        start = _PAX_RECORD.match(content, at)
        if start is None:
            raise Malformed("one of its extended headers is damaged")
        at += int(start[1])
        # Some tools split the records at line ends, and others by their lengths.
        if content.find(b"\n", start.end()) != at - 1:
            raise Malformed("one of its extended headers is damaged")
        yield start[2].decode(), content[start.end() : at - 1]


def _apply(fields: dict[str, str], header: tarfile.TarInfo) -> None:
    header.name = fields.get("path", header.name)
    header.linkname = fields.get("linkpath", header.linkname)
    size = fields.get("size", str(header.size))
    if size != str(header.size):
        if re.fullmatch("[0-9]{1,30}", size):
            limits.check_totals(0, int(size))
        raise Malformed(f"{header.name!r} has two sizes")


def _item(header: tarfile.TarInfo, chunks: Iterator[bytes]) -> Item:
    if header.type in (tarfile.REGTYPE, tarfile.AREGTYPE):
        return Item(header.name, "file", header.mode, chunks)
    if header.size:
        raise Malformed(f"{header.name!r} is not a regular file, but has content")
    if header.isdir():
        return Item(header.name.removesuffix("/"), "folder", header.mode, chunks)
    if header.issym():
        return Item(header.name, "link", header.mode, chunks, header.linkname)
    raise Malformed(f"{header.name!r} is a hard link, a device or another special file")


def _check_end(data: _Unpacked) -> None:
    size = 0
    for piece in data.up_to(limits.MAX_PADDING_BYTES + 1):
        size += len(piece)
        if piece.strip(b"\0"):
            raise Malformed("it has entries or other bytes after its end")
    if size > limits.MAX_PADDING_BYTES:
        raise limits.PastLimits("too many zeros follow its last entry")
