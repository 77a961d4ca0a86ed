"""An HTTP client for package mirrors, which retries and keeps passwords out of its errors."""

import ssl
import time
from collections.abc import Callable
from typing import TypeVar

import httpx2
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from samerun.core.text import without_secrets
from samerun.errors import SamerunError
from samerun.fetch.settings import Mirror

R = TypeVar("R")

_PAUSES = (0.5, 2.0, None)
_WORTH_ANOTHER_TRY = (408, 429, 500, 502, 503, 504)


class MirrorFailed(SamerunError):
    """An error for a mirror that is unreachable, answers badly or lacks a locked file."""


class _Credentials(MultiDomainBasicAuth):
    def _get_url_and_credentials(self, original_url: str) -> tuple[str, str | None, str | None]:
        """Like pip, send a lone token as a user name with an empty password."""
        url, user, password = super()._get_url_and_credentials(original_url)
        return url, user, None if user is None else password or ""


class Client:
    """An HTTP client with one mirror's credentials, certificates, proxy and time-out."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror
        self._http = PyPIClient(
            trusted_hosts=mirror.trusted_hosts,
            verify=_tls(mirror),
            proxy=mirror.proxy,
            timeout=mirror.timeout,
            follow_redirects=True,
            auth=_Credentials(False, [*mirror.urls, *mirror.find_links]),
        )

    def get(self, url: str, read: Callable[[httpx2.Response], R], accept: str = "*/*") -> R | None:
        """GET `url`, and return what `read` makes of the response, or None for a 404.

        After a network error or a temporary status such as 503, it tries up to twice more. So
        `read` may be called more than once.
        """
        # Ask for no content encoding of an archive, since its hash is that of the stored bytes.
        headers = {"Accept": accept} | ({"Accept-Encoding": "identity"} if accept == "*/*" else {})
        for pause in _PAUSES:
            try:
                with self._http.stream("GET", url, headers=headers) as response:
                    if response.status_code == 404:
                        return None
                    if response.is_success:
                        return read(response)
                    cause = f"HTTP {response.status_code} {response.reason_phrase}"
                    if response.status_code not in _WORTH_ANOTHER_TRY:
                        break
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                cause = str(error) or type(error).__name__
            if pause:
                time.sleep(pause)
        raise MirrorFailed(without_secrets(f"Could not fetch {url}: {cause}"), self.mirror.advice)


def _tls(mirror: Mirror) -> ssl.SSLContext:
    try:
        context = httpx2.create_ssl_context()
        if mirror.ca_bundle:
            context.load_verify_locations(mirror.ca_bundle)
        if mirror.client_cert:
            context.load_cert_chain(mirror.client_cert)
    except OSError as error:
        files = " or ".join(filter(None, (mirror.ca_bundle, mirror.client_cert)))
        raise SamerunError(f"Cannot load the certificate {files}: {error}", mirror.advice) from None
    return context
