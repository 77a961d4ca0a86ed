"""Recognise secrets in a file: private keys, API tokens, passwords and files of credentials."""

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple
from urllib.parse import quote

from samerun.reporting.tokens import tokens_in

PRIVATE_KEY = "a private key"
PASSWORD = "a password in a URL"
TOKEN = "an API token"
ROUTE_KEY = "the API key"
CREDENTIALS = "credentials"
HOME_FOLDER = "the path of your home folder"

LONGEST_SECRET = 2048  # no pattern needs more bytes than this to find a secret and tell it apart

# A PEM header counts only if a Base64 body follows, since source code may mention the header alone.
_PEM = re.compile(
    rb"BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY[A-Z ]{0,9}----(?=.{0,200}?[A-Za-z0-9+/]{40})(?=(.{0,800}))",
    re.DOTALL,
)
_PEM_IN_BASE64 = re.compile(rb"LS0tLS1CRUdJTi[A-Za-z0-9+/\s]{82,1200}")
_OTHER_KEYS = [
    re.compile(rb"PuTTY-User-Key-File-\d: (?=.{0,1000}Public-Lines: \d)(?=(.{0,400}))", re.DOTALL),
    re.compile(rb"AGE-SECRET-KEY-1([0-9A-Z]{58})"),
]
_JWK_SECRET = re.compile(rb"""["']d["']\s{0,9}:\s{0,9}["']([\w-]{40,400})""")
# At a file's start: DER in the forms PKCS #8, PKCS #1, SEC 1 and PKCS #12, and Java's key store.
_BINARY_KEY = re.compile(
    rb"\x30(?:[\x20-\x7f]|\x81.|\x82..)\x02\x01"
    rb"(?:[\x00\x01]\x30.\x06|\x00\x02[\x41\x81\x82]|\x01\x04[\x20-\x42]|\x03\x30[\x80-\x82])"
    rb"|\xfe\xed\xfe\xed.{8}\0\0\0\x01",
    re.DOTALL,
)

_IN_URL = rb"""(?:[^\s/?#@"'`<>\\\x00-\x1f\x7f-\xff]|[\xc2-\xf4][\x80-\xbf]{1,3})"""
_URL_START = rb":(?<=[A-Za-z0-9]{2}:)(?://|\\/\\/)"  # JSON may escape the slashes
_URL_HOST = rb"@(?!sha256:)(?:\w[\w.-]{0,200}|[\[${%])"
_URL_LOGINS = [
    re.compile(rb"%b(%b{1,300}(?:@%b{1,100})?)%b" % (_URL_START, _IN_URL, _IN_URL, _URL_HOST)),
    # People leave marks such as / and # in a password unescaped. A port is no password.
    re.compile(
        rb"%b([\w.-]{0,100}:(?![\d${%%/*]|port\b)%b{1,100}[/?#'<](?:%b|[/?#]){0,100})%b"
        % (_URL_START, _IN_URL, _IN_URL, _URL_HOST)
    ),
    re.compile(
        rb"%b(?:%b|[/?@]){1,300}?[?&;](?i:password|pwd)(=(?:(?![&;,)])%b){1,200})"
        % (_URL_START, _IN_URL, _IN_URL)
    ),
]
_TOKEN = re.compile(rb"(?=.*\d)(?=.*[A-Za-z])[\w-]{20,}")
_PLACEHOLDER = re.compile(
    rb"\$\{.*\}|\$\(.*\)|\$[A-Z_]+|\{.*\}|\[.*\]|%s|%\(\w+\)s|%\w+%|[*x.]*\]?"
    rb"|\[?(my|your)?[_-]?(pass|passwd|password|pwd)\]?",
    re.IGNORECASE,
)
# Linux shows a cell where an engine keeps its layers. Without root, that is in the user's home.
_ENGINE_FOLDER = re.compile(rb"/\.local/share/(?:containers|docker)/[\w/-]{1,40}/[0-9A-Za-z]{26}")

_OF_CREDENTIALS = re.compile(
    r"(.*/)?(#?\.env([^a-z/][^/]*)?|[^/]+\.env|[._]?netrc|\.?pypirc|\.git-credentials|\.pgpass|\.htpasswd"
    r"|\.vault-token|\.dockercfg|\.aws/credentials|\.streamlit/secrets\.toml|[^/]+\.tfstate"
    r"|([^/]+\.)?env\.(local|dev|development|staging|prod|production))",
    re.IGNORECASE | re.DOTALL,
)
# These hold ordinary settings too, so they count only if they set something like a password.
_PERHAPS_OF_CREDENTIALS = re.compile(
    r"(.*/)?(\.envrc(\.\w+)?|\.flaskenv|\.npmrc|\.yarnrc(\.yml)?|\.my\.cnf|\.s3cfg|\.boto|\.docker/config\.json"
    r"|\.kube/config|kubeconfig|auth\.(toml|json)|token\.json|client_secret[^/]*\.json"
    r"|gh/hosts\.yml|\.?(credentials|secrets?)"
    r"|\.?(\w+_)?(credentials|secrets?)([._-]\w+)?\.(json|toml|ya?ml|ini|cfg|txt|csv))",
    re.IGNORECASE | re.DOTALL,
)
_SETS_A_SECRET = re.compile(
    rb"""(pass|secret|token|auth|key)\w{0,40}["']?[ \t]*[=:][ \t]*(["'][^\s"'${]|[^\s"'${\[#])"""
    rb"|secret access key",
    re.IGNORECASE,
)
_BACKUP = re.compile(r"(~|\.(bak|backup|old|orig|save))$", re.IGNORECASE)
_TEMPLATE = re.compile(r"[./_-](example|sample|template|dist|tpl)(\.env)?$", re.IGNORECASE)

