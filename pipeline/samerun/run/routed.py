"""Run a cell that has model routes. It can reach the gateway on the host, and nothing else."""

import socket
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from samerun.core.formats.routes import Traffic, route_variable
from samerun.core.formats.verdict import Identity
from samerun.gateway.consent import Binding
from samerun.gateway.journal import Journal, Journals, read_journal
from samerun.gateway.ledger import Ledger, Replaced
from samerun.gateway.server import Gateway
from samerun.project.watch import SourceCheck
from samerun.runtime.sandbox import Job, JobResult, Sandbox
from samerun.runtime.tunnel import PORT, Tunnel


def run_routed(
    sandbox: Sandbox,
    identity: Identity,
    bindings: Mapping[str, Binding],
    journals: Journals,
    check_source: Callable[[], SourceCheck],
    replaced: Replaced,
    job: Job,
) -> tuple[JobResult, Traffic]:
    """Run `job` with a gateway of its own, and return its result and the model requests it made.

    The job finds each route's base URL in a `SAMERUN_ROUTE_*` environment variable.
    """
    assert identity.routing
    digest, interrupted = identity.digest(), journals.attempts()
    ledger = Ledger(identity.routing, Journal(journals.new(digest)), replaced)
    gateway = Gateway(ledger, bindings, lambda: check_source().changed)
    base_urls = {route_variable(name): f"http://127.0.0.1:{PORT}/{name}" for name in bindings}

    # Anyone who can connect to the socket can use the API key, so it goes in a private folder.
    # A socket's path is limited to about 100 bytes, so the cache and TMPDIR may be too deep.
    with (
        tempfile.TemporaryDirectory(prefix="samerun-", dir="/tmp") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(address := f"{folder}/gateway")
        with gateway.serving(listener), Tunnel(Path(address)) as tunnel:
            result = sandbox.run(
                replace(
                    job,
                    environment=job.environment | base_urls,
                    options=job.options | tunnel.options,
                    conversation=tunnel,
                )
            )
    attempt = read_journal(digest, ledger.journal.path)
    traffic = Traffic(**dict(attempt), source=check_source().state, interrupted=interrupted)
    return replace(result, broke_down=ledger.error or result.broke_down), traffic
