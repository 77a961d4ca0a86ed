"""Remember the jobs of a project's last run, so that the next can start their containers early."""

import json
import threading
from typing import Any, NamedTuple

from samerun.core.formats.verdict import Limits
from samerun.runtime.head_start import HeadStart
from samerun.store.cache import Cache
from samerun.store.layers import find_layer, store_layer
from samerun.store.tree import Spool, Tree, files_of, found_in, placed_in

_LISTING = "jobs.json"
_MOST_JOBS = 32


class EarlierJob(NamedTuple):
    """As much of a job as a container needs to be ready for it."""

    image: str  # the digest of its spec
    limits: Limits
    head_start: HeadStart | None

    def is_same(self, other: "EarlierJob") -> bool:
        if (self.image, self.limits) != (other.image, other.limits):
            return False
        if self.head_start and other.head_start:
            return self.head_start.is_same(other.head_start)
        return not (self.head_start or other.head_start)


class EarlierJobs:
    """The jobs that are kept under `key`, in the order in which they began.

    They are only a guess at the next ones. A wrong guess costs time, and changes no result.
    """

    def __init__(self, cache: Cache, key: object) -> None:
        self._cache = cache
        self._key = ["earlier-jobs", key]
        self.jobs = self._read()
        self._unclaimed = [*self.jobs]
        self._present: list[EarlierJob] = []
        self._changing = threading.Lock()

    def claim(self, image: str, limits: Limits) -> HeadStart | None:
        """The head start of the next job with this image and these limits, if it had one."""
        with self._changing:
            for job in self._unclaimed:
                if (job.image, job.limits) == (image, limits):
                    self._unclaimed.remove(job)
                    return job.head_start
        return None

    def note(self, job: EarlierJob) -> None:
        """Take in a job of the present run."""
        self._present.append(job)

    def save(self) -> None:
        """Keep the present run's jobs. An image in which it ran nothing keeps its earlier ones."""
        used = {job.image for job in self._present}
        jobs = [job for job in self.jobs if job.image not in used] + self._present[:_MOST_JOBS]
        jobs = jobs[-_MOST_JOBS:]
        is_known = all(any(map(job.is_same, self.jobs)) for job in jobs)
        if is_known and len(jobs) == len(self.jobs):
            return
        tree: Tree = {}
        rows = []
        for number, (image, limits, start) in enumerate(jobs):
            fields = None
            if start:
                tree |= placed_in(str(number), start.files)
                fields = [start.command, start.environment, start.fixed, start.cwd, start.preload]
            rows.append([image, limits.data(), fields])
        with Spool(self._cache.scratch) as spool:
            tree[_LISTING] = spool.add(json.dumps(rows).encode())
        store_layer(self._cache, self._key, tree)

    def _read(self) -> list[EarlierJob]:
        if not (layer := find_layer(self._cache, self._key)):
            return []
        rows: list[Any] = json.loads(files_of(layer.tree)[_LISTING].read())
        jobs = []
        for number, (image, limits, fields) in enumerate(rows):
            start = HeadStart(found_in(str(number), layer.tree), *fields) if fields else None
            jobs.append(EarlierJob(image, Limits(**limits), start))
        return jobs
