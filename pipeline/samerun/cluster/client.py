"""Send cells to a Dask cluster, and receive their results.

The signing key never leaves this machine, and cells that have model routes are never sent.
"""

import logging
import secrets
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from dask import config
from distributed import Client, KilledWorker, Security

from samerun.cluster import messages, worker
from samerun.cluster.address import require_tls_off_loopback
from samerun.cluster.messages import Executed, Lacking, Order
from samerun.core.formats.cells import Cell
from samerun.core.formats.verdict import Identity
from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.run.executor import CellExecutor
from samerun.run.results import CellResult
from samerun.runtime.protocol import RuntimeName
from samerun.runtime.sandbox import Stopped
from samerun.store.threads import Memo
from samerun.version import exact_version

R = TypeVar("R")

_CONNECT_SECONDS = 10
_FAREWELL_SECONDS = 3
_WAIT_FOR_WORKERS_SECONDS = 30
_POLL_SECONDS = 5
_LOST_WORKERS_PER_CELL = 3
_CHECK_CLUSTER = "Check that the scheduler and its workers are running, and run again."


class _WorkerLost(Exception):
    """A worker died or lost its data, so the cell should be submitted again."""


def _scheduler_lost() -> SamerunError:
    return SamerunError("The connection to the scheduler was lost.", _CHECK_CLUSTER)


@contextmanager
def connect(
    address: str,
    local: CellExecutor,
    archives: Archives,
    runtime: RuntimeName | None,
    cells: Sequence[Cell],
) -> Iterator["Cluster"]:
    """Connect to the scheduler at `address`, and yield a `Cluster` that can execute `cells`."""
    # Silence Dask, which logs tracebacks for errors that this module reports in one sentence.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(("distributed", "tornado")):
            logging.getLogger(name).setLevel(logging.CRITICAL)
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
    cluster = None
    try:
        yield (cluster := Cluster(client, local, archives, runtime, cells))
    finally:
        # A worker that hangs must not hold up a run that has its results.
        for farewell in (cluster.finish if cluster else lambda: None, client.close):
            with suppress(Exception):
                _in_background(farewell).result(_FAREWELL_SECONDS)


def _security(address: str) -> Security:
    if not address.startswith("tls://"):
        return Security()
    files = {
        key: config.get(f"distributed.comm.tls.{key}")
        for key in ("ca-file", "client.cert", "client.key")
    }
    security = Security(require_encryption=True)
    try:
        if not (files["ca-file"] and files["client.cert"]):
            raise OSError("one is not set")
        security.get_connection_args("client")
    except OSError as error:
        raise SamerunError(
            f"{address} needs TLS, and Dask's settings {files} cannot be used: {error}",
            "Set distributed.comm.tls.ca-file, client.cert and client.key, as in "
            "docs/how-to/cluster.md.",
        ) from None
    return security


