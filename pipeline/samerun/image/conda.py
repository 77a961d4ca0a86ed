"""Unpack a conda package into a tree, as conda would install it but without running its scripts."""

import io
import json
import re
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from samerun.core.formats.locks import Package
from samerun.errors import SamerunError
from samerun.sources.archives import tar_node
from samerun.sources.shape import check_size
from samerun.store.layers import FILE_TIME
from samerun.store.tree import CHUNK, File, Spool, Tree

_UNUSABLE = (zipfile.BadZipFile, tarfile.TarError, LookupError, ValueError, EOFError)


def unpack_conda(
    package: Package,
    archive: File,
    prefix: str,
    scratch: Path,
    wanted: Callable[[str], bool] = lambda path: True,
) -> Tree:
    """The package's files for which `wanted` is true, by path from the install prefix.

    Where a file contains the path that the package was built in, `prefix` replaces that path.
    """
    tree: Tree = {}
    size = 0
    try:
        placeholders = _placeholders(package, archive)
        with Spool(scratch) as spool:
            for count, (tar, member) in enumerate(_members(package, archive, "pkg")):
                size += member.size
                check_size(package.file, count, size)
                path = member.name
                if member.isdir() or path.startswith("info/") or not wanted(path):
                    continue
                is_edited = member.isfile() and (path in placeholders or path.endswith(".pyc"))
                if not (is_edited and (content := tar.extractfile(member))):
                    tree[path] = tar_node(package.file, tar, member, spool, tree)
                elif path in placeholders:
                    relocated = _relocate(content.read(), prefix.encode(), *placeholders[path])
                    tree[path] = spool.add(relocated, bool(member.mode & 0o100))
                else:
                    tree[path] = spool.add(_retimed(content.read()))
    except (*_UNUSABLE, _zstd().ZstdError) as error:
        raise SamerunError(
            f"{package.file} is not a usable conda package: {error}.",
            "Run `samerun lock --update`.",
        ) from None
    return tree


def _zstd() -> ModuleType:
    """The module for Zstandard. It is slow to import, and most runs unpack nothing."""
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def _members(
    package: Package, archive: File, component: str
) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    # It is slow to import, and most runs find their images in the cache.
    from conda_package_streaming import package_streaming  # noqa: PLC0415

    with open(archive.holder, "rb") as stream:
        if not package.file.endswith(".conda"):
            yield from package_streaming.stream_conda_component(package.file, stream, component)
            return
        name = f"{component}-{package.file.removesuffix('.conda')}.tar.zst"
        # tarfile reads 10 KiB at a time. In large pieces, decompression runs beside other threads.
        with _zstd().ZstdFile(zipfile.ZipFile(stream).open(name)) as tar:
            yield from package_streaming.tar_generator(io.BufferedReader(tar, 4 * CHUNK))


def _placeholders(package: Package, archive: File) -> dict[str, tuple[bytes, bool]]:
    """For each file that holds its build prefix: that prefix, and whether the file is binary."""
    for tar, member in _members(package, archive, "info"):
        if member.name == "info/paths.json" and (content := tar.extractfile(member)):
            entries: list[dict[str, Any]] = json.load(content)["paths"]
            return {
                entry["_path"]: (
                    entry["prefix_placeholder"].encode(),
                    entry.get("file_mode") == "binary",
                )
                for entry in entries
                if entry.get("prefix_placeholder")
            }
    raise ValueError("it has no info/paths.json")


def _retimed(bytecode: bytes) -> bytes:
    """Set the source time in a .pyc header to `FILE_TIME`, which every file in an image has.

    Python would otherwise ignore the bytecode as out of date. A hash-based .pyc (PEP 552) has no
    time, and is left alone.
    """
    if bytecode[4:8] != bytes(4):
        return bytecode
    return bytecode[:8] + FILE_TIME.to_bytes(4, "little") + bytecode[12:]


def _relocate(content: bytes, prefix: bytes, placeholder: bytes, binary: bool) -> bytes:
    if not binary:
        return content.replace(placeholder, prefix)
    # Offsets in a binary must not move, so each C string is padded with NULs to its old length.
    return re.sub(
        re.escape(placeholder) + rb"[^\0]*",
        lambda found: found[0].replace(placeholder, prefix).ljust(len(found[0]), b"\0"),
        content,
    )
