"""Keep trees in the cache as tars whose bytes are the same on every host, like image layers."""

import json
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from samerun.core.formats.digests import as_digest, sha256_of
from samerun.store.cache import Cache, read_pointer, write_pointer
from samerun.store.tree import File, Link, Tree, folders_of

FILE_TIME = 946684800  # 2000-01-01, since some tests write ZIPs, which need 1980 or later


@dataclass(frozen=True)
class Layer:
    """A cached tree: its `tar`, and an `index` in JSON of each file's hash and place in the tar."""

    tar: File
    index: File

    @property
    def digest(self) -> str:
        """The tar's hash in the form "sha256:..."."""
        return as_digest(self.tar.sha256)

    @cached_property
    def tree(self) -> Tree:
        """The layer's files, which are read straight from the tar without unpacking it."""
        return self.starting_with("")

    def starting_with(self, start: str) -> Tree:
        """The part of `tree` whose paths begin with `start`. The rest is never built."""
        index = self.index.read()
        tree: Tree = {}
        if json.dumps(start)[:-1].encode() not in index:  # no key starts so: spare the parsing
            return tree
        for path, entry in json.loads(index).items():
            if not path.startswith(start):
                continue
            if isinstance(entry, str):
                tree[path] = Link(entry)
            else:
                tree[path] = File(entry[0], entry[1], entry[2], self.tar.holder, entry[3])
        return tree


def cached_layer(
    cache: Cache, key: object, make: Callable[[], Tree], folders: Sequence[str] = ()
) -> Layer:
    """Return the layer for `key`, and call `make` for its tree only if the cache lacks it.

    `key` must cover everything that the tree depends on. `folders` are added to the tar even if
    they are empty.
    """
    if layer := find_layer(cache, key):
        return layer
    with cache.lock(_name(key)):
        return find_layer(cache, key) or store_layer(cache, key, make(), folders)


def store_layer(cache: Cache, key: object, tree: Tree, folders: Sequence[str] = ()) -> Layer:
    """Store `tree` as the layer for `key`, in place of any earlier one."""
    offsets: dict[str, int] = {}
    tar = cache.add(tar_chunks(tree, folders, offsets))
    index = {
        path: node.target
        if isinstance(node, Link)
        else [node.sha256, node.size, node.executable, offsets[path]]
        for path, node in sorted(tree.items())
    }
    layer = Layer(tar, cache.add([json.dumps(index).encode()]))
    write_pointer(cache.root / "trees" / _name(key), layer.tar.sha256, layer.index.sha256)
    return layer


def find_layer(cache: Cache, key: object) -> Layer | None:
    """The layer that was stored for `key`, if the cache still has all of it."""
    match [cache.find(sha256) for sha256 in read_pointer(cache.root / "trees" / _name(key))]:
        case [File() as tar, File() as index]:
            return Layer(tar, index)
    return None


def forget_layer(cache: Cache, key: object) -> None:
    (cache.root / "trees" / _name(key)).unlink(missing_ok=True)


def _name(key: object) -> str:
    return sha256_of(json.dumps(key, sort_keys=True).encode())


def folder_mode(path: str) -> int:
    """Return the permissions of a folder in a tree. Only tmp and var/tmp are writable by all."""
    return 0o1777 if path in ("tmp", "var/tmp") else 0o755


def tar_chunks(
    tree: Mapping[str, File | Link | bytes],
    folders: Sequence[str] = (),
    offsets: dict[str, int] | None = None,
) -> Iterator[bytes]:
    """Yield a tar of `tree` with sorted names, and with fixed times, owners and modes.

    `folders` are included even if they are empty. If `offsets` is given, it is filled with the
    position of each file's content in the tar.
    """
    position = 0
    for path in sorted(tree.keys() | folders_of([*tree, *(f"{folder}/" for folder in folders)])):
        member = tarfile.TarInfo(path)
        member.mtime = FILE_TIME
        node = tree.get(path)
        if node is None:
            member.type, member.mode = tarfile.DIRTYPE, folder_mode(path)
        elif isinstance(node, Link):
            member.type, member.mode, member.linkname = tarfile.SYMTYPE, 0o777, node.target
        elif isinstance(node, File):
            member.size, member.mode = node.size, node.mode
        else:
            member.size = len(node)
        header = member.tobuf(tarfile.PAX_FORMAT, "utf-8")
        yield header
        position += len(header)
        if offsets is not None:
            offsets[path] = position
        if isinstance(node, File | bytes) and member.size:
            yield from [node] if isinstance(node, bytes) else node.chunks()
            if padding := -member.size % tarfile.BLOCKSIZE:
                yield bytes(padding)
            position += member.size + padding
    yield bytes(2 * tarfile.BLOCKSIZE)
