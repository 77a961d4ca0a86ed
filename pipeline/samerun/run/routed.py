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
from samerun.gateway.listening import Listener
from samerun.gateway.recorder import Recorder
from samerun.gateway.replay import Recording, Replay
from samerun.gateway.replaying import ReplayGateway, ReplayLedger
from samerun.gateway.server import Gateway
from samerun.project.watch import SourceCheck
from samerun.run.executor import Routed
from samerun.runtime.sandbox import Job, JobResult, Sandbox
from samerun.runtime.tunnel import PORT, Tunnel


def run_live(
    sandbox: Sandbox,
    identity: Identity,
    bindings: Mapping[str, Binding],
    journals: Journals,
    check_source: Callable[..., SourceCheck],
    replaced: Replaced,
    records: bool,
    job: Job,
) -> Routed:
    """Run `job` with a gateway to its providers. With `records`, keep the exchanges too."""
    assert identity.routing
    digest, interrupted = identity.digest(), journals.attempts()
    ledger = Ledger(identity.routing, Journal(journals.new(digest)), replaced)
    recorder = Recorder(sandbox.scratch, ledger) if records else None
    gateway = Gateway(ledger, bindings, lambda: check_source(before_request=True).changed, recorder)
    result = _run_behind(gateway, ledger, sandbox, job)
    attempt = read_journal(digest, ledger.journal.path)
    traffic = Traffic(**dict(attempt), source=check_source().state, interrupted=interrupted)
    return Routed(result, *recorder.finish(traffic)) if recorder else Routed(result, traffic)


def run_replayed(
    sandbox: Sandbox,
    identity: Identity,
    recording: Recording,
    check_source: Callable[[], SourceCheck],
    job: Job,
) -> Routed:
    """Run `job` with a gateway that answers from `recording`, and keeps no lasting journal."""
    assert identity.routing
    journal = Journal(Path(tempfile.mkdtemp(dir=sandbox.scratch), "journal"))
    ledger, replay = ReplayLedger(identity.routing, journal), Replay(recording)
    recorder = Recorder(sandbox.scratch, ledger)
    result = _run_behind(ReplayGateway(ledger, replay, recorder), ledger, sandbox, job)
    attempt, source = read_journal(identity.digest(), journal.path), check_source().state
    traffic = Traffic(**dict(attempt), source=source, interrupted=[], replayed=replay.summary())
    return Routed(result, *recorder.finish(traffic))


def _run_behind(gateway: Listener, ledger: Ledger, sandbox: Sandbox, job: Job) -> JobResult:
    """The job finds each route's base URL in a `SAMERUN_ROUTE_*` environment variable."""
    routes = ledger.routing.routes
    base_urls = {route_variable(name): f"http://127.0.0.1:{PORT}/{name}" for name in routes}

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
    return replace(result, broke_down=ledger.error or result.broke_down)
