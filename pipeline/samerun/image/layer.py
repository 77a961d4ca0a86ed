"""Trees kept in the cache as plain tars. An image's layers are such tars."""

import hashlib
import json
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from samerun.cache import Cache, recall, remember
from samerun.formats.document import canonical
from samerun.tree import File, Link, Tree, folders_of

FILE_TIME = 946684800  # 2000-01-01: ZIP, which some tests write, knows no time before 1980


@dataclass(frozen=True)
class Layer:
    tar: File
    index: File

    @property
    def digest(self) -> str:
        return f"sha256:{self.tar.sha256}"

    @cached_property
    def tree(self) -> Tree:
        """Its files, read in place from the tar."""
        return {
            path: Link(entry)
            if isinstance(entry, str)
            else File(entry[0], entry[1], entry[2], self.tar.holder, entry[3])
            for path, entry in json.loads(self.index.read()).items()
        }


def stored(
    cache: Cache, key: object, make: Callable[[], Tree], folders: Sequence[str] = ()
) -> Layer:
    """The tree that `make` returns, made only if the cache lacks it. `key` names all its inputs."""
    if layer := find_stored(cache, key):
        return layer
    name = _name(key)
    with cache.lock(name):
        if layer := find_stored(cache, key):
            return layer
        tree = make()
        offsets: dict[str, int] = {}
        tar = cache.add(tar_chunks(tree, folders, offsets))
        index = {
            path: node.target
            if isinstance(node, Link)
            else [node.sha256, node.size, node.executable, offsets[path]]
            for path, node in sorted(tree.items())
        }
        layer = Layer(tar, cache.add([json.dumps(index).encode()]))
        remember(cache.root / "trees" / name, _pointer(name, layer.tar.sha256, layer.index.sha256))
        return layer


def folder_mode(path: str) -> int:
    return 0o1777 if path in ("tmp", "var/tmp") else 0o755


def _pointer(name: str, tar: str, index: str) -> str:
    return f"{tar} {index} {hashlib.sha256(f'{name}{tar}{index}'.encode()).hexdigest()}"


def _name(key: object) -> str:
    return hashlib.sha256(canonical(key)).hexdigest()


def find_stored(cache: Cache, key: object) -> Layer | None:
    name = _name(key)
    pointer = recall(cache.root / "trees" / name)
    match (pointer or "").split():
        case [tar, index, _] if pointer == _pointer(name, tar, index):
            tar_file, index_file = cache.find(tar), cache.find(index)
            return Layer(tar_file, index_file) if tar_file and index_file else None
    return None


def tar_chunks(
    tree: Mapping[str, File | Link | bytes],
    folders: Sequence[str] = (),
    offsets: dict[str, int] | None = None,
) -> Iterator[bytes]:
    """A tar that depends on nothing but the tree. `offsets` learns where each file's bytes lie."""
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
