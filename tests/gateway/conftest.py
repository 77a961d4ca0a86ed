import http.client
import json
import socket
from contextlib import ExitStack

import pytest

from samerun.core.formats.routes import PlannedRoute, Routing
from samerun.gateway.consent import Binding
from samerun.gateway.journal import Journal, read_journal
from samerun.gateway.ledger import Ledger
from samerun.gateway.server import Gateway

KEY = "sk-host-only-0123456789"


class Served:
    """A gateway on a loopback port, with the routes `primary` and `backup`."""

    key = KEY

    def __init__(self, url, journal, changed=lambda: None, max_requests=None, **primary):
        routes = {
            "primary": PlannedRoute(role="main", fallback=False, url=url, model="a", **primary),
            "backup": PlannedRoute(role="main", fallback=True, url=url, model="b"),
        }
        self.ledger = Ledger(Routing(routes=routes, max_requests=max_requests), Journal(journal))
        gateway = Gateway(self.ledger, dict.fromkeys(routes, Binding(url, KEY)), changed)
        self.stack = ExitStack()
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/primary"
        self.stack.enter_context(gateway.serving(listener))

    def post(self, path="/primary/chat/completions", body=None, method="POST", headers=(), **more):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        self.stack.callback(connection.close)
        body = body or json.dumps({"model": "a", "messages": [], **more})
        connection.request(method, path, body, dict(headers))
        return connection.getresponse()

    def so_far(self):
        return read_journal("sha256:" + "0" * 64, self.ledger.journal.path)

    def record(self):
        self.stack.close()
        return self.so_far()

    def outcomes(self):
        return [each.outcome for each in self.record().requests]


@pytest.fixture
def serve(provider, tmp_path):
    with ExitStack() as stack:

        def start(url=f"{provider.url}/v1", journal=tmp_path / "journal", **settings):
            served = Served(url, journal, **settings)
            stack.callback(served.stack.close)
            return served

        yield start


@pytest.fixture
def gateway(serve):
    return serve()
