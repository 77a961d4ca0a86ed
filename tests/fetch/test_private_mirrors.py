"""Mirrors that want a password, named only in the user's pip and conda settings."""

import base64

import pytest

from support.small_projects import ANY_CHECK, HEAD, bundle_of, contents
from support.wheels import make_greeters

PASSWORD, SPELLED, MARK = "hunter2/p@ss", "hunter2%2Fp%40ss", "hunter2"
GREETER = '[snapshots.one]\npypi = "greeter==1.0"\n'


def basic(credentials):
    return base64.b64encode(credentials.encode()).decode()


def holds_password(data):
    return MARK.encode() in data or basic(f"me:{PASSWORD}").encode() in data


def protect(server, credentials, serve=lambda handler: False):
    def interfere(handler):
        if handler.headers["Authorization"] == f"Basic {basic(credentials)}":
            return serve(handler)
        handler.send_error(401)
        return True

    server.interfere = interfere


def signed_in(url, credentials):
    return url.replace("://", f"://{credentials}@")


@pytest.fixture
def private_channel(channel):
    protect(channel, f"me:{PASSWORD}", channel.serve)
    return channel


@pytest.fixture
def private_index(index):
    make_greeters(index.folder)
    protect(index, f"me:{PASSWORD}")
    return index


@pytest.mark.container
def test_a_password_reaches_no_lock_log_bundle_or_cache(
    project, private_index, private_channel, tmp_path
):
    address = signed_in(private_index.url, f"me:{SPELLED}")
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {address}\n")
    (tmp_path / "condarc").write_text(
        f"channel_alias: {signed_in(private_channel.url, 'me:${SECRET}')}\n"
    )
    project.environment |= {
        "PIP_INDEX_URL": "",
        "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"),
        "SECRET": SPELLED,
        "SAMERUN_CACHE": str(tmp_path / "cache"),
    }
    check = '[checks.hello]\ncommand = ["sh", "-c", "hello && greet && env"]'
    project.plan(HEAD, 'programs = "hello"', GREETER, check)
    said = project.samerun("release", "--json").text
    assert "/files/greeter-1.0-py3-none-any.whl" in private_index.requests
    assert "/index/conda-forge/noarch/hello-1-0.tar.bz2" in private_channel.requests

    written = [*project.folder.rglob("*"), *(tmp_path / "cache/repodata").rglob("*")]
    kept = {str(path): path.read_bytes() for path in written if path.is_file()}
    kept |= contents(bundle_of(project)) | {"terminal": said.encode()}
    assert [name for name, data in kept.items() if holds_password(data)] == []
    for lock in project.folder.glob("samerun.lock/*/demo.lock.json"):
        assert "://" not in lock.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["token", "netrc"])
def test_other_ways_to_sign_in_to_an_index(project, private_index, tmp_path, way):
    if way == "token":
        protect(private_index, f"{MARK}:")
        project.environment["PIP_INDEX_URL"] = signed_in(private_index.url, MARK)
    else:
        (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {PASSWORD}\n")
        project.environment["NETRC"] = str(tmp_path / "netrc")
    project.plan(HEAD, GREETER, ANY_CHECK)
    project.samerun("lock")
    assert "/index/greeter/" in private_index.requests


@pytest.mark.slow
@pytest.mark.parametrize("way", ["token", "netrc"])
def test_other_ways_to_sign_in_to_a_channel(project, private_channel, tmp_path, way):
    address = private_channel.url
    if way == "token":
        address += f"t/{MARK}/"
        private_channel.interfere = lambda handler: (
            MARK in handler.path and private_channel.serve(handler)
        )
    else:
        (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {PASSWORD}\n")
        project.environment["NETRC"] = str(tmp_path / "netrc")
    (tmp_path / "condarc").write_text(f"channels: [{address}conda-forge]\n")
    project.environment["SAMERUN_CACHE"] = str(tmp_path / "cache")
    project.plan(HEAD, 'programs = "hello"', GREETER, ANY_CHECK)
    project.samerun("lock")
    assert (
        "hello-1-0.tar.bz2"
        in (project.folder / "samerun.lock/containers/demo.lock.json").read_text()
    )
    kept = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert [path for path in kept if holds_password(path.read_bytes())] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("password", "words"), [("hunter2-old", "401"), ("hunter2/x", "%2F"), ("hunter2#x", "%23")]
)
@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "CONDA_CHANNEL_ALIAS"])
def test_a_refusal_does_not_repeat_the_password(project, private_index, variable, password, words):
    project.plan(HEAD, GREETER, ANY_CHECK)
    address = signed_in(private_index.url, f"me:{password}")
    said = project.samerun("lock", env={variable: address}, status=2).text
    assert words in said
    assert MARK not in said
