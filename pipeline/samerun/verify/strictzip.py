"""Read an untrusted ZIP file, and refuse one that different tools could unpack differently.

The standard `zipfile` is not enough. It loads a central directory of any size before limits can be
checked, does not compare local headers with central ones, and ignores bytes between entries.
Section numbers refer to the ZIP specification, PKWARE's APPNOTE.TXT.

An audit's cells run this file too, so it needs only `errors.py` and Python 3.9's standard library.
"""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator
from stat import S_IFDIR, S_IFMT, S_IFREG
from typing import BinaryIO, NamedTuple

from samerun.errors import Malformed

_END = struct.Struct("<4sIHHIIH")  # 4.3.16
_END64 = struct.Struct("<4sQ4xQQQQQ")  # 4.3.14
_LOCATOR64 = struct.Struct("<4sIQI")  # 4.3.15
_CENTRAL = struct.Struct("<4s4xHH4xIIIHHH4xII")  # 4.3.12
_LOCAL = struct.Struct("<4s2xHH4xIIIHH")  # 4.3.7

_STORED, _DEFLATED = 0, 8
_ENCRYPTED, _HAS_DESCRIPTOR, _UTF8 = 0x41, 0x08, 0x800
_ZIP64_FIELD, _UNICODE_PATH_FIELD = 0x0001, 0x7075
_IN_ZIP64 = 0xFFFFFFFF
_CHUNK = 2**18


class Limits(NamedTuple):
    """The most that a central directory may hold."""

    entries: int
    directory_bytes: int
    name_bytes: int


class TooLarge(Malformed):
    """An error for a ZIP file that is past the caller's `Limits`."""


class Entry(NamedTuple):
    """One file or folder in a ZIP, as the central directory describes it."""

    name: str  # ends in a slash for a folder
    flags: int
    method: int
    crc: int
    packed: int  # the compressed size
    size: int
    offset: int  # of the local header, or of the data in an entry that `locate_data` returned
    mode: int  # as on Unix, or 0
    raw_name: bytes
    comment: bytes

    @property
    def has_plain_name(self) -> bool:
        """Whether every tool decodes the name as `name`."""
        is_declared = self.raw_name.isascii() or bool(self.flags & _UTF8)
        return is_declared and self.raw_name == self.name.encode()


def read_directory(stream: BinaryIO, limits: Limits) -> tuple[list[Entry], int]:
    """Return the entries of the central directory, and the offset at which it starts."""
    count, start, length = _find_directory(stream)
    if count > limits.entries:
        raise TooLarge(f"it has more than {limits.entries:,} entries")
    if length > limits.directory_bytes:
        raise TooLarge(f"its list of entries is larger than {limits.directory_bytes >> 20} MiB")
    stream.seek(start)
    entries = [_read_central(stream, limits) for _ in range(count)]
    if stream.tell() != start + length:
        raise Malformed("its list of entries is not as long as it says")
    return entries, start


def locate_data(stream: BinaryIO, entries: list[Entry], directory: int) -> list[Entry]:
    """Check the entries' local headers, and return the entries with the offsets of their data.

    The entries must exactly fill the file up to the offset `directory`. That way none overlaps
    another, and there is no gap in which an unlisted entry could hide.
    """
    ordered = sorted(entries, key=lambda entry: entry.offset)
    starts = [*(entry.offset for entry in ordered), directory]
    if starts[0] != 0 or max(starts) != directory:
        raise Malformed("it holds bytes that belong to no entry")
    return [_read_local(stream, *pair) for pair in zip(ordered, starts[1:])]


def entry_chunks(stream: BinaryIO, entry: Entry) -> Iterator[bytes]:
    """Yield the unpacked bytes of an entry from `locate_data`, never more than `entry.size`.

    The size and CRC are checked after the last chunk.
    """
    chunks = _packed_chunks(stream, entry)
    size, crc = 0, 0
    for chunk in _inflate(chunks) if entry.method == _DEFLATED else chunks:
        size += len(chunk)
        if size > entry.size:
            raise Malformed("it unpacks to more than its header says")
        crc = zlib.crc32(chunk, crc)
        yield chunk
    if (size, crc) != (entry.size, entry.crc):
        raise Malformed("it was changed: its size or checksum is not the one in its header")