# What manuals tell people to send to a server that checks no key. Honest answers hold these words.
_NO_KEY = re.compile(
    r".{0,3}|(sk-)?(anything|empty|none|dummy|fake|test|placeholder|unused|ollama|lm-studio|x+"
    r"|not.?needed|no.?key(.required)?)([_-](api[_-])?key)?",
    re.IGNORECASE,
)


class Found(NamedTuple):
    """A secret at the offset `start`. `value` tells it from other secrets, and is never shown."""

    kind: str
    start: int
    value: bytes
    source: str = ""  # a token's issuer, or the variable that holds a route's key


class RouteKeys:
    """A searcher for the keys of model routes, which it is given by variable."""

    def __init__(self, keys: Mapping[str, str]) -> None:
        self._patterns = {}
        for variable, key in keys.items():
            if not _NO_KEY.fullmatch(key):
                self._patterns[variable] = _key_pattern(key)

    def found_in(self, text: bytes) -> Iterator[Found]:
        """The first place of each key in `text`."""
        for variable, pattern in self._patterns.items():
            if found := pattern.search(text):
                yield Found(ROUTE_KEY, found.start(), variable.encode(), f"${variable}")


def _key_pattern(key: str) -> re.Pattern[bytes]:
    """A pattern for `key` as it is, and as JSON and URLs spell it."""
    if re.fullmatch("[A-Za-z0-9]{,7}", key):
        # So short a key also lies inside words and hashes, where it tells nobody anything.
        after_a_break = rf"(?<![A-Za-z0-9]{key})|(?<=\\[nrt]{key})|(?<=%..{key})|(?<=\dm{key})"
        return re.compile(f"{key}(?:{after_a_break})(?![A-Za-z0-9])".encode())
    end = os.fsencode(key[-200:])  # a signed token may be longer than LONGEST_SECRET
    in_json = json.dumps(key[-200:])[1:-1].encode()
    spellings = {end, in_json, in_json.replace(b"/", rb"\/")}
    spellings |= {quote(end).encode(), quote(end, safe="").encode()}
    return re.compile(b"|".join(map(re.escape, sorted(spellings))))


def secrets_in(text: bytes) -> Iterator[Found]:
    """Find the private keys, the API tokens and the passwords in a piece of any file."""
    for issuer, start, value in tokens_in(text):
        yield Found(TOKEN, start, value, issuer)
    for found in _PEM.finditer(text):
        body = found[1].lstrip(b"-").partition(b"----")[0]
        # The value stays equal if the key is wrapped, indented or escaped in another way.
        value = re.sub(rb"\\+[nr]|[^A-Za-z0-9/]", b"", body)[:300]
        yield Found(PRIVATE_KEY, found.start(), value)
    for found in _PEM_IN_BASE64.finditer(text):
        encoded = b"".join(found[0].split())
        if b"PRIVATE KEY" in base64.b64decode(encoded[: len(encoded) // 4 * 4]):
            yield Found(PRIVATE_KEY, found.start(), encoded[:128])
    for pattern in [*_OTHER_KEYS, _JWK_SECRET] if b"kty" in text else _OTHER_KEYS:
        for found in pattern.finditer(text):
            yield Found(PRIVATE_KEY, found.start(), found[1])
    for pattern in _URL_LOGINS:
        for found in pattern.finditer(text):
            user, _, password = re.sub(b"^=", b":", found[1]).partition(b":")
            if _TOKEN.fullmatch(user) or not _PLACEHOLDER.fullmatch(password):
                yield Found(PASSWORD, found.start(), found[0])
    for found in _ENGINE_FOLDER.finditer(text):
        before = text[max(found.start() - 200, 0) : found.start()]
        yield Found(HOME_FOLDER, found.start(), re.split(rb"[\s:,=]", before)[-1])


def kind_in(text: str, keys: RouteKeys) -> str | None:
    """The kind of a secret that a part of a report holds, or None."""
    data = text.encode(errors="replace")
    return next((found.kind for found in chain(secrets_in(data), keys.found_in(data))), None)


def kind_of_file(path: str, start: bytes) -> str | None:
    """The kind of secret that a whole file is, judged by its name and its first bytes, or None."""
    if _BINARY_KEY.match(start):
        return PRIVATE_KEY
    path = _BACKUP.sub("", path)
    if _TEMPLATE.search(path):
        return None
    if _OF_CREDENTIALS.fullmatch(path):
        lines = start.removeprefix(b"\xef\xbb\xbf").splitlines()
        # A setting that is only commented out may still be a real one.
        has_content = any(line.strip()[:1] not in b"#" for line in lines)
        return CREDENTIALS if has_content or _SETS_A_SECRET.search(start) else None
    is_settings = _PERHAPS_OF_CREDENTIALS.fullmatch(path)
    return CREDENTIALS if is_settings and _SETS_A_SECRET.search(start) else None
