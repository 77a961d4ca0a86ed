"""Odd settings are read, and bad ones are explained without a traceback or a password."""

import logging
import os
import re

import pytest

from samerun.errors import SamerunError
from samerun.fetch import client
from samerun.fetch.conda_settings import conda_mirror
from samerun.fetch.pip_settings import pip_mirror
from samerun.fetch.settings import Mirror, as_url


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    for name in list(os.environ):
        if re.match(r"(?i)PIP_|CONDA|MAMBA|XDG_CONFIG|NETRC|.*_proxy$", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(client, "_PAUSES", ())
    return tmp_path


@pytest.fixture
def index(index):
    """A server that answers 204 for any path."""
    index.interfere = lambda handler: handler.send_error(204) or True
    return index


def get(url, **settings):
    return client.Client(Mirror([url], "", **settings)).get(url, lambda got: got.request.headers)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_condarc_from_windows_is_read(home, monkeypatch, encoding):
    text = "channel_alias: https://first.test #!final\r\n# caf\xe9\r\n"
    (home / ".condarc").write_bytes(text.encode(encoding))
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", "https://second.test")
    assert conda_mirror().urls == ["https://first.test/conda-forge"]


def test_channels_in_a_variable_may_have_spaces(monkeypatch):
    monkeypatch.setenv("CONDA_CHANNELS", "other, https://mirror.test/conda-forge , last")
    assert conda_mirror().urls == ["https://mirror.test/conda-forge"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("changed: 2020-13-45", "valid conda settings"),
        ("changed: !!timestamp never", "valid conda settings"),
        ("channels: [https://me:hunter2@mirror.test", "valid conda settings"),
        ("remote_read_timeout_secs: -1", "not a number of seconds"),
        ("channel_alias: file://srv/packages", "three slashes"),
        ("channel_alias: me:hunter2@mirror.test", "no https://"),
        ("channels: [me:hunter2@mirror.test/conda-forge]", "no https://"),
        ("channel_alias: https://me:/hunter2@mirror", "%2F"),
        ("channel_alias: https://me:12/hunter2@mirror.test", "%2F"),
        ("channel_alias: https://me:p@ss/hunter2@10.0.0.1/c", "%2F"),
        ("channel_alias: https://token/hunter2@mirror:8443", "%2F"),
    ],
)
def test_a_bad_condarc_is_explained(home, text, words):
    (home / ".condarc").write_text(text)
    with pytest.raises(SamerunError) as caught:
        conda_mirror()
    said = f"{caught.value.problem} {caught.value.next_step}"
    assert words in said and "hunter2" not in said


@pytest.mark.parametrize(
    "url",
    [
        "http://nexus:8081/team@main/simple",
        "http://localhost:3141/me@example.org/dev",
        "https://me:secret@mirror.test:8443/me@example.org/dev",
    ],
)
def test_an_at_sign_in_a_path_is_not_taken_for_a_password(url):
    assert as_url(url) == url


@pytest.mark.parametrize("timeout", ["0", "1e30"])
def test_an_endless_timeout_works(index, monkeypatch, timeout):
    monkeypatch.setenv("PIP_TIMEOUT", timeout)
    assert get(index.url, timeout=pip_mirror().timeout)


@pytest.mark.parametrize("proxy", ["a..b:3128", "me:hunter2\udce9@127.0.0.1:1"], ids=ascii)
def test_a_malformed_proxy_is_explained(index, proxy):
    with pytest.raises(SamerunError, match="its proxy's, is malformed"):
        get(index.url, proxies={"http": proxy})


def test_a_netrc_in_another_encoding_is_named(home, index):
    (home / ".netrc").write_bytes("machine 127.0.0.1 login me password b".encode("utf-16"))
    with pytest.raises(SamerunError, match="netrc is not UTF-8"):
        get(index.url)


def test_a_relative_home_supplies_no_netrc(home, index, monkeypatch):
    (home / ".netrc").write_text("default login me password theirs")
    assert "Authorization" in get(index.url)
    monkeypatch.chdir(home)
    monkeypatch.setenv("HOME", ".")
    assert "Authorization" not in get(index.url)


def test_no_library_logs_a_secret(home, index, caplog):
    caplog.set_level(logging.DEBUG)
    (home / ".netrc").write_text("machine 127.0.0.1 login me password two hunter2")
    get(index.url)
    index.interfere = lambda handler: handler.send_error(401) or True
    with pytest.raises(client.Declined):
        get(index.url.replace("://", "://me:hunter2@") + "t/hunter2/conda-forge")
    assert f"{index.url.split('/')[2]}/***" in caplog.text and "hunter2" not in caplog.text
