"""What goes to a provider and what comes back: addresses, headers, and the key. No I/O."""

import re
from collections.abc import Iterable

import regex

from samerun.core.formats.routes import Request
from samerun.gateway.calls import API_VERSION, FEATURE_HEADERS

# Other headers and query fields could choose another account, method or model behind our back.
_FORWARDED_HEADERS = {"accept", "user-agent", "idempotency-key", "x-goog-api-client"}
_FORWARDED_QUERY = {"alt", "beta", "api-version"}
# Those of one hop, and those that would send the client elsewhere or hand it a credential.
_WITHHELD_HEADERS = {
    *("connection", "keep-alive", "transfer-encoding", "upgrade", "trailer", "te"),
    *("content-length", "content-encoding", "proxy-authenticate"),
    *("location", "alt-svc", "set-cookie"),
}
# A shorter "key" is a placeholder such as "none", and masking it would garble answers.
_SHORTEST_SECRET = 8

Pairs = Iterable[tuple[str, str]]


def address(url: str, path: str) -> str:
    """Some SDKs add an API version to their base URL. One in the route's URL comes first."""
    base = url.rstrip("/")
    if re.search(f"[^/]{API_VERSION}$", base):
        path = re.sub(f"^{API_VERSION}/", "/", path)
    return base + path


def forwarded_headers(request: Request, key: str | None, given: Pairs) -> dict[str, str]:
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
    return {name: value for name, value in given if name in _FORWARDED_QUERY}


class KeyMask:
    """Providers quote a rejected key, and what a cell hears can end up in a bundle."""

    def __init__(self, key: str | None) -> None:
        is_secret = key and len(key) >= _SHORTEST_SECRET
        self._key = regex.compile(b"".join(map(_spellings, key or ""))) if is_secret else None
        self._held = b""

    def headers(self, given: Pairs) -> list[tuple[str, str]]:
        return [
            (name, self._masked(value.encode(errors="replace")).decode())
            for name, value in given
            if name.lower() not in _WITHHELD_HEADERS
        ]

    def passing(self, chunk: bytes) -> bytes:
        """Holds back only an ending that may be the start of the key."""
        text = self._masked(self._held + chunk)
        begun = self._key.search(text, partial=True) if self._key else None
        cut = begun.start() if begun and begun.partial else len(text)
        self._held = text[cut:]
        return text[:cut]

    def rest(self) -> bytes:
        return self._held

    def _masked(self, text: bytes) -> bytes:
        return self._key.sub(lambda found: b"*" * len(found[0]), text) if self._key else text


def _spellings(character: str) -> bytes:
    """As it is, or escaped for JSON (even JSON inside JSON) or for a URL."""
    plain = regex.escape(character.encode())
    if character.isalnum():
        return plain
    return rb"(?:\\{0,3}%b|(?i:\\{1,3}u%04x|%%%02x))" % (plain, ord(character), ord(character))
