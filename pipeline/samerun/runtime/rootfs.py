"""Unpack layers into folders in the cache, for bubblewrap to mount."""

import marshal
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from samerun.core.formats.digests import sha256_of
from samerun.store.atomic import read_if_exists, write_text
from samerun.store.cache import Cache
from samerun.store.eviction import disk_usage
from samerun.store.layers import FILE_TIME, folder_mode
from samerun.store.stamps import mark_used, stamp_numbers
from samerun.store.tree import File, Link, Tree, folders_of


def root_folder(cache: Cache, name: str) -> Path:
    """Where `unpacked` keeps the folder `name`. Nothing there has been checked yet."""
    return cache.hold("roots", name)


def unpacked(
    cache: Cache, name: str, read_tree: Callable[[], Tree], empty_folders: Sequence[str] = ()
) -> Path:
    """The path of the cache folder `name`, holding exactly the files that `read_tree` returns.

    A folder that is missing or was modified is written again. `read_tree` is not called if the
    folder's stamp shows no change, unless the cache is set to rehash everything.
    """
    root = root_folder(cache, name)
    stamp_file = root.with_suffix(".stamp")
    with cache.lock(f"root-{name.rpartition('-')[2]}"):
        if not cache.rehash and root.is_dir() and read_if_exists(stamp_file) == _stamp(root):
            mark_used(stamp_file)
            return root
        tree = read_tree()
        if not (root.is_dir() and _holds(root, tree, _folders(tree, empty_folders))):
            fresh = Path(tempfile.mkdtemp(dir=cache.scratch))
            write_tree(fresh, tree, empty_folders)
            shutil.rmtree(root, ignore_errors=True)
            root.parent.mkdir(exist_ok=True)
            fresh.rename(root)
            cache.grew(disk_usage(root))
        write_text(stamp_file, _stamp(root))
    return root


def write_tree(root: Path, tree: Tree, empty_folders: Sequence[str]) -> None:
    """Write the tree into the empty folder `root`, with the modes and times of an image's files.

    Folders come first and nothing is overwritten, so no link is followed.
    """
    folders = _folders(tree, empty_folders)
    root.chmod(0o755)
    for folder in sorted(folders):
        os.mkdir(f"{root}/{folder}")
        os.chmod(f"{root}/{folder}", folder_mode(folder))
    for path, node in tree.items():
        if isinstance(node, Link):
            os.symlink(node.target, f"{root}/{path}")
            continue
        with open(f"{root}/{path}", "xb") as stream:
            stream.writelines(node.chunks())
            os.chmod(stream.fileno(), node.mode)
    for path in ("", *folders, *tree):
        os.utime(f"{root}/{path}", (FILE_TIME, FILE_TIME), follow_symlinks=False)


def _folders(tree: Tree, empty_folders: Sequence[str]) -> set[str]:
    return folders_of([*tree, *(f"{folder}/" for folder in empty_folders)])


def _entries(root: str) -> list[os.DirEntry[str]]:
    entries = list(os.scandir(root))
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            entries += os.scandir(entry.path)
    return entries


def _stamp(root: Path) -> str:
    """A hash of the `stat` data of everything in `root`. Any edit there changes it."""
    numbers = [FILE_TIME, *stamp_numbers(root.lstat())]
    folders = [str(root)]
    for folder in folders:
        # With an open folder, Linux need not follow each entry's whole path.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            for entry in os.scandir(descriptor):
                numbers += stamp_numbers(entry.stat(follow_symlinks=False))
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}/{entry.name}")
        finally:
            os.close(descriptor)
    return sha256_of(marshal.dumps(numbers, 2))


def _holds(root: Path, tree: Tree, folders: set[str]) -> bool:
    """Whether `root` has exactly these files and folders, with the right contents and modes."""
    found = {entry.path[len(str(root)) + 1 :]: entry for entry in _entries(str(root))}
    return found.keys() == tree.keys() | folders and all(
        _is_as_written(entry.path, path, tree.get(path)) for path, entry in found.items()
    )


def _is_as_written(entry: str, path: str, node: File | Link | None) -> bool:
    status = os.lstat(entry)
    mode = status.st_mode
    if status.st_mtime != FILE_TIME:  # the standard library's bytecode depends on it
        return False
    if node is None:
        return mode == stat.S_IFDIR | folder_mode(path)
    if isinstance(node, Link):
        return stat.S_ISLNK(mode) and os.readlink(entry) == node.target
    if mode != stat.S_IFREG | node.mode or status.st_size != node.size:
        return False
    # The cache has checked the layer's hash, and comparing is faster than hashing again.
    with open(entry, "rb") as stream:
        return all(stream.read(len(chunk)) == chunk for chunk in node.chunks())
