"""Send cells to a Dask cluster. The signing key and all routed cells stay here."""

import logging
import secrets
import ssl
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from dask import config
from distributed import Client, KilledWorker, Security

from samerun import __version__
from samerun.cluster import messages, parcel, worker
from samerun.cluster.address import require_tls_off_loopback
from samerun.cluster.messages import Executed, Lacking, Order
from samerun.errors import SamerunError
from samerun.formats.verdict import Cell, Identity
from samerun.once import Memo
from samerun.run.matrix import Matrix
from samerun.run.result import CellResult

_CONNECT_SECONDS = 10
_WAIT_FOR_WORKERS_SECONDS = 30
_POLL_SECONDS = 5
_LOST_WORKERS_PER_CELL = 3
_CHECK_CLUSTER = "Check that the scheduler and its workers are running, and run again."


class _WorkerLost(Exception):
    pass


@contextmanager
def connect(address: str, matrix: Matrix, cells: Sequence[Cell]) -> Iterator["Cluster"]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it would print tracebacks
    try:
        client = Client(
            address,
            security=_security(address),
            timeout=_CONNECT_SECONDS,
            set_as_default=False,
            direct_to_workers=False,
        )
    except (OSError, ssl.SSLError, RuntimeError) as error:
        raise SamerunError(
            f"The scheduler {address} cannot be reached: {error}", _CHECK_CLUSTER
        ) from None
    with client:
        cluster = Cluster(client, matrix, cells)
        try:
            yield cluster
        finally:
            cluster.finish()


def _security(address: str) -> Security:
    encrypted = address.startswith("tls://")
    settings = (config.get(f"distributed.comm.tls.{key}") for key in ("ca-file", "client.cert"))
    if encrypted and not all(settings):
        raise SamerunError(
            f"{address} needs TLS, and Dask's settings name no authority or no client certificate.",
            "Set distributed.comm.tls.ca-file, client.cert and client.key: docs/cluster.md "
            "shows how.",
        )
    return Security(require_encryption=encrypted)


class Cluster:
    def __init__(self, client: Client, matrix: Matrix, cells: Sequence[Cell]) -> None:
        self._client = client
        self._matrix = matrix
        self._run = secrets.token_hex(16)
        self._supplied = Memo[None]()
        self._futures: set[Any] = set()
        # Twice what the workers can take, so that none waits for the client between cells.
        self.cells_at_once = 2 * sum(self._workers().values())
        bench, locks = matrix.bench, matrix.materials.experiment.locks
        own = [each for each in locks.packages(list(cells)) if each.sha256 in bench.suppliers]
        tree = messages.materials_tree(
            matrix.materials, bench.harness, bench.archives(own), bench.scratch
        )
        pieces = parcel.pack(tree, bench.scratch)
        self._materials = [piece.sha256 for piece in pieces]
        self._pieces = {piece.sha256: piece for piece in pieces}

    def execute(self, cell: Cell, identity: Identity) -> CellResult:
        """Dask runs a task again when its worker dies, which is harmless only without routes."""
        assert identity.routing is None
        runtime = self._matrix.bench.runtime_name
        order = Order(self._run, __version__, runtime, self._materials, cell, identity.encode())
        for _ in range(_LOST_WORKERS_PER_CELL):
            with suppress(_WorkerLost):
                return self._receive(self._have_executed(order), cell, identity)
        raise SamerunError(f"Every worker that took {cell} was lost.", _CHECK_CLUSTER)

    def finish(self) -> None:
        with suppress(Exception):  # the cluster may be gone, and that has been reported
            self._client.cancel(list(self._futures))
            self._client.run(worker.finish, self._run, on_error="ignore")

    def _have_executed(self, order: Order) -> Executed:
        supplied = set()
        reply = self._submit(order, None)
        while isinstance(reply, Lacking):
            if reply.worker in supplied:
                # It has lost what it was sent: it was restarted, or its cache was pruned.
                self._supplied = Memo[None]()
                raise _WorkerLost
            self._supply(reply)
            supplied.add(reply.worker)
            reply = self._submit(order, reply.worker)
        return reply

    def _submit(self, order: Order, preferred: str | None) -> Lacking | Executed:
        placement = {"workers": [preferred], "allow_other_workers": True} if preferred else {}
        try:
            future = self._client.submit(worker.execute, order, pure=False, **placement)
            self._futures.add(future)
            while True:
                try:
                    reply: Lacking | Executed = future.result(_POLL_SECONDS)
                except TimeoutError:
                    self._workers()
                else:
                    self._futures.remove(future)
                    return reply
        except SamerunError:
            raise
        except KilledWorker:
            raise _WorkerLost from None
        except (Exception, CancelledError) as error:  # whatever a worker raised comes out here
            raise SamerunError(
                f"The cluster could not execute {order.cell}: {error!r}",
                "Check that scheduler and workers are running, and have samerun[cluster] "
                f"{__version__}.",
            ) from None

    def _supply(self, lacking: Lacking) -> None:
        def send(sha256: str) -> None:
            self._call(lacking.worker, worker.store, self._pieces[sha256].read())

        for sha256 in lacking.pieces:
            # Several cells can meet the same new worker at once.
            self._supplied.get((lacking.worker, sha256), partial(send, sha256))

    def _receive(self, reply: Executed, cell: Cell, identity: Identity) -> CellResult:
        def pieces() -> Iterator[bytes]:
            for piece in reply.pieces:
                content = (
                    piece
                    if isinstance(piece, bytes)
                    else self._call(reply.worker, worker.fetch, piece)
                )
                if content is None:
                    raise _WorkerLost
                yield content

        tree = parcel.unpack(pieces(), self._matrix.bench.scratch)
        result = messages.read_result(tree, cell, identity, reply.worker)
        wheel = self._matrix.subjects.subject(cell).wheel
        if wheel and wheel[1].sha256 != result.record.wheel_sha256:
            raise SamerunError(
                f"The worker {reply.worker} built another {wheel[0]} than this machine.",
                "That build does not repeat. Run this plan without --scheduler.",
            )
        return result

    def _call(self, address: str, function: Any, argument: object) -> Any:
        require_tls_off_loopback(address, "worker")
        try:
            return self._client.run(function, self._run, argument, workers=[address])[address]
        except (OSError, KeyError) as error:
            if address in self._workers():
                raise SamerunError(
                    f"The worker {address} failed: {error}", _CHECK_CLUSTER
                ) from None
            raise _WorkerLost from None

    def _workers(self) -> dict[str, int]:
        """Their threads, by address. Waits a while when there are none."""
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS
        while not (workers := self._client.nthreads()):
            if time.monotonic() > deadline:
                raise SamerunError(
                    "The scheduler has no workers.", "Start some with `dask worker`."
                )
            time.sleep(0.2)
        for address in workers:
            require_tls_off_loopback(address, "worker")
        return dict(workers)
