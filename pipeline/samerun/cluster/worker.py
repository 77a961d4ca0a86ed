"""The code that runs in a Dask worker.

A worker builds its own images from the locks, and downloads packages through its own mirrors.
"""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from distributed import get_worker

from samerun.cluster import messages
from samerun.cluster.messages import Executed, Lacking, Order
from samerun.core.formats import bundle_paths
from samerun.core.formats.document import parse
from samerun.core.formats.verdict import Identity
from samerun.errors import SamerunError
from samerun.run.executor import CellExecutor
from samerun.run.stages import connect_stages
from samerun.runtime.pruning import open_limited_cache
from samerun.store.cache import Cache
from samerun.store.progress import Progress
from samerun.store.tree import File, files_of, found_in
from samerun.version import exact_version

_INLINE_BYTES = 2**20
_ABANDONED_SECONDS = 600


class _Run:
    """A worker's state for one client's run. It re-hashes a cache entry once, not for each cell."""

    def __init__(self) -> None:
        self.resources = ExitStack()
        self.cache: Cache = self.resources.enter_context(open_limited_cache(True, Progress().note))
        self.executor: CellExecutor | None = None
        self.opening = threading.Lock()
        self.outgoing: dict[str, File] = {}
        self.users = 0
        self.last_used = time.monotonic()

    def open(self, order: Order, threads: int) -> list[str]:
        """Set up the executor if all inputs are here. Return the hashes of the missing pieces."""
        with self.opening:
            if self.executor:
                return []
            found = {sha256: self.cache.find(sha256) for sha256 in order.inputs}
            if lacking := [sha256 for sha256, piece in found.items() if piece is None]:
                return lacking
            pieces = (piece.read() for sha256 in order.inputs if (piece := found[sha256]))
            tree = messages.unpack(pieces, self.cache.scratch)
            code = messages.contents(tree, bundle_paths.HARNESS)
            stages = self.resources.enter_context(
                connect_stages(self.cache, code, order.runtime, threads, Progress())
            )
            for sha256, archive in files_of(found_in(messages.ARCHIVES, tree)).items():
                stages.archives.suppliers[sha256] = partial(self.cache.add, archive.chunks())
            self.executor = stages.executor(messages.read_inputs(tree, stages.tools.harness))
            return []


_runs: dict[str, _Run] = {}
_registry = threading.Lock()


@contextmanager
def _using(name: str) -> Iterator[_Run]:
    with _registry:
        # Drop runs that have long been idle, since a killed client never calls `finish`.
        for other, run in list(_runs.items()):
            if (
                not run.users
                and other != name
                and time.monotonic() - run.last_used > _ABANDONED_SECONDS
            ):
                _runs.pop(other).resources.close()
        run = _runs[name] = _runs.get(name) or _Run()
        run.users += 1
    try:
        yield run
    finally:
        with _registry:
            run.users -= 1
            run.last_used = time.monotonic()


def execute(order: Order) -> Lacking | Executed:
    """The Dask task: execute the order's cell, or reply with the inputs that are missing here."""
    worker = get_worker()
    if order.samerun != exact_version():
        raise SamerunError(
            f"The worker {worker.address} has samerun {exact_version()}, and the client "
            f"{order.samerun}.",
            "Install the very same samerun on both.",
        )
    with _using(order.run) as run:
        if lacking := run.open(order, worker.state.nthreads):
            return Lacking(worker.address, lacking)
        assert run.executor
        identity, scratch = parse(Identity, order.identity), run.cache.scratch
        _check_images(run.executor, order, identity, worker.address)
        result = run.executor.execute(order.cell, identity)
        pieces = messages.pack(messages.result_tree(result, scratch), scratch)
        if sum(piece.size for piece in pieces) <= _INLINE_BYTES:
            return Executed(worker.address, [piece.read() for piece in pieces])
        run.outgoing |= {piece.sha256: piece for piece in pieces}
        return Executed(worker.address, [piece.sha256 for piece in pieces])


def _check_images(executor: CellExecutor, order: Order, wanted: Identity, address: str) -> None:
    """Raise unless this worker has the same platform, image, source and inputs as the client."""
    next_step = "Take that worker out of the cluster, and run `samerun build` there to see why."
    if (platform := executor.images.platform) != order.cell.platform:
        raise SamerunError(f"The worker {address} has the wrong platform, {platform}.", next_step)
    own = executor.identity(order.cell)
    if (own.image, own.source, own.inputs) != (wanted.image, wanted.source, wanted.inputs):
        raise SamerunError(
            f"For {order.cell} the worker {address} built the image {own.image} from the source "
            f"{own.source.digest()}, and the client {wanted.image} from {wanted.source.digest()}.",
            next_step,
        )


# The client calls the functions below directly, not as tasks. They run on the worker's event loop,
# so they must not block.


async def store(name: str, piece: bytes) -> None:
    """Add a piece of the inputs of the run `name` to this worker's cache."""

    def add() -> None:
        with _using(name) as run:
            run.cache.add([piece])

    await asyncio.to_thread(add)


async def fetch(name: str, sha256: str) -> bytes | None:
    """Return a piece of a large result, or None if this worker has restarted since making it."""

    def read() -> bytes | None:
        with _using(name) as run:
            return run.outgoing[sha256].read() if sha256 in run.outgoing else None

    return await asyncio.to_thread(read)


async def finish(name: str) -> None:
    """Release the run's resources, and stop any containers that an interrupted client left."""
    if run := _runs.pop(name, None):
        await asyncio.to_thread(run.resources.close)
