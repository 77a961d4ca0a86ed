"""Build the URL and headers of a request to a provider, and mask the key in its response.

This module does no I/O.
"""

import re
from collections.abc import Iterable, Mapping

import regex

from samerun.core.formats.routes import Request, WireProtocol
from samerun.models.answering_model import TELLING_HEADERS
from samerun.models.answers import Answer
from samerun.models.calls import API_VERSION, AZURE_DEPLOYMENT, FEATURE_HEADERS, VERTEX_PROJECT
from samerun.models.consent import Binding

# These are allowlists, since other fields could select another account, method or model unrecorded.
_FORWARDED_HEADERS = {
    *("accept", "user-agent", "idempotency-key", "x-goog-api-client"),
    "x-openrouter-metadata",  # asks OpenRouter to list the models that it tried
}
_WORKSPACE = "anthropic-workspace-id"
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
_MAKERS_HEADER = {
    "openai": "authorization",
    "anthropic": "x-api-key",
    "gemini": "x-goog-api-key",
}
# How a route's address may end, each with the start of a call's path that this ending replaces.
_OVERLAPS = (
    (AZURE_DEPLOYMENT, f"(/openai)?({AZURE_DEPLOYMENT})?"),
    (f"/openai{API_VERSION}", f"(/openai)?({API_VERSION}|{AZURE_DEPLOYMENT})?"),
    ("/openai", "/openai"),
    (f"{API_VERSION}|{VERTEX_PROJECT}", API_VERSION),
)
_FORWARDED_QUERY = {"alt", "beta", "api-version"}
# Response headers that apply to one hop only, redirect the client or give it a credential.
_WITHHELD_HEADERS = {
    *("connection", "keep-alive", "transfer-encoding", "upgrade", "trailer", "te"),
    *("content-length", "content-encoding", "proxy-authenticate"),
    *("location", "alt-svc", "set-cookie"),
}
# Masking a shorter key, or one of these words, would leave no error that a client can parse.
_SHORTEST_MASKED = 4
_SYNTAX = "null true false data event error type code message status object response.failed choices"
_WORDS = re.compile(r"([A-Z]{1,14}|[A-Z]?[a-z]{1,14})?([A-Z][a-z]{2,13})*[0-9]{0,8}|(.)\3*")
_EVENT_END = re.compile(rb"(?>\r\n|\r|\n){2}")
# Every event of an answer has one of these members, in whichever protocol.
_ANSWER_EVENT = re.compile(rb'"(?:choices|candidates|type|event_type)"\s*:')
_LONGEST_SPELLING = len(r"\\\u002f")
# A body or event that is larger than this is masked without asking whether it is an error.
_MOST_HELD_BYTES = 256 * 2**20

Pairs = Iterable[tuple[str, str]]


def address(url: str, path: str) -> str:
    """Join a route's `url` and a call's `path`.

    The result always lies under `url`. An API version or a deployment at the end of `url` replaces
    the one in `path`. Only `url` can name a Vertex project, so one in `path` is dropped.
    """
    base = url.rstrip("/")
    path = re.sub(f"^({API_VERSION})?{VERTEX_PROJECT}", r"\1", path)
    for ending, start in _OVERLAPS:
        if re.search(f"[^/]({ending})$", base):
            return base + re.sub(f"^{start}/", "/", path)
    return base + path


def forwarded_headers(
    request: Request, binding: Binding, given: Mapping[str, str]
) -> dict[str, str]:
    """Return the headers to send: the allowed ones of `given`, the request's id, and the key.

    The key goes where the cell's SDK put its placeholder, since that is where the server looks.
    """
    headers = {
        name: value
        for name, value in given.items()
        if name in _FORWARDED_HEADERS or name in FEATURE_HEADERS or name.startswith("x-stainless-")
    }
    headers |= {
        "content-type": "application/json",
        "accept-encoding": "identity",
        "x-client-request-id": request.id,
    }
    chosen = given.get(_WORKSPACE) if binding.check_chooses_workspace else None
    if workspace := binding.workspace or chosen:
        headers[_WORKSPACE] = workspace
    if binding.key:
        maker = request.protocol.partition("-")[0]
        for name in [name for name in _KEY_HEADERS if name in given] or [_MAKERS_HEADER[maker]]:
            headers[name] = f"Bearer {binding.key}" if name == "authorization" else binding.key
    return headers


def forwarded_query(given: Pairs) -> dict[str, str]:
    """Return the query fields of `given` that may be sent to the provider."""
    return {name: value for name, value in given if name in _FORWARDED_QUERY}


