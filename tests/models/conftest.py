import functools
import http.client
import itertools
import json
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from samerun.core.formats.routes import PlannedRoute, Routing, Traffic
from samerun.models.consent import Binding
from samerun.models.journal import Journal, read_journal
from samerun.models.ledger import Ledger
from samerun.models.live_server import Gateway
from samerun.models.recorder import Recorder
from samerun.models.replay import Recording, Replay
from samerun.models.replay_server import ReplayGateway, ReplayLedger
from samerun.models.resuming_server import ResumingGateway

KEY = "sk-host-only-0123456789"


@contextmanager
def accepting(listener, serve):
    """Hand each connection to `serve` during the block, as a cell's tunnel does."""

    def accept():
        with suppress(OSError):
            while True:
                serve(listener.accept()[0])

    listener.listen(1024)
    thread = threading.Thread(target=accept)
    thread.start()
    try:
        yield
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()


class Served:
    """A gateway on a loopback port, with the routes `primary` and `backup`.

    With `record` it keeps a recording, and with `replay` it answers from that one. It adds its
    answers to `log`, and goes on from those in `kept`.
    """

    key = KEY

    def __init__(
        self,
        url,
        journal,
        changed=lambda: None,
        max_requests=None,
        record=False,
        replay=None,
        rules=3,
        workspace=None,
        log=None,
        kept=(),
        **primary,
    ):
        routes = {
            "primary": PlannedRoute(role="main", fallback=False, url=url, model="a", **primary),
            "backup": PlannedRoute(role="main", fallback=True, url=url, model="b"),
        }
        routing = Routing(routes=routes, max_requests=max_requests, rules=rules)
        self.ledger = (ReplayLedger if replay else Ledger)(routing, Journal(journal))
        self.recorder = Recorder(journal.parent, self.ledger, log) if record or replay else None
        if replay:
            self.replay = Replay(replay)
            gateway = ReplayGateway(self.ledger, self.replay, self.recorder)
        else:
            bindings = dict.fromkeys(routes, Binding(url, KEY, workspace, True))
            live = functools.partial(ResumingGateway, kept=kept) if kept else Gateway
            gateway = live(self.ledger, bindings, changed, self.recorder)
        self.stack = ExitStack()
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/primary"
        serve = self.stack.enter_context(gateway.serving())
        self.stack.enter_context(accepting(listener, serve))

    def post(
        self,
        path="/primary/chat/completions",
        body=None,
        method="POST",
        headers=(),
        wait=60,
        **more,
    ):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=wait)
        self.stack.callback(connection.close)
        body = body or json.dumps({"model": "a", "messages": [], **more})
        connection.request(method, path, body, dict(headers))
        return connection.getresponse()

    def so_far(self):
        return read_journal("sha256:" + "0" * 64, self.ledger.journal.path)

    def record(self):
        self.stack.close()
        return self.so_far()

    @functools.cache  # noqa: B019
    def recording(self):
        traffic = Traffic(**dict(self.record()), source="same", interrupted=[])
        return Recording(*self.recorder.finish(traffic))

    def outcomes(self):
        return [each.outcome for each in self.record().requests]


@pytest.fixture
def serve(provider, tmp_path):
    numbers = itertools.count()
    with ExitStack() as stack:

        def start(url=f"{provider.url}/v1", journal=None, **settings):
            journal = journal or tmp_path / f"journal-{next(numbers)}"
            served = Served(url, journal, **settings)
            stack.callback(served.stack.close)
            return served

        yield start


@pytest.fixture
def gateway(serve):
    return serve()
