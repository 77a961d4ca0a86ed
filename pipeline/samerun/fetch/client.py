"""An HTTP client for package mirrors, which retries and keeps their addresses out of its errors."""

import logging
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from http.cookiejar import CookieJar
from typing import Any, Self, TypeVar
from urllib.parse import unquote

import httpx2
from requests.utils import get_netrc_auth
from socksio import SOCKSError
from unearth.auth import MultiDomainBasicAuth

from samerun.core.text import origins_only
from samerun.errors import SamerunError
from samerun.fetch.retry_after import Throttle, seconds_asked
from samerun.fetch.settings import Mirror, path_variable
from samerun.fetch.transport import Transport
from samerun.store.threads import Memo

R = TypeVar("R")

_PAUSES = (0.5, 2.0)
_ASKED_WAITS = 5  # for one request, as in pip
_WORTH_ANOTHER_TRY = (408, 429, 500, 502, 503, 504)


class MirrorFailed(SamerunError):
    """An error for a mirror that is unreachable, answers badly or lacks a locked file."""


class ListedButAbsent(MirrorFailed):
    """An error for a file that an index lists, and does not have."""


class Declined(MirrorFailed):
    """An error for a status, such as 401 or 403, that another try would not change."""

    status: int
    signed_in: bool  # whether the request carried a password or a token


class _Credentials(MultiDomainBasicAuth):
    def _get_url_and_credentials(self, original_url: str) -> tuple[str, str | None, str | None]:
        """Like pip, send a lone token as a user name with an empty password."""
        url, user, password = super()._get_url_and_credentials(original_url)
        return url, user, None if user is None else password or ""

    def _get_new_credentials(
        self, original_url: str, *, allow_netrc: bool = True, allow_keyring: bool = False
    ) -> tuple[str | None, str | None]:
        """Read .netrc as pip does. unearth's reader prints the word at which it fails."""
        user, password = super()._get_new_credentials(
            original_url, allow_netrc=False, allow_keyring=allow_keyring
        )
        if password is None and allow_netrc:
            return _from_netrc(original_url) or (user, None)
        return user, password


def _from_netrc(url: str) -> tuple[str, str] | None:
    path = path_variable("NETRC") or os.path.expanduser("~/.netrc")
    try:
        return get_netrc_auth(url) if os.path.isabs(path) else None
    except UnicodeError:
        raise SamerunError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = origins_only(record.getMessage()), None
    return True


# These log whole URLs, which a program that calls samerun's API may write to a file.
logging.getLogger("httpx2").addFilter(_hide_secrets)
logging.getLogger("unearth.auth").addFilter(_hide_secrets)


class Client:
    """An HTTP client with one mirror's credentials, certificates, proxy and time-out."""

    def __init__(self, mirror: Mirror, note: Callable[[str], None] = lambda _: None) -> None:
        self.mirror = mirror
        self.listings = Memo[Any]()  # by URL: the conda indexes that this command has loaded
        self._pauses: Sequence[float] = _PAUSES
        self._note = note
        self._throttles = Memo[Throttle]()  # by host and port
        self.transport = Transport(mirror)
        self._credentials = _Credentials(False, [*mirror.urls, *mirror.find_links])
        self._cookies = CookieJar()
        self._http = self._over(self.transport)

    def without_retries(self, transport: httpx2.BaseTransport) -> Self:
        """A client with this one's credentials and cookies, which retries only if told when."""
        other = copy(self)
        other._pauses, other._http = (), self._over(transport)
        return other

    def _over(self, transport: httpx2.BaseTransport) -> httpx2.Client:
        return httpx2.Client(
            transport=transport,
            trust_env=False,
            timeout=self.mirror.timeout,
            follow_redirects=True,
            auth=self._credentials,
            cookies=self._cookies,
        )

    def get(
        self,
        url: str,
        read: Callable[[httpx2.Response], R],
        accept: str = "*/*",
        conditions: Mapping[str, str] | None = None,
    ) -> R | None:
        """GET `url`, and return what `read` makes of the response, or None for a 404.

        After a network error or a temporary status such as 503, it tries up to twice more, or
        else when `Retry-After` says. So `read` may be called more than once. `conditions` are
        headers such as If-None-Match, and with them `read` may also get a 304.
        """
        # Ask for no content encoding of an archive, since its hash is that of the stored bytes.
        headers = {"Accept": accept} | ({"Accept-Encoding": "identity"} if accept == "*/*" else {})
        headers |= conditions or {}
        pauses, waits = list(self._pauses), 0
        throttle = self._throttle(url)
        while not (cause := throttle.wait()):
            asked = None
            try:
                with self._http.stream("GET", url, headers=headers) as response:
                    if response.status_code not in _WORTH_ANOTHER_TRY:
                        throttle.answered()
                    if response.status_code == 404:
                        return None
                    if response.is_success or (conditions and response.status_code == 304):
                        return read(response)
                    cause = f"HTTP {response.status_code} {response.reason_phrase}"
                    if response.status_code not in _WORTH_ANOTHER_TRY:
                        declined = Declined(*_explained(self.mirror, url, cause))
                        declined.status = response.status_code
                        first = [*response.history, response][0].request
                        declined.signed_in = "Authorization" in first.headers
                        raise declined
                    asked = seconds_asked(response.headers)
            except (httpx2.HTTPError, httpx2.InvalidURL, SOCKSError) as error:
                cause = str(error) or type(error).__name__
            if asked:
                throttle.hold(asked)
                waits += 1
                if waits > _ASKED_WAITS:
                    break
            elif pauses:
                time.sleep(pauses.pop(0))
            else:
                break
        raise MirrorFailed(*_explained(self.mirror, url, cause))

    def _throttle(self, url: str) -> Throttle:
        authority = re.split("[/?#]", url.partition("://")[2])[0]
        host = authority.rpartition("@")[2]
        return self._throttles.get(host, partial(Throttle, origins_only(url), self._note))


def states_its_end(response: httpx2.Response) -> bool:
    """Whether a broken connection would be noticed. If not, it looks like the body's end."""
    is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
    return is_chunked or "Content-Length" in response.headers or response.url.scheme == "file"


def _explained(mirror: Mirror, url: str, cause: str) -> tuple[str, str]:
    """The problem and the next step. A server or a library may repeat parts of `url` in `cause`."""
    cause = re.sub(r"\w+://\S+", "***", cause)
    parts = re.findall(r"[^/:@?&=#;]{6,}", f"{url}/{unquote(url)}")
    for part in sorted(parts, key=len, reverse=True):
        cause = re.sub(re.escape(part), "***", cause, flags=re.IGNORECASE)
    return f"Could not fetch {mirror.name_of(url)}: {cause}", mirror.advice_for(url)
