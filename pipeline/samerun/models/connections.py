"""Connect the gateway to a provider, directly or through the proxy that the environment names."""

import ssl
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection
from requests.utils import get_environ_proxies, select_proxy

from samerun.core.formats.routes import is_loopback, provider_of
from samerun.errors import SamerunError
from samerun.host.packages import authorities_that_python_lacks
from samerun.store.tls import lenient

# Many servers close an idle connection after 5 seconds, so we close ours sooner. A request sent
# just as the server closes the connection would be lost, and the gateway never retries.
_KEEP_ALIVE_SECONDS = 4
_SOCKS = ("socks5", "socks5h")
_SOCKS_PORT = 1080


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment sets for `url`, if any.

    aiohttp's `trust_env` is not used, because it would also send the passwords in ~/.netrc.
    """
    host = provider_of(url)
    if is_loopback(host) or not (proxy := select_proxy(url, get_environ_proxies(url))):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        parts = urlsplit(proxy)
        is_usable = (
            parts.scheme in ("http", "https", *_SOCKS) and parts.hostname and parts.port != 0
        )
    except ValueError:
        is_usable = False
    if not is_usable:  # its address may hold a password, so it is not repeated
        raise SamerunError(
            f"The gateway cannot use the proxy that {urlsplit(url).scheme.upper()}_PROXY or "
            f"ALL_PROXY names to reach {host}.",
            "Give it as http://HOST:PORT, or with https://, socks5:// or socks5h://. "
            f"To use no proxy, add {host} to NO_PROXY.",
        )
    return proxy


def new_session(proxy: str | None) -> aiohttp.ClientSession:
    """An HTTP client that keeps no cookies. It has no time-out, so only the cell's own applies."""
    pool: dict[str, Any] = {"limit": 0, "keepalive_timeout": _KEEP_ALIVE_SECONDS, "ssl": _tls()}
    parts = urlsplit(proxy or "")
    if parts.scheme in _SOCKS:
        connector: aiohttp.TCPConnector = _SocksConnector(
            host=parts.hostname or "",
            port=parts.port or _SOCKS_PORT,
            username=parts.username and unquote(parts.username),
            password=parts.password and unquote(parts.password),
            rdns=True,  # the proxy resolves names, as it does for the SDKs
            **pool,
        )
        proxy = None
    else:
        connector = aiohttp.TCPConnector(**pool)
    return aiohttp.ClientSession(
        connector=connector,
        proxy=proxy,
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


@cache
def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if further := authorities_that_python_lacks():
        context.load_verify_locations(further)
    return lenient(context)


class _SocksConnector(aiohttp_socks.ProxyConnector):
    """A SOCKS 5 connector that fails with aiohttp's own errors, which say that nothing was sent."""

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        try:
            return await super().connect(req, *args, **kwargs)
        except ssl.SSLError as error:
            raise aiohttp.ClientConnectorSSLError(req.connection_key, error) from error
        except Exception as error:  # the library's errors have no common base class
            raise aiohttp.ClientConnectorError(req.connection_key, OSError()) from error