class KeyMask:
    """A filter that replaces the API key with asterisks in one response.

    Providers quote a key that they reject, and whatever a cell receives can end up in a bundle. But
    a key such as `anything` also occurs in honest answers, so after `spare_answers` such a key is
    masked only in errors. `release` refuses an answer that holds it.
    """

    def __init__(self, key: str | None) -> None:
        key = key if key and len(key) >= _SHORTEST_MASKED and key not in _SYNTAX else ""
        self._key = regex.compile(b"".join(map(_spellings, key))) if key else None
        self._longest = len(key) * _LONGEST_SPELLING
        self._is_ordinary = bool(key) and _is_ordinary(key)
        self._spared: WireProtocol | None = None
        self._is_stream = False
        self._part = bytearray()  # the body or event so far; only its held end, if none is spared
        self._passed = 0  # how much of it the cell has been given
        self._has_key = False

    def spare_answers(self, protocol: WireProtocol, status: int, is_stream: bool) -> None:
        """Describe the response, so that answers can be told from errors. Call this first."""
        if self._is_ordinary and 200 <= status < 300:
            self._spared = protocol
            self._is_stream = is_stream

    def headers(self, given: Pairs) -> list[tuple[str, str]]:
        """Return the response headers that the cell may see, with the key masked."""
        spared = {"content-type", *TELLING_HEADERS} if self._spared else set()
        shown = []
        for name, value in given:
            if name.lower() not in _WITHHELD_HEADERS:
                text = value.encode(errors="replace")
                masked = text if name.lower() in spared else self._masked(text)
                shown.append((name, masked.decode()))
        return shown

    def passing(self, chunk: bytes) -> bytes:
        """Mask a chunk of the body. Hold back its end, if what follows decides how to mask that."""
        if not self._key:
            return chunk
        if self._spared and len(self._part) > _MOST_HELD_BYTES:
            self._spared = None
            self._part = self._part[self._passed :]
            self._passed = 0
        if self._spared:
            return self._passing_answers(chunk)
        text = self._masked(bytes(self._part) + chunk)
        cut = self._start_of_key(text)
        self._part = bytearray(text[cut:])
        return text[:cut]

    def rest(self) -> bytes:
        """Return the bytes that are still held back when the body ends."""
        self._part = bytearray(self._finish(len(self._part)))
        self._passed = 0
        self._spared = self._key = None
        return bytes(self._part)

    def _passing_answers(self, chunk: bytes) -> bytes:
        """Pass everything up to the key, and from there wait until its event or body has ended."""
        assert self._key
        ready = bytearray()
        searched = max(0, len(self._part) - 3)
        self._part += chunk
        while self._is_stream and (end := _EVENT_END.search(self._part, searched)):
            ready += self._finish(end.end())
            searched = 0
        if not self._has_key:
            text = bytes(self._part[self._passed :])
            found = self._key.search(text)
            cut = found.start() if found else self._start_of_key(text)
            ready += text[:cut]
            self._has_key = bool(found)
            self._passed += cut
        return bytes(ready)

    def _finish(self, end: int) -> bytes:
        """Remove the event or body up to `end`, and return what the cell is still to get of it."""
        held = bytes(self._part[self._passed : end])
        if self._key and self._key.search(held) and not self._is_answer(bytes(self._part[:end])):
            held = self._masked(held)
        del self._part[:end]
        self._passed = 0
        self._has_key = False
        return held

    def _is_answer(self, part: bytes) -> bool:
        if not self._spared:
            return False
        if self._is_stream and not (b"data:" in part and _ANSWER_EVENT.search(part)):
            return False
        answer = Answer(self._spared, 200, self._is_stream)
        answer.feed(part)
        return answer.conclude(whole=True)[0] != "failed"

    def _start_of_key(self, text: bytes) -> int:
        """Return where `text` ends in what may be the key's start, or else its length."""
        assert self._key
        begun = self._key.search(text, max(0, len(text) - self._longest), partial=True)
        return int(begun.start()) if begun and begun.partial else len(text)

    def _masked(self, text: bytes) -> bytes:
        return self._key.sub(lambda found: b"*" * len(found[0]), text) if self._key else text


def _is_ordinary(key: str) -> bool:
    """Whether honest text could hold `key`: it is short, or a few words and small numbers."""
    if len(key) < 6 or re.fullmatch(r"(sk-)?([0-9]{,12}|(.)\3*)", key):
        return True
    return len(key) <= 20 and all(map(_WORDS.fullmatch, re.split("[^A-Za-z0-9]+", key)))


def _spellings(character: str) -> bytes:
    """Return a pattern for `character` as is, or escaped for JSON, nested JSON or a URL."""
    plain = regex.escape(character.encode())
    if character.isalnum():
        return plain
    return rb"(?:\\{0,3}%b|(?i:\\{1,3}u%04x|%%%02x))" % (plain, ord(character), ord(character))
