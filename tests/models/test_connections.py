"""The gateway behind the proxy that the environment names."""

import http.client
import os

import pytest

from samerun.errors import SamerunError
from samerun.models.connections import proxy_for
from support.provider import Handler

FAR = "models.test"
PROXY = "socks5://127.0.0.1:1080"


@pytest.fixture(autouse=True)
def no_proxy_of_the_host(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


class BehindSocks(Handler):
    """A SOCKS 5 proxy that wants a password, and then answers for every host itself."""

    def handle(self):
        def field():
            return self.rfile.read(self.rfile.read(1)[0]).decode()

        self.rfile.read(1), field()
        self.wfile.write(b"\x05\x02")
        self.rfile.read(1)
        if (field(), field()) != ("me", "p@ss"):
            self.wfile.write(b"\x01\x01")
            return
        self.wfile.write(b"\x01\x00")
        self.rfile.read(4)
        self.server.target = (field(), int.from_bytes(self.rfile.read(2)))
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        if self.server.target[1] == 443:
            self.rfile.read(1)
            self.wfile.write(b"This is not TLS.")
        else:
            super().handle()


@pytest.mark.parametrize(
    ("variables", "due"),
    [
        ({"ALL_PROXY": PROXY}, PROXY),
        ({"all_proxy": "127.0.0.1:3128"}, "http://127.0.0.1:3128"),
        ({"ALL_PROXY": "socks4://127.0.0.1:1", "HTTPS_PROXY": PROXY}, PROXY),
        ({"HTTP_PROXY": PROXY}, None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "other.test"}, PROXY),
        *(
            ({"ALL_PROXY": PROXY, "NO_PROXY": hosts}, None)
            for hosts in (FAR, "other.example, .test", f"{FAR}:8443", "*")
        ),
    ],
)
def test_which_proxy_is_used(monkeypatch, variables, due):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert proxy_for(f"https://{FAR}:8443/v1") == due
    assert proxy_for("http://localhost:8000/v1") is None


@pytest.mark.parametrize("proxy", ["socks4://me:hunter2@h:1", "me:hunter2@h:port", "http://["])
def test_an_unusable_proxy_is_an_error_without_its_password(monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    with pytest.raises(SamerunError, match="HTTPS_PROXY or ALL_PROXY") as raised:
        proxy_for(f"https://{FAR}")
    assert "hunter2" not in str(raised.value)


def test_an_http_proxy(serve, provider, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", provider.url)
    assert b"Hello there" in serve(f"http://{FAR}/v1").post().read()
    assert provider.log[0].path == f"http://{FAR}/v1/chat/completions"


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_a_socks_proxy(serve, provider, monkeypatch, scheme):
    provider.RequestHandlerClass = BehindSocks
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:p%40ss@127.0.0.1:{provider.server_port}")
    gateway = serve(f"http://{FAR}/v1")
    assert gateway.post(stream=True).read().endswith(b"[DONE]\n\n")
    assert (provider.target, gateway.outcomes()) == ((FAR, 80), ["completed"])


@pytest.mark.parametrize(
    ("password", "problem"),
    [("wrong", "the provider could not be reached"), ("p%40ss", "TLS failed")],
)
def test_a_request_that_never_left_has_failed(serve, provider, monkeypatch, password, problem):
    provider.RequestHandlerClass = BehindSocks
    monkeypatch.setenv("ALL_PROXY", f"socks5://me:{password}@127.0.0.1:{provider.server_port}")
    gateway = serve(f"https://{FAR}/v1")
    with pytest.raises(http.client.RemoteDisconnected):
        gateway.post()
    (request,) = gateway.record().requests
    assert (request.outcome, request.problem) == ("failed", problem)