def read_comment(stream: BinaryIO) -> bytes | None:
    """Return the archive's comment, or None if no tool would take the file for a ZIP."""
    _, tail, at = _find_end(stream)
    return None if at < 0 else tail[at + _END.size :]


def _find_end(stream: BinaryIO) -> tuple[int, bytes, int]:
    """Return the offset and bytes of the file's tail, and the end record's place in it, or -1."""
    size = stream.seek(0, io.SEEK_END)
    tail_start = stream.seek(max(0, size - _END.size - 0xFFFF))
    tail = stream.read()
    return tail_start, tail, tail.rfind(b"PK\5\6")


def _find_directory(stream: BinaryIO) -> tuple[int, int, int]:
    """Read the end records, and return the directory's entry count, offset and length."""
    tail_start, tail, at = _find_end(stream)
    stream.seek(0)
    if stream.read(2) == b"\x1f\x8b":
        raise Malformed("it is a gzip file and not a ZIP file. If it holds the bundle, unpack it")
    if at < 0 or len(tail) - at < _END.size:
        raise Malformed("it is not a ZIP file, or it was cut short")
    _, disk, count_here, count, length, start, comment = _END.unpack_from(tail, at)
    if at + _END.size + comment != len(tail):
        raise Malformed("it was cut short, or has bytes after its end")

    end = tail_start + at
    stream.seek(max(0, end - _LOCATOR64.size))
    mark, end64_disk, end64, disks = _LOCATOR64.unpack(_take(stream, _LOCATOR64.size))
    if mark == b"PK\6\7":
        end -= _LOCATOR64.size + _END64.size
        if end64 != end or end64_disk or disks > 1:
            raise Malformed("its ZIP64 end record is out of place")
        stream.seek(end)
        mark, record_length, *wide = _END64.unpack(_take(stream, _END64.size))
        narrow = (disk, count_here, count, length, start)
        blanks = (_IN_ZIP64, 0xFFFF, 0xFFFF, _IN_ZIP64, _IN_ZIP64)
        agree = all(n in (w, blank) for n, w, blank in zip(narrow, wide, blanks))
        if mark != b"PK\6\6" or record_length != _END64.size - 12 or not agree:
            raise Malformed("its two end records disagree")
        disk, count_here, count, length, start = wide
    if disk or count_here != count:
        raise Malformed("it is one part of a split ZIP")
    if start + length != end:
        raise Malformed("its list of entries is not where it says")
    return count, start, length


def _read_central(stream: BinaryIO, limits: Limits) -> Entry:
    mark, flags, method, crc, packed, size, name_length, extra_length, comment, mode, offset = (
        _CENTRAL.unpack(_take(stream, _CENTRAL.size))
    )
    if mark != b"PK\1\2":
        raise Malformed("its list of entries is damaged")
    if name_length > limits.name_bytes:
        raise TooLarge(f"it holds a name that is longer than {limits.name_bytes} bytes")
    rest = _take(stream, name_length + extra_length + comment)
    fields = _extra_fields(rest[name_length : name_length + extra_length])
    name = _name(rest[:name_length], flags, fields)
    size, packed, offset = _widened((size, packed, offset), fields)
    is_folder = name.endswith("/")
    if S_IFMT(mode >> 16) not in (0, S_IFDIR if is_folder else S_IFREG):
        raise Malformed(f"{name!r} is a link or another special file")
    if flags & _ENCRYPTED or method not in (_STORED, _DEFLATED):
        raise Malformed(f"{name!r} is encrypted, or packed with another method than Deflate")
    if is_folder and size:
        raise Malformed(f"{name!r} is a folder with content")
    raw_name, remark = rest[:name_length], rest[name_length + extra_length :]
    return Entry(name, flags, method, crc, packed, size, offset, mode >> 16, raw_name, remark)


