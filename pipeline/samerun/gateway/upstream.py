"""Build the URL and headers of a request to a provider, and mask the key in its response.

This module does no I/O.
"""

import re
from collections.abc import Iterable

import regex

from samerun.core.formats.routes import Request
from samerun.gateway.calls import API_VERSION, FEATURE_HEADERS

# These are allowlists, since other fields could select another account, method or model unrecorded.
_FORWARDED_HEADERS = {"accept", "user-agent", "idempotency-key", "x-goog-api-client"}
_FORWARDED_QUERY = {"alt", "beta", "api-version"}
# Response headers that apply to one hop only, redirect the client or give it a credential.
_WITHHELD_HEADERS = {
    *("connection", "keep-alive", "transfer-encoding", "upgrade", "trailer", "te"),
    *("content-length", "content-encoding", "proxy-authenticate"),
    *("location", "alt-svc", "set-cookie"),
}
# A shorter "key" is a placeholder such as "none", and masking it would garble answers.
_SHORTEST_SECRET = 8

Pairs = Iterable[tuple[str, str]]


def address(url: str, path: str) -> str:
    """Join a route's `url` and a call's `path`.

    Some SDKs put an API version such as /v1 in the path. It is dropped if `url` already ends in
    one.
    """
    base = url.rstrip("/")
    if re.search(f"[^/]{API_VERSION}$", base):
        path = re.sub(f"^{API_VERSION}/", "/", path)
    return base + path


def forwarded_headers(request: Request, key: str | None, given: Pairs) -> dict[str, str]:
    """Return the headers to send: the allowed ones of `given`, the request's id, and the key."""
    headers = {
        name: value
        for name, value in given
        if name in _FORWARDED_HEADERS or name in FEATURE_HEADERS or name.startswith("x-stainless-")
    }
    headers |= {
        "content-type": "application/json",
        "accept-encoding": "identity",
        "x-client-request-id": request.id,
    }
    if key and request.protocol == "anthropic-messages":
        headers["x-api-key"] = key
    elif key and request.protocol == "gemini-generate":
        headers["x-goog-api-key"] = key
    elif key:
        headers["authorization"] = f"Bearer {key}"
    return headers


def forwarded_query(given: Pairs) -> dict[str, str]:
    """Return the query fields of `given` that may be sent to the provider."""
    return {name: value for name, value in given if name in _FORWARDED_QUERY}


class KeyMask:
    """A filter that replaces the API key with asterisks in one response.

    Providers quote a key that they reject, and whatever a cell receives can end up in a bundle.
    """

    def __init__(self, key: str | None) -> None:
        is_secret = key and len(key) >= _SHORTEST_SECRET
        self._key = regex.compile(b"".join(map(_spellings, key or ""))) if is_secret else None
        self._held = b""

    def headers(self, given: Pairs) -> list[tuple[str, str]]:
        """Return the response headers that the cell may see, with the key masked."""
        return [
            (name, self._masked(value.encode(errors="replace")).decode())
            for name, value in given
            if name.lower() not in _WITHHELD_HEADERS
        ]

    def passing(self, chunk: bytes) -> bytes:
        """Mask a chunk of the body. If it ends in what may be the key's start, hold that back."""
        text = self._masked(self._held + chunk)
        begun = self._key.search(text, partial=True) if self._key else None
        cut = begun.start() if begun and begun.partial else len(text)
        self._held = text[cut:]
        return text[:cut]

    def rest(self) -> bytes:
        """Return the bytes that are still held back when the body ends."""
        return self._held

    def _masked(self, text: bytes) -> bytes:
        return self._key.sub(lambda found: b"*" * len(found[0]), text) if self._key else text


def _spellings(character: str) -> bytes:
    """Return a pattern for `character` as is, or escaped for JSON, nested JSON or a URL."""
    plain = regex.escape(character.encode())
    if character.isalnum():
        return plain
    return rb"(?:\\{0,3}%b|(?i:\\{1,3}u%04x|%%%02x))" % (plain, ord(character), ord(character))
