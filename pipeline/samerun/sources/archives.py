"""Read wheels, sdists and samerun's own tars of Git commits into trees."""

import gzip
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED

from samerun.core.formats.locks import Package
from samerun.errors import SamerunError
from samerun.sources.shape import check_size, check_tree
from samerun.store.tree import File, Link, Spool, Tree, found_in, read_chunks

_NEXT_STEP = "samerun cannot use this archive. Choose another release."
_ZIP_ENDINGS = (".whl", ".zip")
_UNREADABLE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError)


def unpack_archive(name: str, archive: File, scratch: Path) -> Tree:
    """Return the files of a ZIP, such as a wheel, or of a tar. `name` is its file name.

    `archive` must be the whole of its holder, as a cache entry is.
    """
    read = _read_zip if name.endswith(_ZIP_ENDINGS) else _read_tar
    try:
        with open(archive.holder, "rb") as stream, Spool(scratch) as spool:
            tree = read(name, stream, spool)
    except _UNREADABLE as error:
        raise SamerunError(f"{name} cannot be unpacked: {error}.", _NEXT_STEP) from None
    check_tree(name, tree, _NEXT_STEP)
    return tree


def unpack_package(package: Package, archive: File, scratch: Path) -> Tree:
    """Return a wheel's files, or those of an sdist or a commit's tar from its single top folder."""
    unpack = unpack_archive if package.is_wheel else unpack_sdist
    return unpack(package.file, archive, scratch)


def unpack_sdist(name: str, archive: File, scratch: Path) -> Tree:
    """Return the files below the archive's single top folder."""
    tree = unpack_archive(name, archive, scratch)
    tops = {path.partition("/")[0] for path in tree}
    if len(tops) != 1 or tops & tree.keys():
        raise SamerunError(f"{name} does not have exactly one top folder.", _NEXT_STEP)
    tree = found_in(tops.pop(), tree)
    check_tree(name, tree, _NEXT_STEP)
    return tree


def unpacks_within(name: str, archive: File, most_bytes: int) -> bool:
    """Whether an untrusted archive is a deflated ZIP or a .tar.gz with at most `most_bytes`."""
    try:
        if name.endswith(_ZIP_ENDINGS):
            with zipfile.ZipFile(archive.holder) as zipped:
                members = zipped.infolist()
            # Only these methods are read in bounded steps.
            usual = {each.compress_type for each in members} <= {ZIP_STORED, ZIP_DEFLATED}
            return usual and sum(each.file_size for each in members) <= most_bytes
        with gzip.open(archive.holder) as stream:
            # The whole stream is measured first, since tarfile loads headers of any length.
            if stream.seek(most_bytes + 1) > most_bytes:
                return False
            stream.seek(0)
            with tarfile.open(fileobj=stream, mode="r|", encoding="utf-8") as tar:
                return sum(abs(each.size) for each in tar) <= most_bytes
    except (*_UNREADABLE, OSError, ValueError):
        return False


def _read_zip(name: str, stream: IO[bytes], spool: Spool) -> Tree:
    tree: Tree = {}
    with zipfile.ZipFile(stream) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        check_size(name, len(members), sum(member.file_size for member in members))
        for member in members:
            # Like pip, treat a symbolic link in a ZIP as a plain file.
            mode = member.external_attr >> 16
            with archive.open(member) as content:
                executable = stat.S_ISREG(mode) and bool(mode & 0o111)
                tree[member.filename] = spool.add(read_chunks(content), executable)
    return tree


def _read_tar(name: str, stream: IO[bytes], spool: Spool) -> Tree:
    tree: Tree = {}
    size = 0
    with tarfile.open(fileobj=stream, mode="r|*", encoding="utf-8") as archive:
        for count, member in enumerate(archive):
            size += member.size
            check_size(name, count, size)
            if not member.isdir():
                tree[member.name.removeprefix("./")] = tar_node(name, archive, member, spool, tree)
    return tree


def tar_node(
    name: str, archive: tarfile.TarFile, member: tarfile.TarInfo, spool: Spool, so_far: Tree
) -> File | Link:
    """Turn a tar member into a file or link. A hard link is looked up in the tree `so_far`."""
    if member.issym() and member.linkname:
        return Link(member.linkname)
    if member.islnk() and (twin := so_far.get(member.linkname.removeprefix("./"))):
        return twin
    if member.isfile() and (content := archive.extractfile(member)):
        return spool.add(read_chunks(content), bool(member.mode & 0o100))
    raise SamerunError(f"{name}: {member.name} is not a plain file or a valid link.", _NEXT_STEP)
