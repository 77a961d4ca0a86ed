"""The smallest image that shows whether an engine can run programs of a platform.

It holds one Linux program, which prints `GREETING`. It needs no download, and no C library.
"""

import struct
from typing import Any

from samerun.core.formats.document import Platform
from samerun.core.formats.locks import ImageSpec, Recipe
from samerun.core.formats.verdict import Limits
from samerun.image.oci import Image
from samerun.store.cache import Cache
from samerun.store.layers import cached_layer
from samerun.store.tree import Spool, Tree

PROGRAM = "greet"
GREETING = b"here"
LIMITS = Limits(seconds=60, memory_mib=256, disk_mib=1, log_mib=1, processes=64)

# By platform: ELF's number for the processor, and code for write(1, GREETING, 4) and exit(0).
# The greeting follows the code.
_CODE: dict[Platform, tuple[int, list[str]]] = {
    "linux-64": (
        62,
        [
            "b801000000",  # mov eax, 1
            "bf01000000",  # mov edi, 1
            "488d3510000000",  # lea rsi, [rip + 16]
            "ba04000000",  # mov edx, 4
            "0f05",  # syscall
            "b83c000000",  # mov eax, 60
            "31ff",  # xor edi, edi
            "0f05",  # syscall
        ],
    ),
    "linux-aarch64": (
        183,
        [
            "200080d2",  # mov x0, 1
            "e1000010",  # adr x1, . + 28
            "820080d2",  # mov x2, 4
            "080880d2",  # mov x8, 64
            "010000d4",  # svc 0
            "000080d2",  # mov x0, 0
            "a80b80d2",  # mov x8, 93
            "010000d4",  # svc 0
        ],
    ),
}
_FILE_HEADER = struct.Struct("<16sHHIQQQIHHH6x")
_SEGMENT_HEADER = struct.Struct("<IIQQQQQQ")
_MAGIC = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
_EXECUTABLE, _VERSION, _LOADED, _READ_AND_RUN = 2, 1, 1, 5
_ADDRESS, _PAGE = 0x400000, 0x10000


def greeter_program(platform: Platform) -> bytes:
    """The program, as a static ELF file with one segment."""
    processor, instructions = _CODE[platform]
    body = bytes.fromhex("".join(instructions)) + GREETING
    headers = _FILE_HEADER.size + _SEGMENT_HEADER.size
    size = headers + len(body)
    kind = (_MAGIC, _EXECUTABLE, processor, _VERSION)
    places = (_ADDRESS + headers, _FILE_HEADER.size, 0)  # of the code, the segments, the sections
    file = _FILE_HEADER.pack(*kind, *places, 0, _FILE_HEADER.size, _SEGMENT_HEADER.size, 1)
    segment = _SEGMENT_HEADER.pack(_LOADED, _READ_AND_RUN, 0, _ADDRESS, _ADDRESS, size, size, _PAGE)
    return file + segment + body


def greeter_image(cache: Cache, platform: Platform) -> Image:
    program = greeter_program(platform)

    def files() -> Tree:
        with Spool(cache.scratch) as spool:
            return {PROGRAM: spool.add(program, executable=True)}

    # Of a spec, only these fields reach an engine.
    recipe: dict[str, Any] = {"environment": {}}
    fields: dict[str, Any] = {"python": PROGRAM, "platform": platform}
    spec = ImageSpec.model_construct(recipe=Recipe.model_construct(**recipe), **fields)
    return Image(spec, {PROGRAM: cached_layer(cache, [PROGRAM, program.hex()], files)})