def _in_background(work: Callable[[], R]) -> Future[R]:
    """Run `work` on a daemon thread that can be abandoned, as Dask's calls have no time limit."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Cluster:
    """A Dask cluster that executes the cells of one run.

    `local` is this machine's executor. It supplies the run's inputs, and the wheels that the
    workers' builds are compared with.
    """

    def __init__(
        self,
        client: Client,
        local: CellExecutor,
        archives: Archives,
        runtime: RuntimeName | None,
        cells: Sequence[Cell],
    ) -> None:
        self._client = client
        self._local = local
        self._runtime = runtime
        self._scratch = archives.cache.scratch
        self._run = secrets.token_hex(16)
        self._supplied = Memo[None]()
        self._futures: set[Any] = set()
        self._is_stopped = False
        # Twice the workers' threads, so that no worker waits for the client between cells.
        self.cells_at_once = 2 * sum(self._workers().values())
        packages = local.inputs.experiment.locks.packages(cells)
        own = archives.files([each for each in packages if each.sha256 in archives.suppliers])
        pieces = messages.pack(
            messages.inputs_tree(local.inputs, own, self._scratch), self._scratch
        )
        self._inputs = [piece.sha256 for piece in pieces]
        self._pieces = {piece.sha256: piece for piece in pieces}

    def execute(self, cell: Cell, identity: Identity) -> CellResult:
        """Execute a cell on some worker, and try again if that worker is lost.

        A cell with routes is refused. Dask repeats a task when its worker dies, and that would send
        the cell's model requests twice.
        """
        if identity.routing:
            raise ValueError(f"{cell} has model routes, and must not be sent to a cluster")
        order = Order(
            self._run, exact_version(), self._runtime, self._inputs, cell, identity.encode()
        )
        for _ in range(_LOST_WORKERS_PER_CELL):
            with suppress(_WorkerLost):
                return self._receive(self._have_executed(order), cell, identity)
        raise SamerunError(f"Every worker that took {cell} was lost.", _CHECK_CLUSTER)

    def stop(self) -> None:
        """Stop waiting for any cell. The workers end theirs when the run is finished."""
        self._is_stopped = True
        _in_background(partial(self._client.cancel, list(self._futures)))

    def finish(self) -> None:
        """Cancel the cells that are still pending, and tell the workers that the run is over."""
        self._client.cancel(list(self._futures))
        self._client.run(worker.finish, self._run, on_error="ignore")

    def _have_executed(self, order: Order) -> Executed:
        """Submit `order` until it is executed, sending each worker the inputs that it lacks."""
        supplied = set()
        reply = self._submit(order, None)
        while isinstance(reply, Lacking):
            if reply.worker in supplied:
                # The worker lost the inputs that we sent: it restarted, or its cache was pruned.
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
            while not self._is_stopped:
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
        except CancelledError:
            if not self._is_stopped:
                raise _scheduler_lost() from None
        except Exception as error:  # whatever a worker raised comes out here
            raise SamerunError(
                f"The cluster could not execute {order.cell}: {error!r}",
                "Check that scheduler and workers are running, and have samerun[cluster] "
                f"{exact_version()}.",
            ) from None
        raise Stopped

    def _supply(self, lacking: Lacking) -> None:
        def send(sha256: str) -> None:
            self._call(lacking.worker, worker.store, self._pieces[sha256].read())

        for sha256 in lacking.pieces:
            # Several cells can reach a new worker at once. The memo sends each piece only once.
            self._supplied.get((lacking.worker, sha256), partial(send, sha256))

    def _receive(self, reply: Executed, cell: Cell, identity: Identity) -> CellResult:
        """Fetch a worker's result, and check that it used the same wheel as this machine."""
        require_tls_off_loopback(reply.worker, "worker")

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

        tree = messages.unpack(pieces(), self._scratch)
        result = messages.read_result(tree, cell, identity, reply.worker)
        wheel = self._local.snapshots.install(cell).wheel
        if wheel and wheel[1].sha256 != result.record.wheel_sha256:
            raise SamerunError(
                f"The worker {reply.worker} and this machine built different bytes for {wheel[0]}.",
                "That build is not reproducible. Run this plan without --scheduler.",
            )
        return result

    def _call(self, address: str, function: Any, argument: object) -> Any:
        """Call `function` directly on one worker, and wait for as long as that worker is alive."""
        require_tls_off_loopback(address, "worker")
        call = _in_background(
            partial(self._client.run, function, self._run, argument, workers=[address])
        )
        while not wait([call], _POLL_SECONDS).done and address in self._workers():
            pass
        if call.done() and not call.exception():
            return call.result()[address]
        if address in self._workers():
            raise SamerunError(f"The worker {address} failed: {call.exception()}", _CHECK_CLUSTER)
        raise _WorkerLost

    def _workers(self) -> dict[str, int]:
        """Return each worker's thread count by address. If there are none, wait a while first."""
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS
        while True:
            try:
                if workers := _in_background(self._client.nthreads).result(
                    _WAIT_FOR_WORKERS_SECONDS
                ):
                    break
            except Exception:
                raise _scheduler_lost() from None
            if time.monotonic() > deadline:
                raise SamerunError(
                    "The scheduler has no workers.", "Start some with `dask worker`."
                )
            time.sleep(0.2)
        for address in workers:
            require_tls_off_loopback(address, "worker")
        return dict(workers)
