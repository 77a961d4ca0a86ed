"""Keep the object files and crates of a project's builds, and lend them to its next build.

The harness's samerun_compiler.py makes and uses these results. The host never looks into one. Each
is an ordinary entry of the cache, so a build stores only its new ones, and each can be evicted.
"""

import json
import re
from dataclasses import replace

from samerun.build.tools import HARNESS_FOLDER, BuildTools
from samerun.core.formats.locks import ImageSpec
from samerun.runtime.sandbox import Job, JobResult
from samerun.store.layers import find_layer, store_layer
from samerun.store.tree import File, Spool, Tree, files_of, found_in, placed_in

_LISTING = "compiled.json"  # the hash of each result by its name, the last used first
_EARLIER = f"{HARNESS_FOLDER}/earlier"
_COMPILED = f"{HARNESS_FOLDER}/compiled"
_NAME = re.compile(r"[0-9a-f]{64}/[0-9a-f]{64}")
_MOST_BYTES = 2**30  # they are held in the container's memory
# Besides the results of the last build, as many older ones stay, and this many more.
_SPARE_RESULTS = 32
_SPARE_BYTES = 2**24

Results = dict[str, File]  # by name


def can_keep_compilations(builder: ImageSpec) -> bool:
    """Whether the image has GCC or Rust."""
    return any(re.match(r"(gcc|rust)($|_)", package.name) for package in builder.conda)


class KeptCompilations:
    """The results that are kept for `owner` in the job's image."""

    def __init__(self, tools: BuildTools, owner: object, job: Job) -> None:
        self._cache = tools.cache
        self._key = ["kept-compilations", owner, job.image.digest, tools.harness.digest]
        self._results: Results = {}

    def lend(self, job: Job) -> Job:
        """The job, with the kept results and a folder for its own."""
        self._results = self._stored()
        with Spool(self._cache.scratch) as spool:
            files: Tree = {f"{_COMPILED}/.keep": spool.add(b"")}
        files |= placed_in(_EARLIER, self._results)
        return replace(job, files=job.files | files, collect=(*job.collect, f"/{_COMPILED}"))

    def note(self, result: JobResult) -> None:
        """Keep what the job compiled, even if it then failed. An empty file names a lent result."""
        used: Results = {}
        for name, file in files_of(found_in(_COMPILED, result.files)).items():
            if name in self._results and not file.size:
                used[name] = self._results[name]
            elif _NAME.fullmatch(name) and file.size:
                used[name] = self._cache.add(file.chunks())
        older = {name: file for name, file in self._results.items() if name not in used}
        if result.status == 0:  # only then do we know all that a build needs
            older = _first(older, len(used) + _SPARE_RESULTS, _size(used) + _SPARE_BYTES)
        kept = _first(used | older, len(used) + len(older), _MOST_BYTES)
        hashes = {name: file.sha256 for name, file in kept.items()}
        with Spool(self._cache.scratch) as spool:
            listing = spool.add(json.dumps(hashes).encode())
        store_layer(self._cache, self._key, {_LISTING: listing})

    def _stored(self) -> Results:
        """The kept results that have not been evicted."""
        found: Results = {}
        if layer := find_layer(self._cache, self._key):
            for name, sha256 in json.loads(files_of(layer.tree)[_LISTING].read()).items():
                if file := self._cache.find(sha256):
                    found[name] = file
        return found


def _size(results: Results) -> int:
    return sum(file.size for file in results.values())


def _first(results: Results, most: int, room: int) -> Results:
    """The first results, up to `most` of them, that together have no more bytes than `room`."""
    kept: Results = {}
    for name, file in results.items():
        if len(kept) < most and file.size <= room:
            kept[name] = file
            room -= file.size
    return kept
