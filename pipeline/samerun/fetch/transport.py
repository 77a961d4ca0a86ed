"""Choose the proxy and the certificates for each request, from one mirror's settings."""

import os
import ssl
from urllib.parse import urlsplit

import certifi
import httpx2
from requests.utils import get_environ_proxies, select_proxy
from unearth.fetchers.sync import LocalFSTransport
from unearth.utils import parse_netloc

from samerun.core.text import origins_only
from samerun.errors import SamerunError
from samerun.fetch.settings import Mirror, absolute_path, checked_url, path_variable
from samerun.host.packages import bundle_of_system
from samerun.store.threads import Memo
from samerun.store.tls import lenient

CONNECTIONS = 32


class Transport(httpx2.BaseTransport):
    """A transport that connects as pip and conda do, which is by the rules of requests.

    A proxy or a certificate is looked at only when a request needs it, so a setting that is never
    used cannot fail.
    """

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._by_origin = Memo[httpx2.BaseTransport]()
        self._contexts = Memo[ssl.SSLContext]()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send `request` over the connections for its scheme, host and port."""
        url = request.url
        origin = f"{url.scheme}://{url.netloc.decode()}"
        try:
            transport = self._by_origin.get(origin, lambda: self._open(url, origin))
            return transport.handle_request(request)
        except ValueError:  # for example a host named a..b. Its message could quote a password.
            raise httpx2.InvalidURL("its address, or its proxy's, is malformed") from None

    def _open(self, url: httpx2.URL, origin: str) -> httpx2.BaseTransport:
        if url.scheme == "file" and self._mirror.local_files:
            return LocalFSTransport()
        verify = self._mirror.verify and not self._is_trusted(url)

        def tls() -> ssl.SSLContext:
            return self._contexts.get(verify, lambda: _tls(self._mirror, verify))

        proxy = self._proxy(origin)
        return httpx2.HTTPTransport(
            verify=tls() if url.scheme == "https" else False,
            proxy=httpx2.Proxy(proxy, ssl_context=tls() if proxy.startswith("https:") else None)
            if proxy
            else None,
            limits=httpx2.Limits(max_keepalive_connections=CONNECTIONS),
        )

    def _is_trusted(self, url: httpx2.URL) -> bool:
        try:
            trusted = set(map(parse_netloc, self._mirror.trusted_hosts))
        except ValueError:
            problem = "pip's trusted-host must list names such as host or host:8443."
            raise SamerunError(problem, self._mirror.advice) from None
        return bool(trusted & {(url.host, None), (url.host, url.port or 443)})

    def _proxy(self, origin: str) -> str | None:
        variables = get_environ_proxies(origin) if self._mirror.proxy_variables else {}
        proxies = {key: url for key, url in (variables | self._mirror.proxies).items() if url}
        if not (proxy := select_proxy(origin, proxies)):
            return None
        proxy = checked_url(proxy if "://" in proxy else f"http://{proxy}")
        if urlsplit(proxy).scheme not in ("http", "https", "socks5", "socks5h"):
            raise SamerunError(
                f"samerun cannot use the proxy {origins_only(proxy)}.",
                "Name a proxy that starts with http://, https://, socks5:// or socks5h://.",
            )
        return proxy


def _tls(mirror: Mirror, verify: bool) -> ssl.SSLContext:
    paths = mirror.ca_paths if verify else []
    loaded = set()
    if verify and not mirror.usual_cas:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context = lenient(httpx2.create_ssl_context(verify=verify, trust_env=False))
    if verify and mirror.usual_cas:
        folders = os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)
        usual = [path_variable("SSL_CERT_FILE"), certifi.where()]
        usual += [absolute_path("SSL_CERT_DIR", folder) for folder in folders]
        paths = [*paths, *(path for path in usual if path and os.path.exists(path))]
        # The settings often name the system's bundle again, which is slow to parse.
        if system := bundle_of_system():
            loaded.add(os.path.realpath(system))
    try:
        for path in paths:
            if (real := os.path.realpath(path)) not in loaded:
                loaded.add(real)
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
        if mirror.client_cert:
            path = " with ".join(filter(None, (mirror.client_cert, mirror.client_key)))
            context.load_cert_chain(mirror.client_cert, mirror.client_key)
    except (OSError, ValueError) as error:
        raise SamerunError(f"Cannot load the certificate {path}: {error}", mirror.advice) from None
    return context