def _read_local(stream: BinaryIO, entry: Entry, end: int) -> Entry:
    """Check that the local header agrees with `entry`, and that the entry stops at offset `end`."""
    stream.seek(entry.offset)
    mark, flags, method, crc, packed, size, name_length, extra_length = _LOCAL.unpack(
        _take(stream, _LOCAL.size)
    )
    rest = _take(stream, name_length + extra_length)
    fields = _extra_fields(rest[name_length:])
    name = _name(rest[:name_length], flags, fields)
    local = (crc, *_widened((size, packed), fields))
    central = (entry.crc, entry.size, entry.packed)
    if flags & _HAS_DESCRIPTOR:  # A writer that cannot seek leaves these blank (4.4.4).
        local = tuple(ours or theirs for ours, theirs in zip(local, central))
    if (mark, name, flags, method) != (b"PK\3\4", *entry[:3]) or local != central:
        raise Malformed(f"the local and central headers of {entry.name!r} disagree")

    start = entry.offset + _LOCAL.size + len(rest)
    gap = end - start - entry.packed
    if flags & _HAS_DESCRIPTOR and gap in (12, 16, 20, 24):  # 4.3.9
        stream.seek(end - gap)
        mark, *described = struct.unpack(
            f"<{(gap - 4) % 8}sI{'II' if gap < 20 else 'QQ'}", _take(stream, gap)
        )
        if mark not in (b"", b"PK\7\x08") or described != [entry.crc, entry.packed, entry.size]:
            raise Malformed(f"the local and central headers of {entry.name!r} disagree")
    elif gap or flags & _HAS_DESCRIPTOR:
        raise Malformed(f"{entry.name!r} overlaps the next entry, or stray bytes follow it")
    return entry._replace(offset=start)


def _extra_fields(extra: bytes) -> dict[int, bytes]:
    fields: dict[int, bytes] = {}
    at = 0
    while at + 4 <= len(extra):
        kind, length = struct.unpack_from("<HH", extra, at)
        at += 4 + length
        if at > len(extra) or (kind and kind in fields):
            raise Malformed("an entry's extra fields are damaged")
        fields[kind] = extra[at - length : at]
    return fields


def _name(raw: bytes, flags: int, fields: dict[int, bytes]) -> str:
    # macOS writes UTF-8 without the flag; Windows writes code page 437, as the standard says.
    try:
        name = raw.decode()
    except UnicodeDecodeError:
        if flags & _UTF8:
            raise Malformed(f"the name {raw!r} is not UTF-8") from None
        name = raw.decode("cp437")
    if _UNICODE_PATH_FIELD in fields and fields[_UNICODE_PATH_FIELD][5:] != name.encode():
        raise Malformed(f"{name!r} has a second name in its header")
    return name.replace("\\", "/")  # as Windows PowerShell writes folders


def _widened(values: tuple[int, ...], fields: dict[int, bytes]) -> tuple[int, ...]:
    """Replace each placeholder in `values` with its 64-bit value from the ZIP64 field (4.5.3)."""
    if _IN_ZIP64 not in values:
        return values
    field = io.BytesIO(fields.get(_ZIP64_FIELD, b""))
    return tuple(
        int.from_bytes(_take(field, 8), "little") if value == _IN_ZIP64 else value
        for value in values
    )


def _packed_chunks(stream: BinaryIO, entry: Entry) -> Iterator[bytes]:
    end = entry.offset + entry.packed
    for at in range(entry.offset, end, _CHUNK):
        stream.seek(at)
        yield _take(stream, min(_CHUNK, end - at))


def _inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for chunk in chunks:
            while piece := inflater.decompress(chunk, _CHUNK):
                yield piece
                if inflater.eof:
                    break
                chunk = inflater.unconsumed_tail
            if inflater.unused_data:
                raise Malformed("stray bytes follow its packed data")
    except zlib.error:
        raise Malformed("it was changed: its packed data is damaged") from None
    if not inflater.eof:
        raise Malformed("it was changed: its packed data ends early")


def _take(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) != size:
        raise Malformed("a header or an entry was cut short")
    return data
