import ssl
from types import SimpleNamespace

import pytest

from samerun.host import packages
from samerun.models import connections
from support.network import company_authority
from support.provider import Provider


@pytest.mark.needs("openssl")
def test_the_gateway_accepts_an_authority_that_strict_checks_refuse(
    serve, tmp_path, monkeypatch, request
):
    def as_in_python_313(usual=ssl.create_default_context):
        context = usual()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    provider = Provider()
    context = company_authority(tmp_path / "company")
    provider.socket = context.wrap_socket(provider.socket, server_side=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company/ca.pem"))
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_313)
    connections._tls.cache_clear()
    request.addfinalizer(connections._tls.cache_clear)
    with provider:
        assert serve(url=f"{provider.url}/v1".replace("http", "https")).post().status == 200


@pytest.mark.parametrize(
    ("system", "chosen", "knows_public_ones"),
    [("darwin", "", True), ("darwin", "own.pem", False), ("linux", "", False)],
)
def test_a_python_without_authorities_gets_the_public_ones_on_a_mac(
    system, chosen, knows_public_ones, monkeypatch
):
    monkeypatch.setattr(packages, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: None)
    monkeypatch.setenv("SSL_CERT_FILE", chosen)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    assert bool(connections._tls.__wrapped__().get_ca_certs()) == knows_public_ones
