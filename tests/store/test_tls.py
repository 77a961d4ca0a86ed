"""Each of samerun's clients accepts a company's authority that strict checks refuse, and no other.

Before Python 3.13 no library is strict, so these tests make them behave as they do there.
"""

import json
import sys
from types import SimpleNamespace

import httpcore2._ssl
import httpx2
import pytest
import urllib3

from samerun.errors import SamerunError
from samerun.fetch.client import Client
from samerun.fetch.settings import Mirror
from samerun.runtime.connection import connect
from samerun.runtime.endpoints import Endpoint
from samerun.runtime.protocol import RuntimeName
from samerun.signers.sigstore import _explaining
from samerun.store.cache import open_cache
from support.bad_servers import answering
from support.index import LoopbackIndex
from support.network import company_authority

pytestmark = pytest.mark.needs("openssl")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMERUN_CACHE", str(tmp_path / "cache"))
    as_313 = SimpleNamespace(**vars(sys) | {"version_info": max(sys.version_info[:3], (3, 13, 0))})
    for module in (httpcore2._ssl, urllib3.util.ssl_):
        monkeypatch.setattr(module, "sys", as_313, raising=False)
    served = LoopbackIndex(tmp_path / "index")
    context = company_authority(tmp_path / "company")
    served._server.socket = context.wrap_socket(served._server.socket, server_side=True)
    served.url = served.url.replace("http", "https")
    served.interfere = answering(200, json.dumps({"ApiVersion": "1.41"}).encode())
    with served:
        yield served


def as_a_mirror(url, folder):
    client = Client(Mirror([url], "", ca_paths=[str(folder / "ca.pem")]))
    client.without_retries(client.transport).get(url, httpx2.Response.read)


def as_an_engine(url, folder):
    endpoint = Endpoint(f"tcp://{httpx2.URL(url).netloc.decode()}", certificates=folder)
    with open_cache(rehash=False) as cache, connect(RuntimeName.DOCKER, endpoint, cache) as found:
        found[0].close()  # so that the next request opens a connection
        found[0].version()


def as_sigstore(url, folder):
    with _explaining("It failed"), urllib3.PoolManager(ca_certs=folder / "ca.pem") as pool:
        pool.request("GET", url, retries=False)


@pytest.mark.parametrize("ask", [as_a_mirror, as_an_engine, as_sigstore])
def test_a_companys_authority(server, tmp_path, ask):
    company_authority(tmp_path / "another")
    with pytest.raises(SamerunError, match="certificate verify failed"):
        ask(server.url, tmp_path / "another")
    assert server.requests == []
    ask(server.url, tmp_path / "company")
    assert server.requests

    # The caller's own connections are as strict as before.
    with (
        urllib3.PoolManager(ca_certs=tmp_path / "company/ca.pem") as pool,
        pytest.raises(urllib3.exceptions.SSLError),
    ):
        pool.request("GET", server.url, retries=False)
