"""Keep bytecode between a cell's executions, so that pytest need not compile the same files again.

A cell only names the files that it compiled. If they are still the same at its next execution, the
host's own copies are compiled in a container that runs none of the project's code. So a file that
is being edited, and a plan that runs only once, cost nothing extra.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain

from samerun.build.installed import InstalledSnapshot
from samerun.build.tools import HARNESS_FOLDER, BuildTools, ToolFailed
from samerun.harness import PRECOMPILE
from samerun.runtime.sandbox import Job, JobResult
from samerun.store.layers import find_layer, store_layer
from samerun.store.tree import File, Spool, Tree, files_of

_KEPT = f"{HARNESS_FOLDER}/bytecode"
_COMPILED = "run/compiled.txt"
_NOTE = re.compile(r"(\d{1,9}) (plain|asserts|passes)/(.+\.py)")
_OF_IMAGE = "image"  # stands for the hash of a file that the image's digest covers
_WORTH_A_CONTAINER = 2**15  # bytes of source. Less is compiled in the time that one takes to start
_MOST_BYTES = 2**27  # of bytecode in a cell. It is held in memory


class KeptBytecode:
    """The bytecode that is kept for one cell's `job`.

    A piece is named `<source's hash>/<way of compiling>/<source's path>`. The pieces are stored
    under `owner`, the image and the harness.
    """

    def __init__(
        self, tools: BuildTools, owner: object, job: Job, snapshot: InstalledSnapshot
    ) -> None:
        self._tools = tools
        self._job = job
        self._snapshot = snapshot
        self._key = ["kept-bytecode", owner, job.image.digest, tools.harness.digest]
        # By command, so that a run of one test never waits for the bytecode of all the others.
        self._wanted_key = [*self._key, "wanted", job.command]
        self._dependencies = {f"{snapshot.site_packages}/{each}" for each in snapshot.dependencies}
        self._wanted = self._read_wanted()

    def lend(self) -> Job:
        """The job, with the pieces for its present files. The cell learns of no other file."""
        pieces = self._pieces()
        totals = accumulate(piece.size for piece in pieces.values())
        lent = [name for name, total in zip(pieces, totals, strict=True) if total <= _MOST_BYTES]
        listing = json.dumps({name.partition("/")[2]: pieces[name].size for name in lent})
        contents = chain([f"{listing}\n".encode()], *(pieces[name].chunks() for name in lent))
        with Spool(self._tools.cache.scratch) as spool:
            files = self._job.files | {_KEPT: spool.add(contents)}
        return replace(self._job, files=files, options=self._job.options | {"lent": f"/{_KEPT}"})

    def note(self, result: JobResult) -> None:
        """Remember the files that the cell compiled for itself, with the hashes of our copies."""
        file = result.files.get(_COMPILED)
        lines = next(file.chunks(), b"").decode(errors="replace") if isinstance(file, File) else ""
        noted = {
            f"{sha256}/{found[2]}/{found[3]}": int(found[1])
            for found in filter(None, map(_NOTE.fullmatch, lines.split("\n")))
            if (sha256 := self._hash(found[3]))
        }
        if noted.items() - self._wanted.items():
            with Spool(self._tools.cache.scratch) as spool:
                listed = spool.add(json.dumps(self._wanted | noted).encode())
            store_layer(self._tools.cache, self._wanted_key, {"wanted.json": listed})

    def _read_wanted(self) -> dict[str, int]:
        """The pieces that this command lacked before, each with its source's size."""
        layer = find_layer(self._tools.cache, self._wanted_key)
        wanted = json.loads(files_of(layer.tree)["wanted.json"].read()) if layer else {}
        return {name: size for name, size in wanted.items() if self._is_current(name)}

    def _pieces(self) -> dict[str, File]:
        """The current pieces, after making the wanted ones if that is worth it."""
        bulk, recent = self._stored("bulk"), self._stored("recent")
        due = [name for name in self._wanted if name not in bulk and name not in recent]
        if sum(self._wanted[name] for name in due) >= _WORTH_A_CONTAINER:
            recent |= self._make(due)
            # An edit should not have the bytecode of the whole project written again.
            if _size(recent) * 4 > _size(bulk):
                bulk, recent = bulk | recent, {}
                store_layer(self._tools.cache, [*self._key, "bulk"], {**bulk})
            store_layer(self._tools.cache, [*self._key, "recent"], {**recent})
        return bulk | recent

    def _stored(self, part: str) -> dict[str, File]:
        layer = find_layer(self._tools.cache, [*self._key, part])
        stored = files_of(layer.tree) if layer else {}
        return {name: piece for name, piece in stored.items() if self._is_current(name)}

    def _make(self, names: list[str]) -> dict[str, File]:
        """Make these pieces. One that cannot be made is empty, so that it is not tried again."""
        job, made = self._job, Tree()
        paths = (name.split("/", 2)[2] for name in names)
        files = self._snapshot.environment | {p: job.files[p] for p in paths if p in job.files}
        with Spool(self._tools.cache.scratch) as spool:
            empty = spool.add(b"")
            listed = json.dumps([name.partition("/")[2] for name in names])
            files[f"{HARNESS_FOLDER}/wanted.json"] = spool.add(listed.encode())
        # The snapshot may have put anything into /venv, so Python is started from the image.
        python = f"/{job.image.spec.recipe.prefix}/bin/python3"
        command = [python, "-I", "-S", f"/{HARNESS_FOLDER}/{PRECOMPILE}"]
        with suppress(ToolFailed):
            made = self._tools.run(job.image, command, files, "compile bytecode", "")
        pieces = files_of(made)
        return {name: pieces.get(str(number), empty) for number, name in enumerate(names)}

    def _is_current(self, name: str) -> bool:
        sha256, _, path = name.split("/", 2)
        return sha256 == self._hash(path)

    def _hash(self, path: str) -> str | None:
        """The hash of the file that the cell starts with at `path`, if it gets one there."""
        if isinstance(file := self._job.files.get(path), File):
            return file.sha256
        return _OF_IMAGE if path in self._dependencies else None


def _size(pieces: dict[str, File]) -> int:
    return sum(piece.size for piece in pieces.values())
