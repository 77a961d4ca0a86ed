"""API tokens and routes' keys. The tokens are made at run time, so no scanner sees one here."""

import base64
import json
import random
import string
from urllib.parse import quote

import pytest

from samerun.reporting import markdown
from samerun.reporting.secrets import TOKEN, RouteKeys, secrets_in
from samerun.store.destinations import write_summary
from support.tokens import made_up_tokens

TOKENS = made_up_tokens(0)


def issuers(text):
    return [found.source for found in secrets_in(text.encode()) if found.kind == TOKEN]


def test_no_random_token_is_taken_for_a_placeholder():
    for seed in range(300):
        for issuer, token in made_up_tokens(seed):
            assert issuers(token) == [issuer], token


@pytest.mark.parametrize(
    "around",
    ['KEY = "@"\r\n', "KEY=@", r'"a\n@\n"', "\x1b[31m@\x1b[0m", "Bearer%20@", "/v1/@/x", "é@."],
)
def test_a_token_is_the_same_secret_wherever_it_stands(around):
    for _, token in TOKENS:
        (alone,) = secrets_in(token.encode())
        (inside,) = secrets_in(around.replace("@", token).encode())
        assert inside.value == alone.value


@pytest.mark.parametrize(
    "parts",
    [
        ("AK", "IAIOSFODNN7EXAMPLE"),
        ("aws_secret_access_key = ", "wJalrXUtnFEMI/K7MDENG/", "bPxRfiCYEXAMPLEKEY"),
        ("aws_secret_access_key = ", "settings.credentials_of_the_storage_service"),
        ("sk-", "x" * 48),
        ("sk-", "proj-", "x" * 156),
        ("sk-", "proj-", "put-your-own-key-here-before-you-run-any-of-these-scripts"),
        ("sk-", "ant-api03-", "A" * 95),
        ("gh", "p_", "0" * 36),
        ("gh", "p_", string.ascii_lowercase, string.digits),
        ("gh", "p_", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"),
        ("gh", "o_", "16C7e42F292c6912", "E7710c838347Ae178B4a"),
        ("da", "pi", "deadbeef" * 4),
        ("h", "f_", "abc" * 11, "d"),
        ("xo", "xb-", "1234567890-1234567890123-", "AbCdEfGhIjKlMnOpQrStUvWx"),
    ],
)
def test_a_placeholder_is_no_token(parts):
    assert issuers("".join(parts)) == []


def test_hashes_and_encoded_data_hold_no_token():
    data = random.Random(0).randbytes(2**20)
    for text in (data.hex().encode(), base64.encodebytes(data), base64.b32encode(data), data):
        assert list(secrets_in(text)) == []
    for _, token in TOKENS[:3]:
        assert issuers(f"sha256=Zq81LmXw{token}") == []


@pytest.mark.parametrize("write", [markdown.sentence, markdown.span, markdown.block])
def test_a_summary_leaves_out_tokens_and_keys(write, tmp_path):
    texts = [*(token for _, token in TOKENS), "said acme_prod", "harmless"]
    write_summary(tmp_path / "a.md", map(write, texts), {"KEY": "acme_prod"})
    summary = (tmp_path / "a.md").read_text()
    assert summary.count("holds an API token") == len(TOKENS)
    assert "acme" not in summary and "harmless" in summary


def holds_key(key, text):
    return bool(list(RouteKeys({"KEY": key}).found_in(text.encode())))


@pytest.mark.parametrize(
    "key", ["correct-horse-staple", "sk-1234", "Summer2026", "tiger", 'a/b+"c"=', "Zq8" * 900 + "z"]
)
def test_a_routes_key_is_found_however_it_is_spelled(key):
    for text in (f"is {key}.", json.dumps(f"is\n{key}"), quote(f"k={key}", safe="")):
        assert holds_key(key, text)
    assert not holds_key(key, key[:-1])


@pytest.mark.parametrize(
    "key", ["", "x", "anything", "EMPTY", "ollama", "not-needed", "sk-no-key-required", "dummy-key"]
)
def test_a_word_that_stands_for_no_key_is_no_secret(key):
    assert not holds_key(key, f"Ask me {key}.")


def test_a_short_key_inside_a_word_or_a_hash_is_not_the_key():
    assert not holds_key("tiger", "tigers") and not holds_key("1234", "sha256:ab1234cd")
