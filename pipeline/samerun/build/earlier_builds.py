"""Find an earlier build that read none of the files that have changed since, and use its wheel."""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager

from pydantic import TypeAdapter, ValidationError

from samerun.build.tools import BuildTools
from samerun.core.formats.digests import sha256_of
from samerun.project.local_projects import PROJECT_FILES
from samerun.runtime.sandbox import Job
from samerun.store.layers import find_layer, store_layer
from samerun.store.tree import File, Link, Spool, Tree, files_of, found_in

_UNREAD = "unread.json"  # the harness writes it if it could watch the build
_LISTS = "read.json"
_MOST_LISTS = 16
_MOST_BYTES = 2**26  # of the harness's list
# These count as read whatever the build says: they choose its code, or how Git stores files.
_ALWAYS_READ = {*PROJECT_FILES, ".gitattributes"}


class EarlierBuilds:
    """The builds of `owner` whose jobs differ from `job` only in the contents of files in /src.

    Each is stored under the hashes of the files that it read, and stays until it is evicted.
    """

    def __init__(self, tools: BuildTools, owner: object, job: Job) -> None:
        self._cache = tools.cache
        self._sources = files_of(found_in("src", job.files))
        listing: dict[str, object] = {}
        for path, node in job.files.items():
            if isinstance(node, Link):
                listing[path] = node.target
            elif path.startswith("src/"):  # `test -s` does not open a file
                listing[path] = [node.executable, node.size == 0]
            else:
                listing[path] = [node.executable, node.sha256]
        facts = [owner, job.image.digest, job.command, job.environment, listing]
        self._name = sha256_of(json.dumps(facts, sort_keys=True).encode())

    def lock(self) -> AbstractContextManager[None]:
        """The lock under which one run at a time looks for a build, and else makes it."""
        return self._cache.lock(self._name)

    def find(self) -> Tree | None:
        """The output of a build that found in each file that it read what is there now."""
        for read in self._lists():
            if layer := find_layer(self._cache, self._key(read)):
                return layer.tree
        return None

    def add(self, made: Tree) -> None:
        """Keep the output of a build of the present files."""
        unread = _unread_files(made)
        read = []
        for path in sorted(self._sources):
            if path not in unread or path.rpartition("/")[2] in _ALWAYS_READ:
                read.append(path)
        stored = find_layer(self._cache, self._key(read))
        if not stored or _hashes(stored.tree) != _hashes(made):
            store_layer(self._cache, self._key(read), made)
        lists = self._lists()
        if lists[:1] != [read]:
            lists = [read, *(other for other in lists if other != read)][:_MOST_LISTS]
            with Spool(self._cache.scratch) as spool:
                file = spool.add(json.dumps(lists).encode())
            store_layer(self._cache, ["files-read", self._name], {_LISTS: file})

    def _lists(self) -> list[list[str]]:
        """The different lists of files that these builds have read, the latest first."""
        layer = find_layer(self._cache, ["files-read", self._name])
        return list(json.loads(files_of(layer.tree)[_LISTS].read())) if layer else []

    def _key(self, read: Iterable[str]) -> object:
        return ["earlier-build", self._name, {path: self._sources[path].sha256 for path in read}]


def _unread_files(made: Tree) -> set[str]:
    if not isinstance(file := made.get(_UNREAD), File) or file.size > _MOST_BYTES:
        return set()
    try:
        return TypeAdapter(set[str]).validate_json(file.read())
    except ValidationError:
        return set()


def _hashes(tree: Tree) -> dict[str, str]:
    return {path: file.sha256 for path, file in files_of(tree).items()}
